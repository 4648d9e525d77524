"""Running a config under `monai.bundle`, with the checks that MONAI leaves out."""

import difflib
import json
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from crfi_monai.allocator import retain_freed_memory
from crfi_monai.bundles.locate import get_running_parser
from crfi_monai.errors import InputError, unwrap_input_errors

# Valid without a reference: entry points, a model's four parts, and keys that MONAI or MONAI Label add or bypass.
_TOP_LEVEL_KEYS = {
    *("_meta_", "imports", "initialize", "run", "finalize", "training", "inference", "evaluation"),
    *("train", "validate", "evaluator", "network_def", "preprocessing", "inferer", "postprocessing"),
    *("epochs", "split", "bundle_root", "device", "use_click", "displayable_configs"),
    *("confidence_thresholds", "scans_at_once", "paper"),
    *("tracking_uri", "experiment_name", "run_name", "save_execute_config", "is_not_rank0", "trainer", "validator"),
}
# Processes that exist only to run a config. They print an `InputError` as one line instead of a traceback.
_COMMANDS = ("monai.bundle.__main__", "monailabel.interfaces.utils.app")
_NAME_PATTERN = re.compile(r"(?!background$|t2$)[a-z][a-z0-9_]*")
_MAX_NAME_COUNT = 9
_PATH_OPTIONS = ("dataset_dir", "output_dir", "from", "bundle_root")
_POSITIVE_OPTIONS = {
    **dict.fromkeys(("epochs", "batch_size", "val_interval", "window", "slab_slices", "scans_at_once"), int),
    **dict.fromkeys(("learning_rate", "spacing"), float),
}


def run_engine(engine: str) -> None:
    """Check the options, then build the config item named `engine` and run it."""
    parser = get_running_parser()
    retain_freed_memory()
    # MLflow, which `--tracking mlflow` attaches, would report its use over the network.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    is_command = getattr(sys.modules["__main__"].__spec__, "name", None) in _COMMANDS
    try:
        with unwrap_input_errors():
            check_options(parser.get())
            parser.get_parsed_content(engine).run()
    except InputError as error:
        if is_command:
            raise SystemExit(f"error: {error}") from None
        raise
    except KeyboardInterrupt:
        if is_command:
            raise SystemExit(130) from None
        raise


def check_options(config: Mapping[str, Any]) -> None:
    """Refuse an option that no entry refers to, an invalid number, and a path that was parsed as another type."""
    referenced = set(re.findall(r"[@%](\w+)", json.dumps(config, default=str)))
    for key in config.keys() - referenced - _TOP_LEVEL_KEYS:
        if isinstance(config[key], str) and config[key].startswith(("$import ", "$from ")):
            continue
        similar = difflib.get_close_matches(key, referenced & config.keys(), n=1)
        hint = f"Did you mean --{similar[0]}?" if similar else "The options are the first keys of the config file."
        raise InputError(f"--{key} is not an option of this config. {hint}")
    for key, kind in _POSITIVE_OPTIONS.items():
        value = config.get(key, 1)
        if not str(value).startswith(("$", "@")) and not (type(value) in (int, kind) and value > 0):
            raise InputError(f"--{key} must be a {'whole ' * (kind is int)}number above 0, got {value!r}.")
    check_names(config)
    for key in _PATH_OPTIONS:
        if isinstance(config.get(key), int | float | tuple):
            raise InputError(f"--{key} was read as {config[key]!r}, not as a path. Start the path with ./")


def check_names(config: Mapping[str, Any]) -> None:
    """Require identifiers as `classes` and `contrasts`, since they become config keys and parts of file names."""
    for key, min_count, example in (("classes", 1, ["pz", "tz", "urethra"]), ("contrasts", 0, ["adc"])):
        names = config.get(key, example)
        if not (
            isinstance(names, list | tuple)
            and all(isinstance(name, str) and _NAME_PATTERN.fullmatch(name) for name in names)
            and min_count <= len(set(names)) == len(names) <= _MAX_NAME_COUNT
        ):
            raise InputError(
                f"--{key} must list up to {_MAX_NAME_COUNT} different lower-case names, without background or t2, "
                f"as in {example}; got {names!r}."
            )
