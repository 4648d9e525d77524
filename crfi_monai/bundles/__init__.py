"""Locating, loading, exporting and versioning a model directory.

Importing this package imports neither torch nor MONAI. `load_models` imports them only for the torch backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

from crfi_monai.bundles.loading import load_models
from crfi_monai.bundles.locate import find_bundle, get_shipped_bundle, running_bundle_root

if TYPE_CHECKING:
    from crfi_monai.bundles.model import Model, load_model, pick_device, running_model
    from crfi_monai.bundles.workflow import run_engine

__all__ = [
    "Model",
    "find_bundle",
    "get_shipped_bundle",
    "load_model",
    "load_models",
    "pick_device",
    "run_engine",
    "running_bundle_root",
    "running_model",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'workflow' if name == 'run_engine' else 'model'}"), name)
