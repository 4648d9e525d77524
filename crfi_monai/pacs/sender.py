"""Queueing a case's DICOM outputs, and sending the queue in a background thread."""

import io
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pydicom
from pydicom import Dataset

from crfi_monai.pacs.destinations import Destination, DestinationUnavailableError, StoreFailedError
from crfi_monai.pacs.image_store import create_private_directory
from crfi_monai.pacs.outbox import Outbox, QueuedInstance
from crfi_monai.results.digests import compute_file_digest
from crfi_monai.results.errors import DamagedRecordError
from crfi_monai.results.locks import acquire_lock
from crfi_monai.results.output_kinds import OUTPUT_KINDS
from crfi_monai.results.record_files import METADATA_DIRECTORY
from crfi_monai.results.records import ReviewStatus
from crfi_monai.results.store import ResultStore

logger = logging.getLogger(__name__)

DEFAULT_DICOM_FORMATS = ("dicom-seg", "dicom-sr", "dicom-sc")
_POLL_INTERVAL_SECONDS = 1
_MAX_RETRY_SECONDS = 30


def add_default_formats(formats: Sequence[str]) -> list[str]:
    """Return `formats`, or else NIfTI, with the default DICOM formats unless it names one."""
    has_dicom = any(kind.needs_dicom for kind in OUTPUT_KINDS.values() if kind.name in formats)
    return list(formats) if has_dicom else [*(formats or ["nifti"]), *DEFAULT_DICOM_FORMATS]


def create_pacs_directory(output_directory: Path) -> Path:
    """Return the directory of the images and the outbox."""
    create_private_directory(directory := output_directory / METADATA_DIRECTORY / "pacs")
    return directory


class Sender:
    """Sends the DICOM outputs of `store` to `destination`."""

    def __init__(self, store: ResultStore, destination: Destination) -> None:
        self.outbox = Outbox(create_pacs_directory(store.directory) / "outbox.sqlite", destination.name)
        self._store, self._destination = store, destination
        self._wakeup, self._stopping = threading.Event(), threading.Event()

    def queue_case(self, name: str, paths: Sequence[Path], delay: float = 0) -> None:
        """Queue the current DICOM files among `paths`, and discard whatever is queued of an earlier result.

        Args:
            name: the case ID. A case that no longer exists, or that a reader has rejected, sends nothing.
            paths: the outputs that the run requested.
            delay: the seconds before the first attempt.
        """
        with self._store.lock_case(name), suppress(DamagedRecordError):
            record = self._store.record_files.read(name)
            is_valid = record is not None and record.review.status is not ReviewStatus.REJECTED
            current_paths = [
                self._store.directory / file.path
                for file in (record.files if record and is_valid else ())
                if OUTPUT_KINDS[file.kind].needs_dicom and not file.is_stale
            ]
            digests = {path: compute_file_digest(path) for path in current_paths if path.exists()}
            self.outbox.discard_outdated(name, digests.values())
            files = [_read_instance(path, digest) for path, digest in digests.items() if path in paths]
            self.outbox.add_instances(name, files, delay)
        self._wakeup.set()

    def send_instances(self, due_time: float) -> bool:
        """Attempt each instance that is due by the Unix time `due_time`. Return whether the destination was up."""
        try:
            if self.outbox.list_unsent(due_time):
                with acquire_lock(self._store.directory, f"outbox {self._destination.name}"):
                    self._send_locked(self.outbox.list_unsent(due_time))
        except (DestinationUnavailableError, OSError) as error:
            logger.warning("Results stay queued. %s", error)
            return False
        return True

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Send during the block. Leaving it waits for the instance in transit."""
        thread = threading.Thread(target=self._send_until_stopped, name="sender", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self._wakeup.set()
            thread.join()
            self._stopping.clear()

    def _send_until_stopped(self) -> None:
        retry_seconds = 1
        while not self._stopping.is_set():
            self._wakeup.clear()
            try:
                is_available = self.send_instances(time.time())
            except Exception as error:  # The thread must outlive any failure, or the queue would stop unnoticed.
                logger.error("Results stay queued after an unexpected %s.", type(error).__name__)
                is_available = False
            if is_available:
                retry_seconds = 1
                if not self._stopping.is_set():
                    self._wakeup.wait(_POLL_INTERVAL_SECONDS)
            else:
                self._stopping.wait(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)

    def _send_locked(self, instances: Sequence[QueuedInstance]) -> None:
        if instances:
            with self._destination.connect({instance.sop_class for instance in instances}) as store_instance:
                for instance in instances:
                    if not self._stopping.is_set():
                        self._send_instance(instance, store_instance)

    def _send_instance(self, instance: QueuedInstance, store_instance: Callable[[Dataset], None]) -> None:
        if (content := self.outbox.read_content(instance)) is None:
            return
        try:
            store_instance(pydicom.dcmread(io.BytesIO(content)))
        except StoreFailedError as error:
            delay = self.outbox.postpone_instance(instance)
            logger.warning("%s stays queued for %d s. %s", instance.file_name, delay, error)
        else:
            self.outbox.mark_sent(instance)
            logger.info("Sent %s to %s.", instance.file_name, self._destination.name)


def _read_instance(path: Path, digest: str) -> tuple[QueuedInstance, bytes]:
    sop_class = pydicom.dcmread(path, specific_tags=["SOPClassUID"]).SOPClassUID
    return QueuedInstance(digest, path.name, str(sop_class)), path.read_bytes()
