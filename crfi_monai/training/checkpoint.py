"""Saving the best weights and the training state after each epoch, and resuming from that state."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ignite.engine import Engine, Events

from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.bundles.record import RunRecord
from crfi_monai.bundles.weights import read_tensors, write_tensors
from crfi_monai.errors import InputError
from crfi_monai.training.distributed import is_writer, unwrap
from crfi_monai.training.state import RunEvents, RunState

logger = logging.getLogger(__name__)


class BestWeightsSaver:
    """Writes `models/model.pt` when the key metric is the best so far, or each epoch until there is a metric.

    It also validates the last epoch, whatever the validation interval.
    """

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        run: RunState = engine.state.run
        epoch, network = engine.state.epoch, unwrap(engine.network)
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise InputError(f"Training diverged in epoch {epoch}. Start again with a lower --learning_rate.")
        if epoch == engine.state.max_epochs and run.evaluator.state.epoch != epoch:
            run.evaluator.run(epoch)
        if is_writer() and _is_best_epoch(run, epoch):
            run.record.best_epoch, run.record.validation = epoch, dict(run.evaluator.state.metrics)
            write_tensors(
                {name: tensor.cpu() for name, tensor in network.state_dict().items()}, run.directory / WEIGHTS
            )


class ResumeCheckpoint:
    """Saves the training state and the record after each epoch, and restores them when the run starts again.

    Args:
        components: what to save besides the network and the optimizer, each with `state_dict` and `load_state_dict`.
    """

    def __init__(self, components: Mapping[str, Any]) -> None:
        self.components = components
        self.last_save_time = 0.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.PREPARING, self.restore)
        if is_writer():
            engine.add_event_handler(RunEvents.PREPARED, self._reset_clock)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)

    def restore(self, engine: Any) -> None:
        run: RunState = engine.state.run
        if not run.checkpoint_path.exists():
            return
        checkpoint = read_tensors(run.checkpoint_path)
        for name, component in self._list_components(engine).items():
            component.load_state_dict(checkpoint[name])
        run.record = RunRecord(**checkpoint["record"])
        engine.state.epoch, engine.state.iteration = run.record.epoch, run.record.epoch * engine.state.epoch_length
        logger.info("Resuming after epoch %d.", run.record.epoch)

    def save(self, engine: Any) -> None:
        run: RunState = engine.state.run
        run.record.epoch, run.record.epochs = engine.state.epoch, engine.state.max_epochs
        run.record.training_seconds = round(run.record.training_seconds + time.monotonic() - self.last_save_time, 1)
        self._reset_clock()
        checkpoint = {name: component.state_dict() for name, component in self._list_components(engine).items()}
        write_tensors(checkpoint | {"record": asdict(run.record)}, run.checkpoint_path)
        run.record.write(run.directory)

    def _list_components(self, engine: Any) -> dict[str, Any]:
        return {"network": unwrap(engine.network), "optimizer": engine.optimizer, **self.components}

    def _reset_clock(self) -> None:
        self.last_save_time = time.monotonic()


def _is_best_epoch(run: RunState, epoch: int) -> bool:
    validation = run.evaluator.state
    if not run.evaluator.cases or validation.epoch != epoch:
        return not run.record.validation
    key = validation.key_metric_name
    return bool(validation.metrics[key] >= run.record.validation.get(key, 0.0))
