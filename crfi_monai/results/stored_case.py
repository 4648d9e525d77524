"""The operations on one case. The caller holds the case's lock, which `ResultStore.open_case` takes."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from crfi_monai.analysis.flags import FlagCode
from crfi_monai.analysis.measurements import measure_gland
from crfi_monai.analysis.quality import assess_quality
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.labels import write_labels
from crfi_monai.results.backups import back_up_file, get_backup_path
from crfi_monai.results.case_data import CaseData, ProbabilityGetter
from crfi_monai.results.digests import compute_file_digest, get_file_signature
from crfi_monai.results.edits import compute_decoded_digest, inspect_mask_files
from crfi_monai.results.errors import ConflictingEditsError, DamagedRecordError, ScanUnavailableError
from crfi_monai.results.locations import LazyImage
from crfi_monai.results.output_kinds import OUTPUT_KINDS, Dependency
from crfi_monai.results.record_files import RecordFiles
from crfi_monai.results.records import EDIT_PROBLEMS, OutputFile, Problem, ResultRecord, Review, ReviewStatus
from crfi_monai.results.stored_masks import StoredMasks

logger = logging.getLogger(__name__)


class StoredCase:
    """A case in the results directory `directory`. `record` follows every change, and every change is durable."""

    def __init__(self, directory: Path, record_files: RecordFiles, record: ResultRecord) -> None:
        self.directory, self.record = directory, record
        self.masks = StoredMasks(directory, record.name)
        self._record_files = record_files

    def update(self, record: ResultRecord, current_files: Collection[OutputFile] = ()) -> None:
        """Save `record`. Outputs that show what changed become stale, except for `current_files`."""
        if record == self.record:
            return
        changed = _find_changed_dependency(self.record, record)
        if changed is not None:
            files = [
                replace(file, is_stale=True)
                if OUTPUT_KINDS[file.kind].dependency.value >= changed.value and file not in current_files
                else file
                for file in record.files
            ]
            record = replace(record, files=tuple(files))
        self._record_files.write(record)
        superseded = {self.record.mask_digest, self.record.model_mask_digest}
        self.record = record
        for digest in superseded - {record.mask_digest, record.model_mask_digest, ""}:
            self.masks.delete(digest)

    def apply_correction(self, record: ResultRecord, mask: Volume, scan: Volume | None, reviewer: str) -> ResultRecord:
        """Store `mask` and return `record` with it as the current mask, measured again. The record is not saved.

        Args:
            record: the case's record.
            mask: the corrected mask. If it equals the model's, the case is no longer corrected.
            scan: the scan. Without it, the quality flags are kept.
            reviewer: who made the correction, if that is known.
        """
        digest = self.masks.write(mask)
        is_corrected = digest != record.model_mask_digest
        flags = record.flags if is_corrected else record.model_flags
        if is_corrected and scan is not None:
            low_confidence = [flag for flag in record.flags if flag.code is FlagCode.LOW_CONFIDENCE]
            flags = (*assess_quality(scan, mask, record.scheme), *low_confidence)
        status = ReviewStatus.CORRECTED if is_corrected else ReviewStatus.UNREVIEWED
        if record.review.status is ReviewStatus.REJECTED:
            status = ReviewStatus.REJECTED
        content = (slice(None),) * 3 if scan is None else scan.content
        return replace(
            record,
            mask_digest=digest,
            flags=flags,
            measurements=measure_gland(mask, content, scheme=record.scheme),
            adc=None,
            lesions=None,
            review=Review(status, reviewer, get_timestamp(), record.review.comment),
            revision=record.revision + 1,
        )

    def import_edits(self, scan_image: LazyImage) -> None:
        """Make an edited mask file the case's correction. The scan is read only if there is one.

        Raises `InputError` for conflicting or unreadable edits, after saving that problem in the record.
        """
        mask_files = inspect_mask_files(self.directory, self.record)
        record = replace(self.record, files=mask_files.files)
        if record.problem in EDIT_PROBLEMS:
            record = replace(record, problem=None)
        scan = scan_image.find_volume() if mask_files.edited or not record.mask_digest else None
        if not mask_files.edited and scan is None:
            self.update(record)
            return
        if scan is None and not record.mask_digest:
            # A version 1 record does not hold the scan's grid, and an edited file may be cropped.
            self.update(replace(self.record, problem=Problem.UNMEASURED_EDIT))
            raise ScanUnavailableError(f"{record.name}: its mask was edited. Segment its scan again to measure that.")
        recorded = mask_files.read_recorded_mask(scan)
        if recorded is not None and not record.mask_digest:
            digest = self.masks.write(recorded)
            record = replace(record, mask_digest=digest, model_mask_digest=digest)
        try:
            correction = mask_files.read_correction(recorded, scan)
        except InputError as error:
            is_conflict = isinstance(error, ConflictingEditsError)
            problem = Problem.CONFLICTING_EDITS if is_conflict else Problem.UNREADABLE_EDIT
            self.update(replace(record, files=self.record.files, problem=problem))
            raise
        # The files that hold the correction show exactly the new mask.
        current = {
            file: replace(file, is_stale=False, decoded_digest="") for file in (correction.files if correction else ())
        }
        record = replace(record, files=tuple(current.get(file, file) for file in record.files))
        if correction is not None:
            self.back_up_correction()
            record = self.apply_correction(record, correction.mask, scan, reviewer="")
            logger.info("%s: its mask was edited, so its numbers and other outputs now follow that edit.", record.name)
        self.update(record, current_files=current.values())

    def restore_model_mask(self, mask: Volume) -> None:
        """Store the model's mask of a version 1 result, whose files were all edited or deleted."""
        digest = self.masks.write(mask)
        self.update(replace(self.record, model_mask_digest=digest, mask_digest=self.record.mask_digest or digest))

    def back_up_correction(self) -> None:
        if self.record.is_corrected:
            path = get_backup_path(self.directory, f"{self.record.name}.nii.gz")
            write_labels(self.masks.read(self.record.mask_digest), path, self.record.scheme)
            logger.warning("%s: its earlier correction is kept as %s.", self.record.name, path)

    def write_outputs(
        self,
        files: Sequence[OutputFile],
        scan_image: LazyImage,
        adc_image: LazyImage | None = None,
        get_model_probability: ProbabilityGetter | None = None,
    ) -> list[Exception]:
        """Compute the stale quantities, then write `files` and the stale outputs. Return the errors of those that fail.

        Args:
            files: the outputs to write, whether or not the record lists them.
            scan_image: the scan.
            adc_image: the ADC map. By default, it is read from the record's location.
            get_model_probability: the model's probabilities, if they are in memory.
        """
        with ExitStack() as stack:
            if adc_image is None and self.record.analysis_inputs.adc is not None:
                adc_image = stack.enter_context(LazyImage(self.record.analysis_inputs.adc))
            mask = align_labels(self.masks.read(self.record.mask_digest), scan_image.volume)
            data = CaseData(self.record, mask, scan_image, adc_image, get_model_probability)
            errors = self._measure_quantities(data)
            pending = {file.path: file for file in (*files, *(file for file in self.record.files if file.is_stale))}
            return errors + self._write_files(data, pending.values())

    def retire(self, *, back_up_all: bool = False) -> None:
        """Delete the case. Corrections, edited files and a reviewed record are backed up, or all with `back_up_all`."""
        record = self.record
        try:
            self.back_up_correction()
        except DamagedRecordError as error:
            logger.warning("%s", error)
        if back_up_all or record.review != Review():
            back_up_file(self.directory, self._record_files.get_path(record.name))
        for file in record.files:
            self._back_up_unless_own(file.path, None if back_up_all else file)
        for file in record.files:
            (self.directory / file.path).unlink(missing_ok=True)
        self._record_files.get_path(record.name).unlink(missing_ok=True)
        for digest in {record.mask_digest, record.model_mask_digest} - {""}:
            self.masks.delete(digest)

    def _measure_quantities(self, data: CaseData) -> list[Exception]:
        errors: list[Exception] = []
        if data.record.is_adc_stale:
            try:
                data.record = replace(data.record, adc=data.measure_adc(), lesions=None)
            except Exception as error:  # The mask is written whatever happens here.
                errors.append(error)
                if isinstance(error, InputError) and not isinstance(error, ScanUnavailableError):
                    # The map itself is refused, so another attempt would fail too.
                    data.record = replace(data.record, adc={}, lesions=None)
        if data.record.is_lesion_table_stale:
            try:
                data.record = replace(data.record, lesions=data.measure_lesions())
            except Exception as error:
                errors.append(error)
        self.update(data.record)
        return errors

    def _write_files(self, data: CaseData, files: Collection[OutputFile]) -> list[Exception]:
        """Write to temporary files, save their digests, then move them into place.

        Whenever the process is killed, each path therefore holds content that the record knows, and is never
        mistaken for a user's edit.
        """
        errors: list[Exception] = []
        entries = {file.path: file for file in self.record.files}
        written = {}
        with ExitStack() as moves:
            for file in files:
                try:
                    with ExitStack() as attempt:
                        partial = attempt.enter_context(atomic_path(self.directory / file.path))
                        data.structure_name = file.structure
                        OUTPUT_KINDS[file.kind].write(data, partial)
                        digest, signature = compute_file_digest(partial), get_file_signature(partial) or ""
                        decoded_digest = compute_decoded_digest(partial, file.kind, data.record.scheme, data.scan)
                        previous_digest = self._back_up_unless_own(file.path, entries.get(file.path))
                        moves.push(attempt.pop_all())
                except Exception as error:  # One kind's failure must not prevent the others.
                    errors.append(error)
                    continue
                written[file.path] = OutputFile(
                    file.kind, file.path, file.structure, digest, signature, decoded_digest=decoded_digest
                )
                entries[file.path] = replace(
                    written[file.path], previous_digest=previous_digest, is_stale=bool(previous_digest)
                )
            self.update(replace(self.record, files=tuple(entries.values())))
        self.update(replace(self.record, files=tuple((entries | written).values())))
        return errors

    def _back_up_unless_own(self, relative_path: str, entry: OutputFile | None) -> str:
        """Back up a file unless the store wrote its content. Return its digest, or an empty string if it is absent."""
        path = self.directory / relative_path
        if not path.exists():
            return ""
        digest = compute_file_digest(path)
        if entry is None or entry.is_edited or digest not in (entry.digest, entry.previous_digest):
            back_up_file(self.directory, path)
        return digest


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _find_changed_dependency(old: ResultRecord, new: ResultRecord) -> Dependency | None:
    """Return the first dependency in which the records differ. What a version 1 record merely lacked is no change."""
    if old.mask_digest != new.mask_digest and (old.mask_digest or new.is_corrected):
        return Dependency.MASK
    if old.flags != new.flags:
        return Dependency.FLAGS
    shown = [
        (record.psa and (record.psa.value, record.psa.date), record.review, record.adc, record.lesions)
        for record in (old, new)
    ]
    if shown[0] != shown[1] or (old.source.key and old.identity != new.identity):
        return Dependency.ROW
    return None
