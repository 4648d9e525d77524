"""`run.json`: the format version of a model directory, and what its model was trained on."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from crfi_monai.errors import InputError
from crfi_monai.io.atomic import write_json

# Version 2 adds `volume_quantiles`. A version 1 record is read as having none.
FORMAT_VERSION = 2
RECORD = "run.json"


@dataclass
class RunRecord:
    """Scans appear as fingerprints, so that a shared model carries no names."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, str] = field(default_factory=dict)
    trained_on: list[str] = field(default_factory=list)
    validated_on: list[str] = field(default_factory=list)
    epoch: int = 0
    epochs: int = 0
    best_epoch: int | None = None
    validation: dict[str, float] = field(default_factory=dict)
    volume_quantiles: dict[str, float] = field(default_factory=dict)
    training_seconds: float = 0.0
    finished: bool = False

    def write(self, root: Path) -> None:
        write_json(root / RECORD, asdict(self) | {"format_version": FORMAT_VERSION})


def read_record(root: Path) -> RunRecord:
    """Return the directory's record, or a default one for a bundle that has none."""
    if not (root / RECORD).is_file():
        return RunRecord()
    try:
        content: dict[str, Any] = json.loads((root / RECORD).read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return RunRecord(**content)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{root / RECORD}: is damaged. Copy the model directory again.") from error
    raise InputError(f"{root}: has format {content['format_version']}, from a newer release. Upgrade crfi-monai.")
