"""The received instances, and the durable list of the studies that still need processing."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from crfi_monai.io.atomic import PARTIAL_PREFIX
from crfi_monai.pacs.image_store import InstanceKey, create_directory, sync_directory, write_instance
from crfi_monai.pacs.settings import NodeSettings

logger = logging.getLogger(__name__)

_SECONDS_PER_DAY = 86_400
_MAX_RETRY_SECONDS = 60
# A study that has crashed the process this often in a row is postponed, so that the others are processed.
_MAX_CRASH_COUNT = 5
_CRASH_DELAY_SECONDS = 3600


class DiskLimitError(OSError):
    """Storing an instance would exceed a limit on disk use."""


@dataclass
class _PendingStudy:
    due_time: float
    last_arrival: int = 0
    writer_count: int = 0
    failure_count: int = 0


@dataclass(frozen=True)
class StudyTask:
    """An idle study. `last_arrival` numbers its latest instance among all that this process has received."""

    key: str
    directory: Path
    last_arrival: int


class Inbox:
    """The instances under `directory`, for any number of threads of one process.

    A study is pending while its marker file exists. The marker is durable before any of its instances is, and is
    deleted only after the results are queued, so a restart finishes whatever was acknowledged. The marker's size
    is the number of attempts during which the process ended.
    """

    def __init__(self, directory: Path, settings: NodeSettings) -> None:
        self._images, self._markers, self._settings = directory / "images", directory / "pending", settings
        self._changed, self._arrival_numbers = threading.Condition(), count(1)
        for each in (self._images, self._markers):
            create_directory(each)
        for path in self._images.glob(f"*/*/{PARTIAL_PREFIX}*"):
            path.unlink()
        self._used_bytes = _measure_size(self._images)
        self._pending: dict[str, _PendingStudy] = {}
        for marker in self._markers.iterdir():
            delay = settings.idle_timeout
            if marker.stat().st_size >= _MAX_CRASH_COUNT:
                logger.warning("Study %s is postponed by an hour: the node keeps ending during it.", marker.name)
                delay = _CRASH_DELAY_SECONDS
            self._pending[marker.name] = _PendingStudy(time.monotonic() + delay)

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    def store_instance(self, key: InstanceKey, content: bytes) -> None:
        """Return once the file `content` is durable. Raises `OSError` otherwise."""
        with self._changed:
            self._check_disk_limits(len(content))
            if key.study not in self._pending:
                (self._markers / key.study).touch()
                sync_directory(self._markers)
                self._pending[key.study] = _PendingStudy(0)
            study = self._pending[key.study]
            study.last_arrival = next(self._arrival_numbers)
            study.writer_count += 1
            self._used_bytes += len(content)
        added_bytes = 0
        try:
            added_bytes = write_instance(key.get_path(self._images), content)
            (self._images / key.study).touch()
        finally:
            with self._changed:
                self._used_bytes += added_bytes - len(content)
                study.writer_count -= 1
                study.due_time = time.monotonic() + self._settings.idle_timeout
                self._changed.notify()

    def wait_for_study(self, timeout: float) -> StudyTask | None:
        """Return the study that has been idle for longest, or None if none reaches the idle timeout in `timeout` s."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while (task := self.find_due_study()) is None and (now := time.monotonic()) < deadline:
                due_times = [study.due_time for study in self._pending.values() if not study.writer_count]
                self._changed.wait(min([deadline, *due_times]) - now)
            return task

    def find_due_study(self, lead_seconds: float = 0) -> StudyTask | None:
        """Return the study that is due first, if that is within `lead_seconds`."""
        with self._changed:
            due_times = [(study.due_time, key) for key, study in self._pending.items() if not study.writer_count]
            due_time, key = min(due_times, default=(math.inf, ""))
            if due_time > time.monotonic() + lead_seconds:
                return None
            return StudyTask(key, self._images / key, self._pending[key].last_arrival)

    @contextmanager
    def record_attempt(self, task: StudyTask) -> Iterator[None]:
        """Count the block as a crash if the process ends inside it."""
        with (self._markers / task.key).open("ab") as marker:
            marker.truncate((crash_count := marker.tell()) + 1)
            try:
                yield
            finally:
                marker.truncate(crash_count)

    def is_unchanged(self, task: StudyTask) -> bool:
        with self._changed:
            return self._pending[task.key].last_arrival == task.last_arrival

    def complete_study(self, task: StudyTask) -> None:
        """Mark the study as processed, unless an instance has arrived since `task` was taken."""
        with self._changed:
            if self.is_unchanged(task):
                (self._markers / task.key).unlink(missing_ok=True)
                del self._pending[task.key]

    def postpone_study(self, task: StudyTask) -> float:
        """Schedule another attempt with exponential backoff, and return its delay in seconds."""
        with self._changed:
            study = self._pending[task.key]
            delay: float = min(2**study.failure_count, _MAX_RETRY_SECONDS)
            study.failure_count += 1
            study.due_time = max(study.due_time, time.monotonic() + delay)
            return delay

    def delete_expired_studies(self) -> None:
        """Delete the images of each processed study whose last instance is older than the retention period."""
        oldest_time = time.time() - self._settings.retention_days * _SECONDS_PER_DAY
        for directory in self._images.iterdir():
            with self._changed, suppress(FileNotFoundError):
                if directory.name not in self._pending and directory.stat().st_mtime < oldest_time:
                    size = _measure_size(directory)
                    shutil.rmtree(directory)
                    self._used_bytes -= size
                    logger.info("Study %s: its images are deleted after the retention period.", directory.name)

    def _check_disk_limits(self, size: int) -> None:
        if self._used_bytes + size > self._settings.max_disk_gb * 1e9:
            raise DiskLimitError(f"the received images would exceed {self._settings.max_disk_gb:g} GB")
        if shutil.disk_usage(self._images).free - size < self._settings.min_free_mb * 1e6:
            raise DiskLimitError(f"the disk would have less than {self._settings.min_free_mb:g} MB free")


def _measure_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*.dcm"))
