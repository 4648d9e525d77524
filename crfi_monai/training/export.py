"""Exporting a finished run's network, so that ONNX Runtime can run it."""

from typing import Any

from ignite.engine import Engine

from crfi_monai.bundles.onnx_export import write_runtime_export
from crfi_monai.training.distributed import is_writer
from crfi_monai.training.state import RunEvents


class OnnxExport:
    """Writes the run's ONNX export if its network can be exported. Attach it after `Run`."""

    def attach(self, engine: Engine) -> None:
        if is_writer():
            engine.add_event_handler(RunEvents.FINALIZING, self)

    def __call__(self, engine: Any) -> None:
        write_runtime_export(engine.state.run.directory)
