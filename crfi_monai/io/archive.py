"""Extracting zip and tar archives into a temporary directory, within limits."""

import lzma
import shutil
import signal
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import FrameType
from typing import IO

from crfi_monai.errors import InputError

MAX_EXTRACTED_BYTES = 16 * 2**30
MAX_MEMBERS = 500_000
ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_ZIP_ENCRYPTED_FLAG = 0x1


def get_archive_extension(path: Path) -> str | None:
    return next((extension for extension in ARCHIVE_EXTENSIONS if path.name.lower().endswith(extension)), None)


@dataclass
class ExtractionBudget:
    """The size and member count so far of one archive and of the archives nested in it."""

    byte_count: int = 0
    member_count: int = 0

    def reserve(self, byte_count: int, member_count: int, directory: Path) -> None:
        """Raise `InputError` if these further members exceed a limit or half of the free space of `directory`."""
        self.byte_count += byte_count
        self.member_count += member_count
        if self.byte_count > MAX_EXTRACTED_BYTES or self.member_count > MAX_MEMBERS:
            raise InputError(
                f"extracts to at least {self.byte_count / 2**30:.1f} GiB in {self.member_count:,} files, "
                f"over the limit of {MAX_EXTRACTED_BYTES // 2**30} GiB or {MAX_MEMBERS:,} files"
            )
        if byte_count > shutil.disk_usage(directory).free / 2:
            raise InputError("does not fit into the temporary directory, which TMPDIR sets")


@contextmanager
def extract_archive(
    archive: Path, *, members: Collection[str] | None = None, budget: ExtractionBudget | None = None
) -> Iterator[Path]:
    """Yield a private temporary directory with the archive's regular files. It is deleted on exit or termination.

    An `InputError` gives the cause without the archive's path, which is temporary for a nested archive.

    Args:
        archive: a zip or tar file.
        members: the POSIX paths, relative to the yielded directory, to extract. By default all are extracted.
        budget: the budget of the enclosing archive, if `archive` is nested.
    """
    extract = _extract_zip if get_archive_extension(archive) == ".zip" else _extract_tar
    with _exit_on_termination(), tempfile.TemporaryDirectory(prefix="crfi-") as directory:
        try:
            extract(archive, Path(directory), members, budget or ExtractionBudget())
        except InputError as error:
            raise InputError(f"{error}. Extract it yourself and name the directory.") from error
        except (
            zipfile.BadZipFile,
            tarfile.TarError,
            zlib.error,
            lzma.LZMAError,
            EOFError,
            OSError,
            ValueError,
        ) as error:
            raise InputError(f"{_describe_error(error)}. Copy it again, or extract it yourself.") from error
        yield Path(directory)


def _extract_zip(archive: Path, directory: Path, members: Collection[str] | None, budget: ExtractionBudget) -> None:
    with zipfile.ZipFile(archive) as zip_file:
        entries = [entry for entry in zip_file.infolist() if not entry.filename.endswith(("/", "\\"))]
        entries = [entry for entry in entries if members is None or _sanitize_member_name(entry.filename) in members]
        # zipfile never decompresses more than a member's stated size.
        budget.reserve(sum(entry.file_size for entry in entries), len(entries), directory)
        for entry in entries:
            if entry.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InputError(f"member {entry.filename} is encrypted")
            try:
                with zip_file.open(entry) as content:
                    _write_member(content, directory, entry.filename)
            except InputError:
                raise
            except NotImplementedError as error:
                raise InputError(
                    f"member {entry.filename} uses compression method {entry.compress_type}, which Python lacks"
                ) from error
            except Exception as error:  # Each codec has an exception type of its own.
                raise InputError(f"member {entry.filename} {_describe_error(error)}") from error


def _extract_tar(archive: Path, directory: Path, members: Collection[str] | None, budget: ExtractionBudget) -> None:
    with tarfile.open(archive) as tar_file:
        for entry in tar_file:
            is_selected = members is None or _sanitize_member_name(entry.name) in members
            budget.reserve(entry.size, 1, directory)
            if is_selected and entry.isfile() and (content := tar_file.extractfile(entry)):
                _write_member(content, directory, entry.name)
        # The checksum of a compressed stream is verified only at its end, which tarfile does not read.
        if tar_file.fileobj.read(2**20).strip(b"\0"):
            raise tarfile.ReadError("invalid member header")


def _sanitize_member_name(name: str) -> str:
    """Return `name` as a relative POSIX path that cannot leave the extraction directory."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return "/".join(part.replace(":", "_") for part in parts if part.strip("/") not in ("", ".."))


def _write_member(content: IO[bytes], directory: Path, name: str) -> None:
    path = directory / _sanitize_member_name(name)
    if path.exists():
        raise InputError(f"has several members named {name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno:
        return f"cannot be extracted ({error.strerror})"
    return f"is truncated or damaged ({str(error).splitlines()[0].rstrip(':') if str(error) else 'no data'})"


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that cleanup runs, unless the application has a handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    # Windows has no SIGHUP.
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP") and is_main_thread]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _raise_system_exit)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _raise_system_exit(signal_number: int, _frame: FrameType | None) -> None:
    raise SystemExit(128 + signal_number)
