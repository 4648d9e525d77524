"""Reading a model directory's configs, and the digests that identify a model. Nothing here imports torch."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crfi_monai.errors import InputError

MODEL_KEYS = (
    *("classes", "contrasts", "spacing", "window", "mirror"),
    *("network_def", "preprocessing", "inferer", "postprocessing"),
)
"""The config entries that decide a model's result. A run's inference config takes them from its training config."""


def read_config(root: Path, name: str) -> dict[str, Any]:
    path = root / "configs" / name
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Copy the model directory again.") from error


def get_model_entries(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that decide a model's result, and any others that those refer to."""
    keys = [key for key in MODEL_KEYS if key in config]
    for key in keys:
        keys += sorted(set(re.findall(r"@(\w+)", str(config[key]))) - {*keys, "bundle_root", "device"})
    return {key: config[key] for key in keys}


def compute_digest(content: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of `content` as JSON."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
