"""The per-case loop behind `crfi segment`, `crfi export`, the DICOM node and the bundle's `inference`."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.discovery.lesions import LesionMatches, match_lesion_masks
from crfi_monai.discovery.sources import Cause, Omission, Plan, Source
from crfi_monai.errors import InputError
from crfi_monai.io.atomic import write_json
from crfi_monai.pipelines.case_job import CaseJob
from crfi_monai.pipelines.case_naming import CaseNamer
from crfi_monai.pipelines.case_processor import CaseProcessor
from crfi_monai.pipelines.case_psa import AmbiguousPsaError, PsaAssigner, describe_psa
from crfi_monai.pipelines.concurrency import map_concurrently
from crfi_monai.pipelines.primary_series import demote_records, demote_sources
from crfi_monai.pipelines.providers import MaskProvider
from crfi_monai.pipelines.sharding import Shard, is_inside_inputs
from crfi_monai.pipelines.summary import CohortResult, Outcome, OutcomeStatus, log_outcome
from crfi_monai.results.digests import compute_digest
from crfi_monai.results.errors import OutdatedResultError
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.record_files import METADATA_DIRECTORY
from crfi_monai.results.rows import build_case_row
from crfi_monai.results.store import ResultStore

logger = logging.getLogger(__name__)


@dataclass
class Cohort:
    """One run over `inputs` into `store`. `segment_cohort` documents the other arguments."""

    inputs: Sequence[Path]
    store: ResultStore
    request: OutputRequest
    series: int | None = None
    psa: Path | None = None
    lesions: Path | None = None
    overwrite: bool = False
    replace_changed_scans: bool = False
    shard: str | None = None
    on_outcome: Callable[[Outcome], None] = log_outcome
    _label_maps: dict[str, bool] = field(default_factory=dict, init=False)

    @contextmanager
    def discover_inputs(self) -> Iterator[Plan]:
        """Yield the plan. Earlier results inside an input directory are not taken for scans."""
        directory = self.store.directory
        records = self.store.list_cases().records if is_inside_inputs(directory, self.inputs) else []
        ignored = {(directory / file.path).resolve() for record in records for file in record.files}
        with suppress(OSError, ValueError, TypeError):
            self._label_maps = dict(json.loads(self._label_map_path.read_bytes()))
        has_adc = "adc-mask" in self.request.kinds
        with discover_inputs(self.inputs, self.series, ignored, label_map_cache=self._label_maps, adc=has_adc) as plan:
            yield plan

    def run(self, plan: Plan, provider: MaskProvider) -> CohortResult:
        """Process this shard's scans of `plan`. The tables are written even if the run is interrupted."""
        if self.request.mask_file is not None and len(plan.sources) > 1:
            raise InputError(
                f"{self.request.mask_file}: names one file, but there are {len(plan.sources)} scans. Name a directory."
            )
        shard = Shard.from_option(self.shard, self.inputs, self.store.directory)
        psa = PsaAssigner(self.psa) if self.psa else None
        namer = CaseNamer(self.store, self.request, plan.sources)
        lesions = self._match_lesions(plan, namer)
        processor = CaseProcessor(
            self.store,
            self.request,
            namer,
            plan.files | {path.resolve() for path in (lesions.masks.values() if lesions else ())},
            self.overwrite,
            self.replace_changed_scans,
            self._label_maps,
            psa.predict_values(self.store, plan.sources) if psa else {},
        )

        def process(source: Source) -> Outcome:
            return processor.process(CaseJob(source, provider, self.request.crop_margin_mm, lesions))

        sources = shard.select_sources(demote_sources(self.store, plan.sources))
        result = CohortResult(other_shard_count=len(plan.sources) - len(sources))
        is_complete = False
        try:
            if shard.index == 0:
                self._report(result, (Outcome.from_omission(OutcomeStatus.SKIPPED, each) for each in plan.skipped))
                self._report(result, (Outcome.from_omission(OutcomeStatus.FAILED, each) for each in plan.failed))
            with map_concurrently(process, sources, provider.max_workers) as outcomes:
                self._report(result, _show_progress(outcomes, len(sources)))
            is_complete = True
        finally:
            self._finish(result, plan, psa, shard, is_complete=is_complete)
        shard.wait_for_workers()
        logger.info("%s", result.format_summary())
        return result

    @property
    def _label_map_path(self) -> Path:
        return self.store.directory / METADATA_DIRECTORY / "label_maps.json"

    def _report(self, result: CohortResult, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            result.outcomes.append(outcome)
            self.on_outcome(outcome)

    def _match_lesions(self, plan: Plan, namer: CaseNamer) -> LesionMatches | None:
        """Pair the scans with lesion masks, and add the masks that fit no scan to `plan` as skipped."""
        if self.lesions is None or not plan.sources:
            return None
        sources = [replace(source, name=namer.find_name(source) or source.name) for source in plan.sources]
        matches = match_lesion_masks(sources, self.lesions)
        if not matches.masks and not matches.problems:
            raise InputError(f"{self.lesions}: no lesion mask matches a scan. Name each as its scan's result.")
        plan.skipped += [Omission(str(path), Cause.NO_T2, "matches none of the scans.") for path in matches.unmatched]
        return matches

    def _finish(
        self, result: CohortResult, plan: Plan, psa: PsaAssigner | None, shard: Shard, *, is_complete: bool
    ) -> None:
        names = {outcome.name for outcome in result.outcomes if outcome.record is not None}
        all_names = {outcome.name for outcome in result.outcomes} - {""}
        if any(source.series is not None for source in plan.sources):
            demote_records(self.store)
        if psa is not None and all_names:
            skipped = {outcome.description for outcome in result.outcomes if outcome.status is OutcomeStatus.SKIPPED}
            sources = [source for source in plan.sources if source.description not in skipped]
            self._report(result, psa.update_records(self.store, sources, all_names))
        if is_complete:
            self._synchronize_cases(result)
        listing = self.store.list_cases()
        result.rows = [build_case_row(record) for record in listing.records if record.name in names]
        # One refused input is fully described by its message, so it leaves no directory behind.
        has_content = listing.records or listing.errors or len(result.outcomes) > 1
        if self.request.mask_file is not None or not has_content:
            return
        if self._label_maps:
            write_json(self._label_map_path, self._label_maps)
        entries = [outcome.to_input_entry() for outcome in result.outcomes if outcome.errors]
        run_key = compute_digest([sorted(path.absolute() for path in self.inputs), shard.index, shard.count])
        seen = {outcome.description for outcome in result.outcomes} | set(map(describe_psa, all_names if psa else ()))
        self.store.log_inputs(entries, run_key, seen, is_complete=is_complete)
        self.store.write_tables()

    def _synchronize_cases(self, result: CohortResult) -> None:
        """Take in the edits and write the stale outputs of every case, since the tables cover all of them."""
        # These two errors leave a case as it was. After any other, a second attempt would only repeat the message.
        harmless_errors = (AmbiguousPsaError, OutdatedResultError)
        failed_names = {each.name for each in result.failures if not isinstance(each.error, harmless_errors)}
        listing = self.store.list_cases()
        for name, damage in listing.errors.items():
            if name not in failed_names:
                logger.warning("%s", damage)
        for record in listing.records:
            try:
                if record.name not in failed_names and not self.store.is_synchronized(record):
                    self.store.rewrite_outputs(record.name)
            except Exception as error:  # The row shows the problem, and the other cases must go on.
                logger.warning("%s: is not up to date. %s", record.name, error)


def _show_progress(outcomes: Iterable[Outcome], total: int) -> Iterable[Outcome]:
    if total < 2 or sys.stderr is None or not sys.stderr.isatty():
        return outcomes
    from tqdm import tqdm

    return tqdm(outcomes, total=total, unit="scan", leave=False)
