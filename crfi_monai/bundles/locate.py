"""Finding a bundle's directory. Nothing here depends on the working directory or falls back to another model."""

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING

from crfi_monai.errors import InputError

if TYPE_CHECKING:
    from monai.bundle import ConfigParser, ConfigWorkflow

SHIPPED = "shipped"
WEIGHTS = Path("models", "model.pt")


def get_shipped_bundle() -> Path:
    """Return the bundle inside the installed package or, in a checkout, beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundle" if (package / "bundle").is_dir() else package.parent / "bundle"


def find_bundle(model: str | os.PathLike[str] | None) -> Path:
    """Return the directory that `--model` or `--from` names. None and `shipped` mean the shipped model."""
    if model is None or model == SHIPPED:
        return get_shipped_bundle()
    root = Path(model).expanduser().resolve()
    if not (root / "configs" / "inference.json").is_file():
        raise InputError(
            f"{model}: is not a model directory: it has no configs/inference.json. Name a run's directory."
        )
    return root


def get_running_parser() -> "ConfigParser":
    """Return the `ConfigParser` that is evaluating the caller, within a workflow or on its own.

    A model's identity and a run's stored config consist of the unresolved entries, with overlays and overrides. MONAI
    passes a component only resolved values, so these cannot be arguments.
    """
    from monai.bundle import ConfigParser

    return _find_caller(ConfigParser)


def get_running_workflow() -> "ConfigWorkflow":
    """Return the `monai.bundle` workflow that is evaluating the caller. Only it knows the config file's path."""
    from monai.bundle import ConfigWorkflow

    return _find_caller(ConfigWorkflow)


def running_bundle_root() -> str:
    """Return the bundle that holds the first `--config_file`. It is the default of the `bundle_root` entry."""
    configs = get_running_workflow().config_root_path.resolve()
    if not (configs / "metadata.json").is_file():
        raise InputError(f"{configs}: is not a bundle's configs directory. Name the bundle with --bundle_root.")
    return str(configs.parent)


def _find_caller[Caller](caller_type: type[Caller]) -> Caller:
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), caller_type):
            return caller
        frame = frame.f_back
    raise InputError("Cannot tell which bundle this config belongs to. Set `bundle_root` to its directory.")
