"""File locks, which exclude other threads and processes, and which the system releases when a process is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crfi_monai.results.digests import compute_digest
from crfi_monai.results.record_files import METADATA_DIRECTORY

_POLL_INTERVAL_SECONDS = 0.005


@contextmanager
def acquire_lock(directory: Path, resource: str) -> Iterator[None]:
    """Hold the lock of `resource` in the results directory `directory`. It is not reentrant."""
    from filelock import FileLock

    lock = FileLock(directory / METADATA_DIRECTORY / "locks" / compute_digest(resource))
    with lock.acquire(poll_interval=_POLL_INTERVAL_SECONDS):
        yield
