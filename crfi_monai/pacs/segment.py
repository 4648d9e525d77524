"""`segment_cohort` with DICOMweb URLs among its inputs, or with a destination for its results."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crfi_monai.discovery.sources import Cause, Omission
from crfi_monai.errors import InputError
from crfi_monai.io.names import get_image_extension, is_url
from crfi_monai.pacs.destinations import parse_destination
from crfi_monai.pacs.libraries import configure_libraries
from crfi_monai.pacs.retrieval import StudyPlan, StudySource
from crfi_monai.pacs.sender import Sender, add_default_formats, create_pacs_directory
from crfi_monai.pacs.settings import DEFAULT_AE_TITLE
from crfi_monai.pipelines.segment import segment_cohort
from crfi_monai.pipelines.summary import CohortResult, Outcome, OutcomeStatus, log_outcome
from crfi_monai.results.digests import compute_digest
from crfi_monai.results.store import ResultStore

logger = logging.getLogger(__name__)

_FINAL_RETRY_DELAYS_SECONDS = (0, 1, 2)


@dataclass(frozen=True)
class PacsResult:
    """The result of `segment_cohort`, and the number of files that are still queued for the destination."""

    cohort: CohortResult
    unsent_count: int = 0

    @property
    def succeeded(self) -> bool:
        return self.cohort.succeeded and not self.unsent_count


def segment_with_pacs(
    inputs: Sequence[str | Path],
    output_directory: Path,
    *,
    destination: str | None = None,
    ae_title: str = DEFAULT_AE_TITLE,
    formats: Sequence[str] = (),
    series: int | None = None,
    adc: bool = False,
    on_outcome: Callable[[Outcome], None] = log_outcome,
    **options: Any,
) -> PacsResult:
    """Retrieve, segment and send. `segment_cohort` documents the other arguments.

    Args:
        inputs: DICOMweb URLs, files, directories and archives.
        output_directory: the results directory, which also keeps the retrieved images.
        destination: `AE@HOST:PORT`, `tls://AE@HOST:PORT` or a DICOMweb URL.
        ae_title: the calling AE title.
    """
    configure_libraries()
    if get_image_extension(output_directory) and not output_directory.is_dir():
        raise InputError(f"{output_directory}: names one file. A URL or a destination needs a results directory.")
    urls = [str(each) for each in inputs if is_url(str(each))]
    paths = [Path(each) for each in inputs if not is_url(str(each))]
    target = parse_destination(destination, ae_title) if destination is not None else None
    store, omitted = ResultStore(output_directory), []
    for plan, directories in _retrieve_studies(urls, output_directory, series, adc=adc):
        paths += directories
        outcomes = [Outcome.from_omission(OutcomeStatus.SKIPPED, omission) for omission in plan.skipped]
        for outcome in (*outcomes, *(Outcome.from_omission(OutcomeStatus.FAILED, each) for each in plan.failed)):
            on_outcome(outcome)
            omitted.append(outcome)
    if urls:
        entries = [outcome.to_input_entry() for outcome in omitted]
        store.log_inputs(entries, compute_digest(urls), {entry.description for entry in entries}, is_complete=True)
        store.write_tables()
    sender = Sender(store, target) if target else None

    def handle_outcome(outcome: Outcome) -> None:
        on_outcome(outcome)
        if sender and outcome.name:
            sender.queue_case(outcome.name, outcome.files)

    result = CohortResult()
    with ExitStack() as cleanup:
        if sender:
            cleanup.enter_context(sender.run_in_background())
            formats = add_default_formats(formats)
        if paths:
            options |= {"formats": formats, "series": series, "adc": adc, "on_outcome": handle_outcome}
            result = segment_cohort(list(dict.fromkeys(paths)), store, **options)
    result.outcomes[:0] = omitted
    return PacsResult(result, _flush_outbox(sender) if sender else 0)


def plan_studies(urls: Sequence[str], series: int | None, *, adc: bool) -> Iterator[tuple[StudySource, StudyPlan]]:
    """Yield the plan of each study of `urls`. A failed search raises `InputError`; a failed study is in its plan."""
    configure_libraries()
    sources = [StudySource(url) for url in urls]
    for source, study_uids in [(source, source.search_studies()) for source in sources]:
        logger.info("%s: %d studies match.", source.name, len(study_uids))
        for study_uid in study_uids:
            try:
                plan = source.plan_study(study_uid, series, adc=adc)
            except InputError as error:
                plan = StudyPlan(study_uid, failed=[_describe_failure(source, study_uid, error)])
            yield source, plan


def _retrieve_studies(
    urls: Sequence[str], output_directory: Path, series: int | None, *, adc: bool
) -> Iterator[tuple[StudyPlan, list[Path]]]:
    for source, plan in plan_studies(urls, series, adc=adc):
        try:
            directories = source.retrieve_study(plan, create_pacs_directory(output_directory) / "retrieved")
        except InputError as error:
            directories = []
            plan.failed.append(_describe_failure(source, plan.study_uid, error))
        yield plan, directories


def _describe_failure(source: StudySource, study_uid: str, error: InputError) -> Omission:
    subject = source.describe_study(study_uid)
    return Omission(subject, Cause.UNREADABLE, str(error).removeprefix(f"{subject}: "))


def _flush_outbox(sender: Sender) -> int:
    """Attempt every queued file a few more times, and return the number that remain."""
    for delay in _FINAL_RETRY_DELAYS_SECONDS:
        time.sleep(delay)
        sender.send_instances(math.inf)
        if not (unsent_count := len(sender.outbox.list_unsent())):
            return 0
    logger.error("error: %d files are not sent. They stay queued, and the same command sends them.", unsent_count)
    return unsent_count
