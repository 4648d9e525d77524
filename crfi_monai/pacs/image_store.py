"""A directory of DICOM instances. Its names are digests, so no path is built from a UID."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, Self

from pydicom import Dataset

from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.dicom.datasets import get_text


class InstanceKey(NamedTuple):
    """The digests of an instance's study, series and SOP instance UIDs."""

    study: str
    series: str
    instance: str

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        uids = (get_text(dataset, keyword) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"))
        return cls(*(hashlib.sha256(uid.encode()).hexdigest()[:24] for uid in uids))

    def get_path(self, directory: Path) -> Path:
        return directory / self.study / self.series / f"{self.instance}.dcm"


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents durably."""
    if not directory.is_dir():
        create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def create_private_directory(directory: Path) -> None:
    """Create `directory` durably, for its owner alone, since DICOM files hold patients' names."""
    if not directory.is_dir():
        create_directory(directory)
        directory.chmod(0o700)


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` survive a power failure. Windows cannot open a directory."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_instance(path: Path, content: bytes) -> int:
    """Write `content` durably, and return the change in disk use in bytes. An identical file keeps its mtime."""
    create_directory(path.parent)
    previous_size = path.stat().st_size if path.exists() else 0
    if previous_size != len(content) or path.read_bytes() != content:
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)
    sync_directory(path.parent)
    return len(content) - previous_size
