"""The handler that turns a trainer's work into a resumable run directory."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import ignite.distributed as idist
from ignite.engine import Engine, Events

from crfi_monai.bundles.config import compute_digest
from crfi_monai.bundles.locate import WEIGHTS, find_bundle, get_running_parser
from crfi_monai.bundles.record import RunRecord, read_record
from crfi_monai.bundles.weights import load_weights
from crfi_monai.errors import InputError
from crfi_monai.training.averaging import WeightAverage
from crfi_monai.training.bundle_writer import BundleWriter
from crfi_monai.training.checkpoint import BestWeightsSaver, ResumeCheckpoint
from crfi_monai.training.distributed import is_writer, run_writer_first, unwrap
from crfi_monai.training.loader import DatasetCache, start_fork_server
from crfi_monai.training.lock import RunLock
from crfi_monai.training.monitoring import EpochStatistics
from crfi_monai.training.replacement import ServedModelPromotion, is_monai_label_training
from crfi_monai.training.run_directory import check_run_directory
from crfi_monai.training.settings import build_reusable_config, create_record
from crfi_monai.training.starting_weights import StartingWeights, check_parent_model
from crfi_monai.training.state import RunEvents, RunState
from crfi_monai.training.validation import CaseEvaluator

logger = logging.getLogger(__name__)


class Handler(Protocol):
    def attach(self, engine: Engine) -> None: ...


class Run:
    """Identifies a run, fires the `RunEvents`, and attaches the handlers that maintain the run's directory.

    Attach it after the validation handler.

    Args:
        bundle_root: the bundle whose configs are running.
        output_dir: the run's directory. The default is under `runs/`, named by a digest of the settings and the data.
        start_from: a model directory to fine-tune, or `shipped`.
        encoder_weights: without `start_from`: `hf:OWNER/NAME`, a file, or `none`.
        evaluator: the validation, whose key metric selects the best weights.
        lr_scheduler: saved and restored with the optimizer.
        average: the weight average to end on, which is also saved and restored.
        monitors: handlers that report progress, which are attached in the writer process only.
    """

    def __init__(
        self,
        *,
        bundle_root: str,
        output_dir: str | None,
        start_from: str | None,
        encoder_weights: str | None,
        evaluator: CaseEvaluator,
        lr_scheduler: Any,
        average: WeightAverage | None = None,
        monitors: Sequence[Handler] = (),
    ) -> None:
        self.source = Path(bundle_root)
        self.output_directory = None if output_dir is None else Path(output_dir).expanduser()
        self.evaluator = evaluator
        # The run stores the config as it runs, with its overlays and options, which MONAI passes to no component.
        running_config = get_running_parser().get()
        self.config: Mapping[str, Any] = build_reusable_config(running_config, self.source)
        self.is_served_model_retraining = is_monai_label_training(running_config)
        # A run that continues from its own config has its weights, so its parent may have changed or gone.
        self.continues_own_config = (
            self.output_directory is not None
            and self.output_directory.resolve() == self.source.resolve()
            and read_record(self.source).epoch > 0
        )
        self.parent = None if start_from is None or self.continues_own_config else find_bundle(start_from)
        self.lock = RunLock()
        averages = {} if average is None else {"average": average}
        self.handlers: list[Handler] = [
            *averages.values(),
            StartingWeights(self.parent, encoder_weights),
            self.lock,
            BestWeightsSaver(),
            ResumeCheckpoint({"schedule": lr_scheduler, **averages}),
            BundleWriter(self.source, self.config, self.parent),
            DatasetCache(),
            EpochStatistics(),
            *(monitors if is_writer() else ()),
            *([ServedModelPromotion(self.source)] if self.is_served_model_retraining else ()),
        ]

    def attach(self, engine: Engine) -> None:
        engine.register_events(*RunEvents)
        engine.add_event_handler(Events.STARTED, self._start)
        for handler in self.handlers:
            handler.attach(engine)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self, engine: Any) -> None:
        training_cases = engine.data_loader.dataset.data
        record = self._create_record(training_cases)
        runs_directory = self.source / "runs" if self.is_served_model_retraining else Path("runs")
        directory = self.output_directory or runs_directory / compute_digest(record.settings)[:8]
        run = engine.state.run = RunState(directory, record, self.evaluator)
        with run_writer_first():
            check_run_directory(directory, record.settings)
            if (stored_record := read_record(directory)).finished:
                logger.info("%s has finished training already.", directory)
                run.record = stored_record
                engine.terminate()
                return
            start_fork_server(engine.data_loader)
            engine.fire_event(RunEvents.PREPARING)
        case_counts = len(training_cases), len(self.evaluator.cases)
        logger.info("Training on %d cases and validating on %d, into %s", *case_counts, directory)
        engine.fire_event(RunEvents.PREPARED)
        if engine.state.epoch == engine.state.max_epochs:
            engine.terminate()

    def _create_record(self, training_cases: Sequence[Any]) -> RunRecord:
        if not training_cases:
            raise InputError("There is no case to train on. Name a data set with --dataset_dir DIR.")
        if self.is_served_model_retraining and not self.evaluator.cases:
            raise InputError("No case is held out to check the new model on. Submit more labels, or raise val_split.")
        if self.parent is not None:
            check_parent_model(self.parent, self.config)
        record = create_record(self.config, training_cases, self.evaluator.cases, self.parent)
        if self.continues_own_config and (parent_digest := read_record(self.source).settings.get("from")):
            record.settings["from"] = parent_digest
        return record

    def _finish(self, engine: Any) -> None:
        run: RunState = engine.state.run
        if run.record.finished or engine.state.epoch < engine.state.max_epochs:
            return
        idist.barrier()
        load_weights(unwrap(engine.network), run.directory / WEIGHTS)
        engine.fire_event(RunEvents.FINALIZING)
        engine.fire_event(RunEvents.FINALIZED)
        if is_writer():
            run.record.finished = True
            run.record.write(run.directory)
            self.lock.release()
            shutil.rmtree(run.scratch_directory)
            logger.info("Finished. Segment with: crfi segment SCANS -o OUT --model %s", run.directory)
