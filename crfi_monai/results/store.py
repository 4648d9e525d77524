"""The one reader and writer of a results directory."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.results.case_ids import CaseIds
from crfi_monai.results.edits import inspect_mask_files
from crfi_monai.results.errors import DamagedRecordError, RevisionConflictError, UnknownCaseError
from crfi_monai.results.input_log import InputEntry, update_input_log
from crfi_monai.results.locations import LazyImage
from crfi_monai.results.locks import acquire_lock
from crfi_monai.results.overview import OverviewWriter
from crfi_monai.results.record_files import RecordFiles, RecordListing
from crfi_monai.results.records import EDIT_PROBLEMS, ResultRecord, Review, ReviewStatus
from crfi_monai.results.stored_case import StoredCase, get_timestamp
from crfi_monai.results.stored_masks import StoredMasks, compute_mask_digest

logger = logging.getLogger(__name__)


class ResultStore:
    """The cases in `output_directory`. Any number of threads and processes may use one directory at once.

    The `list_` and `read_` methods write nothing. An instance caches parsed records, so a server should keep one.
    """

    def __init__(self, output_directory: str | os.PathLike[str]) -> None:
        self.directory = Path(output_directory)
        self.ids = CaseIds(self.directory)
        self.record_files = RecordFiles(self.directory)
        self._overview = OverviewWriter(self.directory)

    def list_records(self) -> list[ResultRecord]:
        """Return the records of the cases that still have an output, by name. Damaged ones are logged."""
        listing = self.list_cases()
        for error in listing.errors.values():
            logger.warning("%s", error)
        return listing.records

    def list_cases(self) -> RecordListing:
        """Return what `list_records` does, with the errors of the damaged records."""
        listing = self.record_files.list()
        return RecordListing([record for record in listing.records if self.has_outputs(record)], listing.errors)

    def has_outputs(self, record: ResultRecord) -> bool:
        """Return whether any output of `record` exists. A case whose outputs were all deleted counts as removed."""
        return any(os.path.exists(f"{self.directory}/{file.path}") for file in record.files)

    def read_record(self, name: str) -> ResultRecord:
        """Raises `UnknownCaseError` or `DamagedRecordError`."""
        record = self.record_files.read(name)
        if record is None:
            raise UnknownCaseError(f"{self.directory}: has no case {name!r}.")
        return record

    def read_scan(self, name: str) -> Volume:
        """Raises `ScanUnavailableError` if the scan has moved or changed."""
        with _open_scan(self.read_record(name)) as scan_image:
            return scan_image.volume

    def read_mask(self, name: str, scan: Volume | None = None) -> Volume:
        """Return the current mask, including an edit of any mask file that has not been imported yet.

        Args:
            name: the case ID.
            scan: the scan, if the caller has it. The mask is then on exactly its grid.
        """
        while True:
            record = self.read_record(name)
            try:
                mask_files = inspect_mask_files(self.directory, record)
                recorded = mask_files.read_recorded_mask(scan)
                correction = mask_files.read_correction(recorded, scan)
            except (InputError, OSError):
                # No lock is held, so a concurrent writer may have replaced the files of this record.
                if self.read_record(name) == record:
                    raise
                continue
            if (mask := correction.mask if correction else recorded) is None:
                raise DamagedRecordError(f"{name}: none of its mask files is left in {self.directory}.")
            if correction is None or self.read_record(name) == record:
                return mask

    def read_model_mask(self, name: str) -> Volume | None:
        """Return the mask before any correction, or None for a version 1 result whose mask files were all edited."""
        record = self.read_record(name)
        if record.model_mask_digest:
            return StoredMasks(self.directory, name).read(record.model_mask_digest)
        return None if record.mask_digest else inspect_mask_files(self.directory, record).read_recorded_mask()

    def import_edits(self, name: str, scan: Volume | None = None) -> ResultRecord:
        """Make an edited mask file the case's correction. Raises `InputError` for conflicting or unreadable edits."""
        with self.open_case(name) as case, _open_scan(case.record, scan) as scan_image:
            case.import_edits(scan_image)
            return case.record

    def save_correction(
        self,
        name: str,
        mask: Volume,
        *,
        expected_revision: int | None = None,
        reviewer: str = "",
        scan: Volume | None = None,
    ) -> ResultRecord:
        """Make `mask` the current mask, durably, and measure it. The outputs are stale until `rewrite_outputs`.

        Args:
            name: the case ID.
            mask: on the scan's grid. It may be empty. If it equals the model's, the case is no longer corrected.
            expected_revision: if given, another `record.revision` raises `RevisionConflictError`.
            reviewer: who made the correction.
            scan: the result of `read_scan`, so that it is not read again.
        """
        with self.open_case(name) as case, _open_scan(case.record, scan) as scan_image:
            case.import_edits(scan_image)
            _check_revision(case.record, expected_revision)
            _check_mask(case.record, mask, scan_image.volume)
            mask = scan_image.volume.with_array(mask.array.astype(np.uint8, copy=False))
            if compute_mask_digest(mask) != case.record.mask_digest:
                case.update(case.apply_correction(case.record, mask, scan_image.volume, reviewer))
            return case.record

    def set_review(
        self,
        name: str,
        status: ReviewStatus | str,
        *,
        comment: str | None = None,
        reviewer: str = "",
        expected_revision: int | None = None,
    ) -> ResultRecord:
        """Save a reader's verdict. The tables show it after `write_tables`.

        Args:
            name: the case ID.
            status: the verdict.
            comment: replaces the case's comment, unless it is None.
            reviewer: who gave the verdict.
            expected_revision: if given, another `record.revision` raises `RevisionConflictError`.
        """
        with self.open_case(name) as case:
            record = case.record
            _check_revision(record, expected_revision)
            comment = record.review.comment if comment is None else comment
            review = Review(ReviewStatus(status), reviewer, get_timestamp(), comment)
            case.update(replace(record, review=review, revision=record.revision + 1))
            return case.record

    def rewrite_outputs(self, name: str, scan: Volume | None = None) -> ResultRecord:
        """Import any edit, and write the stale outputs. If some fail, the first error is raised after the others."""
        with self.open_case(name) as case, _open_scan(case.record, scan) as scan_image:
            case.import_edits(scan_image)
            if case.record.has_stale_outputs and (errors := case.write_outputs((), scan_image)):
                raise errors[0]
            return case.record

    def is_synchronized(self, record: ResultRecord) -> bool:
        """Return whether `rewrite_outputs` would change nothing. It takes no lock, and reads no unchanged file."""
        if record.has_stale_outputs or record.problem in EDIT_PROBLEMS:
            return False
        return inspect_mask_files(self.directory, record).files == record.files

    def write_tables(self) -> None:
        """Write `measurements.csv` and the other files that cover the whole directory."""
        with acquire_lock(self.directory, "tables"):
            self._overview.write(self.list_cases())

    def log_inputs(
        self, entries: Sequence[InputEntry], run_key: str, seen: Collection[str], *, is_complete: bool
    ) -> None:
        """Save a run's skips and failures for `inputs.csv`. `update_input_log` documents the arguments."""
        with acquire_lock(self.directory, "tables"):
            update_input_log(self.directory, entries, run_key, seen, is_complete=is_complete)

    @contextmanager
    def lock_case(self, name: str) -> Iterator[None]:
        with acquire_lock(self.directory, f"case {name}"):
            yield

    @contextmanager
    def open_case(self, name: str) -> Iterator[StoredCase]:
        """Lock an existing case, and yield the operations on it."""
        # An unknown name must not leave a lock file.
        self.read_record(name)
        with self.lock_case(name):
            yield StoredCase(self.directory, self.record_files, self.read_record(name))


def _open_scan(record: ResultRecord, scan: Volume | None = None) -> LazyImage:
    source = replace(record.source, description=record.source.description or f"The scan of {record.name}")
    return LazyImage(source, record.scan_digest, scan)


def _check_revision(record: ResultRecord, expected_revision: int | None) -> None:
    if expected_revision not in (None, record.revision):
        raise RevisionConflictError(
            f"{record.name}: is at revision {record.revision}, not {expected_revision}. It was changed elsewhere."
        )


def _check_mask(record: ResultRecord, mask: Volume, scan: Volume) -> None:
    if mask.array.shape != scan.array.shape or not np.allclose(mask.affine, scan.affine, atol=1e-2):
        raise InputError(f"{record.name}: the corrected mask is not on the scan's grid.")
    class_count = len(record.scheme.classes)
    if mask.array.dtype.kind == "f" or not 0 <= mask.array.min() <= mask.array.max() <= class_count:
        raise InputError(f"{record.name}: the corrected mask must hold integers from 0 to {class_count}.")
