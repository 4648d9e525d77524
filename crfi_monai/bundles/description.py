"""What a model directory says about its model, whichever backend runs it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.record import read_record
from crfi_monai.labels import ZONES


def describe_model(root: Path, config: Mapping[str, Any], weights_checksum: str, identity: str) -> dict[str, Any]:
    """Return the keyword arguments of `SegmentationModel`.

    Args:
        root: the model directory.
        config: its `inference.json`, with any overrides.
        weights_checksum: the SHA-256 of its `models/model.pt`.
        identity: the digest of the weights and of the config entries that decide the result.
    """
    metadata = read_config(root, "metadata.json") if (root / "configs" / "metadata.json").is_file() else {}
    settings = {key: config[key] for key in ("spacing", "window", "mirror", "contrasts") if key in config}
    if isinstance(network := config.get("network_def"), dict):
        settings["network"] = str(network.get("_target_")).rpartition(".")[2]
    record = read_record(root)
    return {
        "identity": identity,
        "weights_checksum": weights_checksum,
        "trained_on": frozenset(record.trained_on),
        "volume_quantiles": record.volume_quantiles,
        "thresholds": Thresholds(**config.get("confidence_thresholds", {})),
        "scans_at_once": config.get("scans_at_once", 1),
        "classes": tuple(config.get("classes", ZONES)),
        "contrasts": tuple(config.get("contrasts", ())),
        "settings": settings,
        "data_source": metadata.get("data_source", ""),
        "references": tuple(metadata.get("references", ())),
    }
