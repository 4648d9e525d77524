"""Reporting a training's progress on the terminal and to TensorBoard."""

import logging
from typing import Any

from ignite.engine import Engine, Events
from ignite.handlers import Timer
from ignite.metrics import Average
from monai.handlers import TensorBoardStatsHandler
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from crfi_monai.results.visualization import render_comparison_strip
from crfi_monai.training.state import RunEvents

logger = logging.getLogger(__name__)


class EpochStatistics:
    """Sets the trainer's `state.metrics` after each epoch, from which every monitor and MLflow read.

    They are `loss` (the mean over all processes), `learning_rate`, `loading_share` (the fraction of the time spent
    waiting for batches) and, after a validation, its metrics.
    """

    def attach(self, engine: Engine) -> None:
        self.loading_timer = Timer().attach(
            engine, start=Events.EPOCH_STARTED, resume=Events.GET_BATCH_STARTED, pause=Events.GET_BATCH_COMPLETED
        )
        self.epoch_timer = Timer().attach(
            engine, start=Events.EPOCH_STARTED, resume=Events.GET_BATCH_STARTED, pause=Events.ITERATION_COMPLETED
        )
        engine.add_event_handler(Events.EPOCH_STARTED, lambda: engine.state.metrics.clear())
        Average(_get_loss).attach(engine, "loss")
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        engine.state.metrics["learning_rate"] = engine.optimizer.param_groups[0]["lr"]
        engine.state.metrics["loading_share"] = self.loading_timer.value() / self.epoch_timer.value()
        validation = engine.state.run.evaluator.state
        if validation.epoch == engine.state.epoch:
            engine.state.metrics.update(validation.metrics)


class Progress:
    """Shows one progress bar for the whole run on a terminal, and logs a line for each epoch.

    MONAI's `StatsHandler` would log a traceback for every `InputError`, and Ignite's bar restarts each epoch.
    """

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.PREPARED, self._open_progress_bar)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._log_epoch)

    def _open_progress_bar(self, engine: Any) -> None:
        state = engine.state
        total = state.max_epochs * state.epoch_length
        bar = tqdm(desc="Training", total=total, initial=state.iteration, unit="step", disable=None, leave=False)
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
        engine.add_event_handler(RunEvents.FINALIZING, lambda: bar.close())

    def _log_epoch(self, engine: Any) -> None:
        metrics = engine.state.metrics
        names = [
            name
            for name in metrics
            if name not in ("learning_rate", "loading_share") and ("/" not in name or name.endswith("/dice"))
        ]
        summary = ", ".join(f"{name} {metrics[name]:.3f}" for name in names)
        with tqdm.external_write_mode():
            logger.info("Epoch: %d/%d, %s", engine.state.epoch, engine.state.max_epochs, summary)


class TensorBoard:
    """Writes each epoch's metrics, and one validation case's reference and prediction, to the run's `logs/`."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.PREPARED, self._open_writer)

    def _open_writer(self, engine: Any) -> None:
        self.writer = SummaryWriter(str(engine.state.run.directory / "logs"), purge_step=engine.state.epoch + 1)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._write_image)
        TensorBoardStatsHandler(self.writer, iteration_log=False).attach(engine)
        engine.add_event_handler(Events.COMPLETED, self.writer.close)

    def _write_image(self, engine: Any) -> None:
        validation = engine.state.run.evaluator.state
        if validation.epoch == engine.state.epoch:
            case = validation.output
            image = render_comparison_strip(case["image"], [case["label"], case["pred"]])
            self.writer.add_image("reference_above_prediction", image, engine.state.epoch, dataformats="HWC")


def _get_loss(output: Any) -> float:
    """Return the batch's loss from a trainer's output, which is a list if the trainer decollates it."""
    return float(output[0]["loss"] if isinstance(output, list) else output["loss"].detach())
