"""The DICOM node: it receives studies, segments each one that is idle, and sends the results."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from filelock import FileLock, Timeout

from crfi_monai.analysis.flags import FlagCode
from crfi_monai.discovery.sources import Plan
from crfi_monai.errors import InputError
from crfi_monai.pacs.completeness import CompleteSeriesMasks
from crfi_monai.pacs.destinations import Destination
from crfi_monai.pacs.inbox import Inbox, StudyTask
from crfi_monai.pacs.libraries import configure_libraries
from crfi_monai.pacs.prefetch import PrefetchedMasks
from crfi_monai.pacs.scp import create_server
from crfi_monai.pacs.sender import Sender, create_pacs_directory
from crfi_monai.pacs.settings import NodeSettings
from crfi_monai.pipelines.cohort import Cohort
from crfi_monai.pipelines.providers import MaskProvider
from crfi_monai.pipelines.summary import CohortResult, Outcome, OutcomeStatus, log_outcome
from crfi_monai.results.locations import decode_location
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.store import ResultStore

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_EXPIRY_INTERVAL_SECONDS = 600
# The fraction of the idle timeout that remains when the network starts, if no other study is due.
_PREFETCH_FRACTION = 0.75
# The values of `Outcome.cause` that concern the machine rather than the study, such as a full disk.
_TRANSIENT_CAUSES = ("os", "permission", "memory", "timeout", "unreadable")
# These are imported at start-up, so that the first study does not wait for them.
_WRITER_MODULES = ("io.dicom.seg_writer", "io.dicom.sr_writer", "io.dicom.sc_writer", "results.capture")


class DicomNode:
    """A node on one results directory.

    Args:
        settings: the network settings and the limits.
        request: the results directory, and the outputs of each case.
        provider: gives the masks.
        destination: receives the DICOM outputs.
    """

    def __init__(
        self,
        settings: NodeSettings,
        request: OutputRequest,
        provider: MaskProvider,
        destination: Destination | None = None,
    ) -> None:
        if request.mask_file is not None:
            raise InputError(f"{request.mask_file}: names one file. Name a directory for the results.")
        self._settings, self._request, self._masks = settings, request, PrefetchedMasks(provider)
        self._store = ResultStore(request.directory)
        self._directory = create_pacs_directory(request.directory.absolute())
        self._sender = Sender(self._store, destination) if destination else None
        self._inbox: Inbox | None = None
        self._prefetched_plans: dict[StudyTask, Plan | None] = {}

    @property
    def is_idle(self) -> bool:
        """Whether the node is listening, and has neither a pending study nor an unsent result."""
        has_no_study = self._inbox is not None and self._inbox.pending_count == 0
        return has_no_study and not (self._sender and self._sender.outbox.list_unsent())

    @contextmanager
    def listen(self) -> Iterator[int]:
        """Receive and send in background threads during the block, and yield the port."""
        configure_libraries()
        for name in _WRITER_MODULES:
            import_module(f"crfi_monai.{name}")
        with ExitStack() as cleanup:
            try:
                cleanup.enter_context(FileLock(self._directory / "node.lock").acquire(timeout=0))
            except Timeout:
                raise InputError(f"{self._store.directory}: another DICOM node is using it.") from None
            self._inbox = Inbox(self._directory, self._settings)
            server = create_server(self._settings, self._inbox)
            threading.Thread(target=server.serve_forever, name="listener", daemon=True).start()
            cleanup.callback(server.shutdown)
            if self._sender:
                self._sender.outbox.adopt_unsent()
                cleanup.enter_context(self._sender.run_in_background())
            yield server.server_address[1]

    def process_studies(self, should_stop: Callable[[], bool]) -> None:
        """Process idle studies one at a time until `should_stop()`. Call it inside `listen`."""
        assert self._inbox is not None
        expiry_time = 0.0
        lead_seconds = _PREFETCH_FRACTION * self._settings.idle_timeout
        while not should_stop():
            if task := self._inbox.wait_for_study(_POLL_INTERVAL_SECONDS):
                self._attempt_study(self._inbox, task)
            elif (task := self._inbox.find_due_study(lead_seconds)) and task not in self._prefetched_plans:
                self._prefetch_study(self._inbox, task)
            if time.monotonic() >= expiry_time:
                expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
                try:
                    self._inbox.delete_expired_studies()
                except OSError as error:
                    logger.error("Expired images cannot be deleted: %s", error)

    def _prefetch_study(self, inbox: Inbox, task: StudyTask) -> None:
        """Keep the plan and the masks of `task` in memory. A failure recurs, and is logged, when it is processed."""
        self._prefetched_plans = {task: None}
        with suppress(Exception), inbox.record_attempt(task):
            self._prefetched_plans[task] = plan = self._discover_scans(task)
            self._masks.prefetch_masks(plan.sources)

    def _discover_scans(self, task: StudyTask) -> Plan:
        # A study holds no archive, so its plan stays valid after the block.
        with Cohort([task.directory], self._store, self._request).discover_inputs() as plan:
            return plan

    def _attempt_study(self, inbox: Inbox, task: StudyTask) -> None:
        try:
            with inbox.record_attempt(task):
                is_finished = self._process_study(inbox, task)
            if is_finished:
                inbox.complete_study(task)
                return
        except Exception as error:  # One study must not stop the node. Only an OSError's message is free of names.
            logger.error("Study %s: %s", task.key, error if isinstance(error, OSError) else type(error).__name__)
        logger.warning("Study %s is attempted again in %d s.", task.key, inbox.postpone_study(task))

    def _process_study(self, inbox: Inbox, task: StudyTask) -> bool:
        """Segment the study and queue its results. Return False if another attempt may do better."""
        prefetched_plan = self._prefetched_plans.pop(task, None)
        if not any(task.directory.glob("*/[!.]*")):
            return True

        def queue_outcome(outcome: Outcome) -> None:
            log_outcome(outcome)
            # A study that has grown meanwhile is processed again, and its results are queued then.
            if self._sender and outcome.name and inbox.is_unchanged(task):
                self._sender.queue_case(outcome.name, outcome.files, self._get_send_delay(outcome))

        cohort = Cohort(
            [task.directory], self._store, self._request, replace_changed_scans=True, on_outcome=queue_outcome
        )
        result = cohort.run(prefetched_plan or self._discover_scans(task), CompleteSeriesMasks(self._masks))
        self._demote_superseded_cases(result, task.directory)
        return not any(outcome.cause in _TRANSIENT_CAUSES for outcome in result.failures)

    def _get_send_delay(self, outcome: Outcome) -> float:
        if outcome.record is None or all(flag.code is not FlagCode.CUT_OFF for flag in outcome.record.flags):
            return 0
        logger.warning("%s: is sent in %g s, unless more slices arrive.", outcome.name, self._settings.partial_timeout)
        return self._settings.partial_timeout

    def _demote_superseded_cases(self, result: CohortResult, study_directory: Path) -> None:
        """A series that was segmented before a better one arrived keeps its result, but is no longer primary."""
        skipped = {outcome.description for outcome in result.outcomes if outcome.status is OutcomeStatus.SKIPPED}
        for record in self._store.list_cases().records if skipped else ():
            if record.source.description in skipped and record.identity.primary:
                first_path = Path(decode_location(record.source.location).files[0][0])
                if study_directory.name in first_path.parts:
                    with self._store.open_case(record.name) as case:
                        case.update(replace(case.record, identity=replace(case.record.identity, primary=False)))
                    self._store.rewrite_outputs(record.name)
                    self._store.write_tables()
