"""The stored form of a model for ONNX Runtime: `models/runtime.onnx` and its manifest, `models/runtime.json`.

The graph holds no large weights. The manifest lists their offsets in `models/model.pt`, which is not compressed.
"""

import hashlib
import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crfi_monai.bundles.description import describe_model
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.segmentation.localization import GlandLocalizer
from crfi_monai.segmentation.onnx_backend import OnnxModel, OnnxNetwork

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
GRAPH = Path("models", "runtime.onnx")
MANIFEST = Path("models", "runtime.json")
CONFIG = Path("configs", "inference.json")


@dataclass(frozen=True)
class WeightLocation:
    """A little-endian float32 tensor within `models/model.pt`.

    Args:
        name: the graph's initializer.
        offset: of its first byte.
        shape: in the graph.
        channels_last: whether axis 1 is stored last.
    """

    name: str
    offset: int
    shape: list[int]
    channels_last: bool

    def read_array(self, weights: bytes) -> np.ndarray:
        values = np.frombuffer(weights, "<f4", math.prod(self.shape), self.offset)
        if self.channels_last:
            values = np.moveaxis(values.reshape(self.shape[0], *self.shape[2:], self.shape[1]), -1, 1)
        return np.ascontiguousarray(values, np.float32).reshape(self.shape)


@dataclass(frozen=True)
class Manifest:
    """What MONAI's parser resolves the config to, and the SHA-256 of each file that this holds for."""

    checksums: dict[str, str]
    identity: str
    spacing: float
    thickness: float | None
    window: int
    mirror: bool
    skip_empty: bool
    context: int
    divisor: int
    weights: list[WeightLocation]
    max_mirrored_slices: int | None = None
    format_version: int = FORMAT_VERSION

    def build_model(self, root: Path, files: dict[Path, bytes]) -> OnnxModel:
        """Create the model of the directory `root` from the content of its `GRAPH`, `WEIGHTS` and `CONFIG`."""
        weights = {location.name: location.read_array(files[WEIGHTS]) for location in self.weights}
        return OnnxModel(
            OnnxNetwork(files[GRAPH], weights, self.context, self.divisor),
            GlandLocalizer(self.window, self.mirror, self.skip_empty, self.max_mirrored_slices),
            self.spacing,
            self.thickness,
            **describe_model(root, json.loads(files[CONFIG]), self.checksums[WEIGHTS.as_posix()], self.identity),
        )


def compute_checksums(files: dict[Path, bytes]) -> dict[str, str]:
    return {path.as_posix(): hashlib.sha256(content).hexdigest() for path, content in files.items()}


def load_runtime_export(root: Path) -> OnnxModel | None:
    """Return the model of `root` on ONNX Runtime, or None unless it has an export of its current weights and config."""
    try:
        content = json.loads((root / MANIFEST).read_bytes())
        manifest = Manifest(**content | {"weights": [WeightLocation(**entry) for entry in content["weights"]]})
        files = {path: (root / path).read_bytes() for path in (GRAPH, WEIGHTS, CONFIG)}
    except (OSError, ValueError, KeyError, TypeError) as error:
        logger.debug("%s has no readable ONNX export: %s", root, error)
        return None
    if manifest.format_version != FORMAT_VERSION or manifest.checksums != compute_checksums(files):
        logger.info("%s has changed since its ONNX export, so torch runs it. See `crfi onnx --update`.", root)
        return None
    return manifest.build_model(root, files)
