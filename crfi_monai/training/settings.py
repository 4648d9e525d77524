"""What identifies a run: its config without the options of one invocation, its data and its parent."""

import copy
import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ignite.distributed as idist

from crfi_monai.bundles.config import compute_digest, read_config
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.bundles.record import RunRecord, read_record
from crfi_monai.data.cases import Case, load_case

logger = logging.getLogger(__name__)

# Entries that name the user's files or label values. A run's config stores none of them.
_PRIVATE_KEYS = ("dataset_dir", "output_dir", "labels")
# Entries that depend on the invocation or the machine. A run's config stores their defaults.
_INVOCATION_KEYS = (
    *("bundle_root", "from", "device", "num_workers", "augment_on_device", "export_onnx"),
    # Set by multi_gpu_train.json.
    *("network", "sampler", "initialize", "finalize"),
    # Set by --tracking.
    *("tracking_uri", "experiment_name", "run_name", "save_execute_config", "is_not_rank0"),
)
# Handlers that MONAI Label and --tracking insert.
_INSERTED_HANDLERS = ("CheckpointLoader", "MLFlowHandler")


def build_reusable_config(config: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """Return a running training config without the paths, the machine and the tracking of this invocation.

    Args:
        config: the running config, with its overlays and options.
        source: the running bundle, whose `train.json` gives the defaults of the invocation's entries.
    """
    defaults = read_config(source, "train.json")
    reusable = {
        key: defaults[key] if key in _INVOCATION_KEYS else value
        for key, value in config.items()
        if key != "_meta_" and (key in defaults or key not in _INVOCATION_KEYS)
    }
    reusable = copy.deepcopy(reusable) | dict.fromkeys(_PRIVATE_KEYS)
    train, validate = reusable["train"], reusable["validate"]
    for section in ("train", "validate"):
        reusable[section]["dataset"]["data"] = defaults[section]["dataset"]["data"]
    _remove_inserted_handlers(train, "handlers")
    _remove_inserted_handlers(validate, "handlers")
    _remove_inserted_handlers(validate["evaluator"], "val_handlers")
    # MONAI Label overrides max_epochs, which would leave the stored config's --epochs without effect.
    if isinstance(train["trainer"]["max_epochs"], int):
        reusable["epochs"], train["trainer"]["max_epochs"] = train["trainer"]["max_epochs"], "@epochs"
    return reusable


def create_record(
    config: Mapping[str, Any], training_cases: Sequence[Case], validation_cases: Sequence[Case], parent: Path | None
) -> RunRecord:
    """Return the record of a run before its first epoch. Runs with equal `settings` are the same run.

    Args:
        config: the result of `build_reusable_config`.
        training_cases: the cases to train on.
        validation_cases: the held-out cases.
        parent: the model directory that is fine-tuned, if any.
    """
    training, validation = (
        _list_fingerprints(cases, config["classes"]) for cases in (training_cases, validation_cases)
    )
    settings = {
        key: compute_digest(value) for key, value in config.items() if key not in (*_PRIVATE_KEYS, *_INVOCATION_KEYS)
    }
    settings |= {"data": compute_digest([training, validation]), "processes": str(idist.get_world_size())}
    trained_on, validated_on = ({scan for scan, _ in fingerprints} for fingerprints in (training, validation))
    if parent is not None:
        settings["from"] = hashlib.sha256((parent / WEIGHTS).read_bytes()).hexdigest()[:16]
        trained_on.update(read_record(parent).trained_on)
    if overlap := trained_on & validated_on:
        logger.warning(
            "The model has been trained on %d of the validation cases, so their metrics are optimistically biased.",
            len(overlap),
        )
    return RunRecord(settings=settings, trained_on=sorted(trained_on), validated_on=sorted(validated_on))


def _remove_inserted_handlers(section: dict[str, Any], key: str) -> None:
    if isinstance(handlers := section.get(key), list) and handlers:
        section[key] = [
            item for item in handlers if isinstance(item, str) or item["_target_"] not in _INSERTED_HANDLERS
        ]
        if not section[key]:
            del section[key]


def _list_fingerprints(cases: Sequence[Case], classes: Sequence[str]) -> list[tuple[str, str]]:
    """Return the fingerprints of each scan and its labels. MONAI Label's cases lack them, and are read."""
    fingerprints = []
    for case in cases:
        if "label_fingerprint" in case:
            fingerprints.append((case["fingerprint"], case["label_fingerprint"]))
        else:
            scan, labels = load_case(case, classes)
            fingerprints.append((scan.fingerprint, labels.fingerprint))
    return fingerprints
