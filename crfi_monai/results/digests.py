"""Short SHA-256 digests. They are stored in records, so their definitions are part of the format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from crfi_monai.io import Volume

DIGEST_LENGTH = 16


def compute_digest(content: Any) -> str:
    """Return the digest of JSON-serializable `content`."""
    return compute_bytes_digest(json.dumps(content, sort_keys=True, default=str).encode())


def compute_bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def get_file_signature(path: str | Path) -> str | None:
    """Return a file's size and modification time, or None if it is absent."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def compute_scan_digest(scan: Volume) -> str:
    """Return the digest of a scan's voxels and grid."""
    # Adding 0.0 turns -0.0 into 0.0.
    return compute_digest([scan.fingerprint, scan.array.shape, (scan.affine.round(3) + 0.0).tolist()])
