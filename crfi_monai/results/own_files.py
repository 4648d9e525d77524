"""Files that are regenerated as a whole, such as tables. A copy that a user has edited is never overwritten."""

import logging
from itertools import count
from pathlib import Path

from crfi_monai.io.atomic import atomic_path, write_text
from crfi_monai.results.digests import compute_bytes_digest, compute_file_digest
from crfi_monai.results.record_files import METADATA_DIRECTORY

logger = logging.getLogger(__name__)


def encode_text(text: str) -> bytes:
    """Encode as UTF-8. Undecodable bytes of a file name, which Python holds as surrogates, become escapes."""
    return text.encode(errors="backslashreplace")


def replace_own_file(path: Path, text: str) -> None:
    """Write `text` to `path`. A file there that this function did not write is renamed to `STEM.keptN` first."""
    content = encode_text(text)
    digest = compute_bytes_digest(content)
    previous_digest = compute_file_digest(path) if path.is_file() else None
    if previous_digest == digest and _is_own(path, digest):
        return
    if previous_digest not in (None, digest) and not _is_own(path, previous_digest):
        backup = next(free for number in count(1) if not (free := path.with_stem(f"{path.stem}.kept{number}")).exists())
        path.rename(backup)
        logger.warning("%s was edited or written by another program, and is renamed to %s.", path, backup.name)
        previous_digest = None
    # The stamp lists both versions, so that either is recognized if the process is killed between the two writes.
    write_text(_get_stamp_path(path), f"{digest} {previous_digest or ''}")
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def delete_own_file(path: Path) -> None:
    """Delete `path` if it is as `replace_own_file` wrote it."""
    if path.is_file() and _is_own(path, compute_file_digest(path)):
        path.unlink()


def _is_own(path: Path, digest: str | None) -> bool:
    stamp = _get_stamp_path(path)
    return stamp.is_file() and digest in stamp.read_text(errors="replace").split()


def _get_stamp_path(path: Path) -> Path:
    return path.parent / METADATA_DIRECTORY / f"{path.name}.digest"
