"""The events and the state that `Run` adds to a trainer, for its own handlers and for any other."""

from dataclasses import dataclass
from pathlib import Path

from ignite.engine import EventEnum

from crfi_monai.bundles.record import RunRecord
from crfi_monai.training.validation import CaseEvaluator


class RunEvents(EventEnum):
    """Fired in this order in every process, and not at all for a run that has finished before.

    A handler of these events comes after `Run` in `train#handlers`, and reads the `RunState` in `engine.state.run`.
    """

    PREPARING = "run_preparing"
    """The directory and the settings are valid. The writer process handles this event before the others do."""
    PREPARED = "run_prepared"
    """The network, the cache and the first epoch are set."""
    FINALIZING = "run_finalizing"
    """The last epoch is complete, and the network holds the best weights. Changes to the writer's record are saved."""
    FINALIZED = "run_finalized"
    """The run's files and its record are complete, except for the record's `finished`."""


@dataclass
class RunState:
    """The run's directory, the content of its `run.json`, and its validation."""

    directory: Path
    record: RunRecord
    evaluator: CaseEvaluator

    @property
    def scratch_directory(self) -> Path:
        """Holds what only resuming needs, and is deleted when the run finishes."""
        return self.directory / ".resume"

    @property
    def checkpoint_path(self) -> Path:
        return self.scratch_directory / "checkpoint.pt"
