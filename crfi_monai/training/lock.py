"""Exclusive access to a run's directory."""

from typing import Any

from filelock import FileLock, Timeout
from ignite.engine import Engine, Events

from crfi_monai.bundles.record import read_record
from crfi_monai.errors import InputError
from crfi_monai.io.atomic import PARTIAL_PREFIX
from crfi_monai.training.distributed import is_writer
from crfi_monai.training.run_directory import check_run_directory
from crfi_monai.training.state import RunEvents, RunState


class RunLock:
    """Locks the run's directory until `release` or an exception, and deletes a killed process's partial files."""

    def __init__(self) -> None:
        self.lock: FileLock | None = None

    def attach(self, engine: Engine) -> None:
        if is_writer():
            engine.add_event_handler(RunEvents.PREPARING, self.acquire)
            engine.add_event_handler(Events.EXCEPTION_RAISED, self._release_and_raise)

    def acquire(self, engine: Any) -> None:
        run: RunState = engine.state.run
        run.scratch_directory.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(run.scratch_directory / "lock")
        try:
            self.lock.acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"{run.directory}: another training is writing to it. Wait, or name a new directory."
            ) from error
        # Another process may have used the directory between the first check and the lock.
        check_run_directory(run.directory, run.record.settings)
        if read_record(run.directory).finished:
            raise InputError(f"{run.directory}: another training has just finished this run.")
        for partial_path in run.directory.rglob(f"{PARTIAL_PREFIX}*"):
            partial_path.unlink()

    def release(self) -> None:
        if self.lock is not None:
            self.lock.release()

    def _release_and_raise(self, error: BaseException) -> None:
        self.release()
        raise error
