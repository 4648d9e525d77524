"""`monai.bundle run training` as a function, which also finds the bundle inside an installed wheel."""

import importlib.util
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from crfi_monai.bundles import find_bundle, pick_device
from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.record import read_record
from crfi_monai.bundles.workflow import check_names
from crfi_monai.errors import InputError, unwrap_input_errors

# Parts of `paper` are excluded, because they must be replaced before the macros copy them.
_NESTED_KEY = re.compile(r"(?!paper\b)\w+(#|::)")


def train_bundle(
    dataset: Path | Sequence[Path],
    output: Path,
    *,
    preset: str | None = None,
    overlays: Sequence[str] = (),
    parent: str | None = None,
    settings: Mapping[str, Any] | None = None,
    tracking: str | None = None,
) -> None:
    """Train a model, or resume its training.

    Args:
        dataset: the directory of one data set, or several.
        output: the run's directory.
        preset: the NAME of a `configs/preset_NAME.json`.
        overlays: further configs to apply in order, each a file or the NAME of a `configs/network_NAME.json`.
        parent: the run to fine-tune, or `shipped`. Its configs are used, which keeps its network and spacing.
        settings: values that replace entries of the config, such as `{"augmentation#scale": 0.1}`.
        tracking: `mlflow`, or a file of MONAI's tracking settings.
    """
    parent_root = find_bundle(parent)
    root = output if _is_run_of_other_version(output, parent_root) else parent_root
    configs = [root / "configs" / "train.json"]
    if not configs[0].is_file():
        raise InputError(f"{root}: has no configs/train.json. An atlas cannot be fine-tuned; build it again.")
    if preset is not None:
        presets = _list_overlays(root, "preset")
        if preset not in presets:
            raise InputError(f"--preset {preset} does not exist. The presets are {', '.join(presets)}.")
        configs.append(presets[preset])
    configs += [_find_overlay(root, overlay) for overlay in overlays]
    # The paths are absolute, because MONAI reads a leading $, @ or % as code.
    dataset_directories = [str(path.absolute()) for path in ([dataset] if isinstance(dataset, Path) else dataset)]
    overrides = {
        **(settings or {}),
        "dataset_dir": dataset_directories[0] if len(dataset_directories) == 1 else dataset_directories,
        "output_dir": str(output.absolute()),
        "from": None if parent is None else str(parent_root),
    }
    if tracking is not None:
        if "tracking_uri" not in read_config(root, "train.json"):
            raise InputError(f"{configs[0]}: has no tracking_uri, as in version 0.1.0. Leave out --tracking.")
        if tracking == "mlflow" and importlib.util.find_spec("mlflow") is None:
            raise InputError("--tracking mlflow needs MLflow. Run: pip install mlflow")
        overrides["tracking"] = tracking
    check_names(overrides)
    pick_device(overrides.get("device"))
    run_configs(configs, overrides)


def run_configs(configs: Sequence[Path], overrides: Mapping[str, Any]) -> None:
    """Do what `monai.bundle.run` does, but leave this process's logging unchanged.

    Args:
        configs: the config files, of which later ones replace entries of earlier ones.
        overrides: values that replace entries, and options of `ConfigWorkflow` such as `tracking`.
    """
    # MONAI would report the skipped logging file on standard output.
    logging.getLogger(ConfigWorkflow.__module__).setLevel(logging.ERROR)
    nested = {key: value for key, value in overrides.items() if _NESTED_KEY.match(key)}
    top_level = {key: value for key, value in overrides.items() if key not in nested}
    with unwrap_input_errors():
        workflow = ConfigWorkflow([str(path) for path in configs], logging_file=False, **top_level)
        # A preset's entries are macros, which must be expanded before a part of one can be replaced.
        workflow.parser.resolve_macro_and_relative_ids()
        for key, value in nested.items():
            try:
                workflow.parser[key] = value
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{key} is not an entry of {configs[0]}.") from error
        workflow.initialize()
        workflow.run()
        workflow.finalize()


def _is_run_of_other_version(output: Path, root: Path) -> bool:
    """Return whether `output` holds a run that another version of the bundle `root` began, with other defaults."""
    if read_record(output).epoch == 0:
        return False
    stored_version, version = (read_config(path, "metadata.json").get("version") for path in (output, root))
    return bool(stored_version != version)


def _list_overlays(root: Path, kind: str) -> dict[str, Path]:
    return {path.stem.removeprefix(f"{kind}_"): path for path in sorted((root / "configs").glob(f"{kind}_*.json"))}


def _find_overlay(root: Path, overlay: str) -> Path:
    networks = _list_overlays(root, "network")
    if overlay in networks:
        return networks[overlay]
    if Path(overlay).suffix not in (".json", ".yaml", ".yml") or not Path(overlay).is_file():
        raise InputError(f"--overlay {overlay} is neither a JSON or YAML file nor one of: {', '.join(networks)}.")
    return Path(overlay)
