"""Bringing one scan's case up to date: deciding whether an earlier result stays, and writing what is missing."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from crfi_monai.discovery.sources import Cause, Omission
from crfi_monai.errors import InputError
from crfi_monai.io.labels import is_label_map
from crfi_monai.labels import DEFAULT_SCHEME
from crfi_monai.pipelines.case_job import CaseJob
from crfi_monai.pipelines.case_naming import CaseNamer
from crfi_monai.pipelines.summary import Outcome, OutcomeStatus
from crfi_monai.results.backups import back_up_file
from crfi_monai.results.errors import (
    DamagedRecordError,
    DicomRequiredError,
    OutdatedResultError,
    OutputExistsError,
    OutputIsInputError,
)
from crfi_monai.results.output_kinds import OUTPUT_KINDS
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.records import AnalysisInputs, OutputFile, Problem, Psa, ResultRecord, Review
from crfi_monai.results.store import ResultStore
from crfi_monai.results.stored_case import StoredCase

logger = logging.getLogger(__name__)


@dataclass
class CaseProcessor:
    """Processes the scans of one run, from any number of threads.

    Args:
        store: the results directory.
        request: the outputs to write.
        namer: gives case IDs.
        input_paths: the resolved paths that must never be overwritten.
        overwrite: whether to replace earlier results and other files. What a user made is kept or backed up.
        replace_changed_scans: whether to replace the result of a scan that has changed, even without `overwrite`.
        label_maps: which inputs are label maps, by key and signature. It is extended.
        psa_values: the PSA of new cases, by source key and case ID.
    """

    store: ResultStore
    request: OutputRequest
    namer: CaseNamer
    input_paths: Collection[Path] = ()
    overwrite: bool = False
    replace_changed_scans: bool = False
    label_maps: dict[str, bool] = field(default_factory=dict)
    psa_values: Mapping[tuple[str, str], Psa | None] = field(default_factory=dict)

    def process(self, job: CaseJob) -> Outcome:
        source, name = job.source, None
        try:
            if (name := self.namer.find_name(source)) is None:
                if self._is_label_map(job):
                    omission = Omission(source.description, Cause.LABEL_MAP, "is a label map.")
                    return Outcome.from_omission(OutcomeStatus.SKIPPED, omission)
                name = self.namer.adopt_name(source, job.scan.digest)
            if name is None or not self.store.record_files.get_path(name).exists():
                # A scan that is refused reserves no ID, and leaves nothing in the directory.
                self._check_kinds(job)
                _ = job.result
                name = name or self.namer.reserve_name(source)
            with self.store.lock_case(name):
                return self._process_locked(job, name)
        except Exception as error:  # One failed case must not abort the batch.
            return Outcome.from_errors(source.description, [error], name or "")

    def _is_label_map(self, job: CaseJob) -> bool:
        cache_key = f"{job.reference.key} {job.reference.signature}"
        # A constant image is no label map: it is refused as showing no prostate.
        if cache_key not in self.label_maps and is_label_map(job.scan.volume) and np.ptp(job.scan.volume.array) > 0:
            self.label_maps[cache_key] = True
        return cache_key in self.label_maps

    def _check_kinds(self, job: CaseJob) -> None:
        """Refuse a scan that can have none of the requested outputs."""
        errors = [error for kind in self.request.kinds if (error := self._find_kind_error(job, kind))]
        if len(errors) == len(self.request.kinds):
            raise errors[0]

    def _find_kind_error(self, job: CaseJob, kind: str) -> InputError | None:
        """Return why the scan cannot have an output of `kind`, or None."""
        source = job.source
        if OUTPUT_KINDS[kind].needs_dicom and source.series is None:
            return DicomRequiredError(f"{source.description}: {kind} refers to DICOM images. Give the DICOM series.")
        if kind == "adc-mask" and isinstance(source.adc, Omission):
            return InputError(source.adc.description)
        return None

    def _process_locked(self, job: CaseJob, name: str) -> Outcome:
        case = self._open_earlier_case(name)
        is_new = case is None or not self._can_keep(case, job)
        if case is None or is_new:
            case = self._create_case(job, name, case)
        else:
            self._check_paths(self.request.list_files(name, case.record.scheme), case.record)
            if not case.record.model_mask_digest and not job.result.is_model_mask_lost:
                case.restore_model_mask(job.result.mask)
        self.namer.claim_name(job.source, name)
        case.update(job.update_record(case.record))
        return self._write_outputs(job, case, is_new=is_new)

    def _open_earlier_case(self, name: str) -> StoredCase | None:
        try:
            record = self.store.record_files.read(name)
        except DamagedRecordError:
            if not self.overwrite:
                raise
            back_up_file(self.store.directory, self.store.record_files.get_path(name))
            self._retire_unrecorded_outputs(name)
            return None
        return None if record is None else StoredCase(self.store.directory, self.store.record_files, record)

    def _retire_unrecorded_outputs(self, name: str) -> None:
        """Move the outputs of a case whose record is damaged to the backups, since they show its earlier mask."""
        # In a studies directory, the scan has the same suffix as a mask.
        kinds = () if self.request.is_flat or self.request.mask_file else tuple(OUTPUT_KINDS)
        for file in replace(self.request, kinds=kinds).list_files(name, DEFAULT_SCHEME):
            path = self.store.directory / file.path
            if path.is_file() and path.resolve() not in self.input_paths:
                back_up_file(self.store.directory, path)
                path.unlink()

    def _can_keep(self, case: StoredCase, job: CaseJob) -> bool:
        """Return whether the earlier result stays. Raise if it must go and the options do not allow that."""
        if not self.store.has_outputs(case.record) or not self._check_scan(case, job):
            return False
        # Even a case that is refused below learns where its scan is, so that it can be reviewed and corrected.
        self.namer.claim_name(job.source, case.record.name)
        case.update(job.update_source(case.record))
        try:
            case.import_edits(job.scan)
        except InputError:
            if not self.overwrite:
                raise
            return False
        record = case.record
        if (other_origin := job.find_other_origin(record)) and not self.overwrite:
            raise OutdatedResultError(f"{self._get_first_path(record)}: was made from another {other_origin}.")
        has_user_work = record.is_corrected or record.review != Review()
        if self.overwrite and has_user_work and not other_origin:
            logger.info(
                "%s: was corrected or reviewed, and its scan and model are unchanged, so it stays.", record.name
            )
        return not other_origin and (has_user_work or not self.overwrite)

    def _check_scan(self, case: StoredCase, job: CaseJob) -> bool:
        """Return whether the case is of this scan. If not, its mask must not pass for this scan's, whatever follows."""
        may_replace = self.overwrite or self.replace_changed_scans
        try:
            if job.has_same_scan(case.record):
                return True
            if not may_replace:
                path = self._get_first_path(case.record)
                raise OutdatedResultError(f"{path}: was made from another scan, or the scan has changed.")
            _ = job.result
        except Exception:
            if may_replace:
                self._check_paths((), case.record, is_replaced=True)
                case.retire(back_up_all=True)
            elif case.record.source.key in ("", job.reference.key):
                case.update(replace(case.record, problem=Problem.SCAN_CHANGED))
            raise
        return False

    def _create_case(self, job: CaseJob, name: str, earlier: StoredCase | None) -> StoredCase:
        result, record = job.result, job.create_record(name)
        earlier_record = None if earlier is None else earlier.record
        self._check_paths(self.request.list_files(name, result.scheme), earlier_record, is_replaced=True)
        if earlier is not None:
            is_same_visit = (
                earlier.record.scan_digest == record.scan_digest or earlier.record.identity == job.source.identity
            )
            psa = record.psa or (earlier.record.psa if is_same_visit else None)
            record = replace(record, psa=psa, revision=earlier.record.revision + 1)
            lesions = earlier.record.analysis_inputs.lesions
            # A case that is absent from `lesions.csv` would pass for one without lesions.
            if lesions and earlier.record.scan_digest == record.scan_digest and Path(lesions.path).exists():
                record = replace(record, analysis_inputs=AnalysisInputs(lesions=lesions))
            earlier.retire()
        if job.source.series is not None:
            logger.info("%s is %s.", name, job.source.description)
        record = job.update_record(replace(record, psa=self.psa_values.get((job.source.key, name), record.psa)))
        case = StoredCase(self.store.directory, self.store.record_files, record)
        case.masks.write(result.mask)
        if result.correction is not None:
            case.record = case.apply_correction(record, result.correction, job.scan.volume, reviewer="")
        if result.review != Review():
            case.record = replace(case.record, review=result.review)
        # The record is first saved with its files.
        return case

    def _check_paths(
        self, files: Sequence[OutputFile], record: ResultRecord | None, *, is_replaced: bool = False
    ) -> None:
        """Refuse to write `files` over an input or, without `overwrite`, over a file that `record` does not own."""
        owned = {(file.path, file.kind) for file in record.files} if record else set()
        foreign_paths = [file.path for file in files if (file.path, file.kind) not in owned]
        replaced_paths = [path for path, _ in owned] if is_replaced else []
        for path in (self.store.directory / relative for relative in (*foreign_paths, *replaced_paths)):
            if path.exists() and path.resolve() in self.input_paths:
                raise OutputIsInputError(f"{path}: is an input, and is never overwritten. Name another directory.")
        for path in (self.store.directory / relative for relative in foreign_paths):
            if path.exists() and not self.overwrite:
                raise OutputExistsError(f"{path}: exists already, and is not this scan's result.")

    def _write_outputs(self, job: CaseJob, case: StoredCase, *, is_new: bool) -> Outcome:
        directory, name = self.store.directory, case.record.name
        kind_errors = {kind: self._find_kind_error(job, kind) for kind in self.request.kinds}
        errors: list[Exception] = [error for error in kind_errors.values() if error is not None]
        if job.lesions is not None and job.source.key in job.lesions.problems:
            errors.append(InputError(job.lesions.problems[job.source.key]))
        files = [file for file in self.request.list_files(name, case.record.scheme) if not kind_errors[file.kind]]
        owned = {(file.path, file.kind) for file in case.record.files}
        missing = [
            file for file in files if (file.path, file.kind) not in owned or not (directory / file.path).exists()
        ]
        if missing or case.record.has_stale_outputs:
            pending = [*missing, *(file for file in case.record.files if file.is_stale)]
            uses_probabilities = any(
                file.kind == "probability"
                or (OUTPUT_KINDS[file.kind].uses_probabilities and not case.record.is_corrected)
                for file in pending
            )
            get_probability = job.result.get_probability if uses_probabilities else None
            errors += case.write_outputs(missing, job.scan, job.adc, get_probability)
        record = case.record
        current = {file.path for file in record.files if not file.is_stale}
        paths = [path for file in files if file.path in current and (path := directory / file.path).exists()]
        if errors:
            return Outcome.from_errors(job.source.description, errors, name, record if record.files else None, paths)
        status = OutcomeStatus.WRITTEN if is_new or missing else OutcomeStatus.KEPT
        return Outcome(status, job.source.description, name, record, paths)

    def _get_first_path(self, record: ResultRecord) -> Path:
        return self.store.directory / record.files[0].path
