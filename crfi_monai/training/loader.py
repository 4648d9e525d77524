"""Preparing the trainer's data loader: its disk cache and its worker processes."""

import multiprocessing
from typing import Any

from ignite.engine import Engine
from torch.utils.data import DataLoader

from crfi_monai.training.state import RunEvents

_PRELOADED_MODULES = ["__main__", "crfi_monai.data.slabs", "crfi_monai.transforms"]


class DatasetCache:
    """Caches the training cases on their working grids, in the run's scratch directory."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.PREPARING, self)

    def __call__(self, engine: Any) -> None:
        engine.data_loader.dataset.cache_in(engine.state.run.scratch_directory / "cache")


def start_fork_server(loader: DataLoader[Any]) -> None:
    """If the workers of `loader` come from a fork server, start it now, with torch and MONAI imported.

    Workers restart each epoch, so that their seeds depend on the epoch alone. Without the preload, each worker would
    repeat those imports each time. The server imports in the background while the cache is written.
    """
    if not loader.num_workers:
        return
    context = loader.multiprocessing_context or multiprocessing.get_context()
    if context.get_start_method() == "forkserver":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(_PRELOADED_MODULES)
        forkserver.ensure_running()
