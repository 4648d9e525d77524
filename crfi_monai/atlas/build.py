"""`crfi atlas build`: a bundle from labelled scans, with no supervised training."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from crfi_monai.atlas.isa import LARGE_PATCH, StackedISA
from crfi_monai.atlas.matching import Atlas
from crfi_monai.atlas.segmenter import SELECTED_COUNT, AtlasSegmenter
from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.locate import WEIGHTS, get_shipped_bundle
from crfi_monai.bundles.record import RunRecord
from crfi_monai.bundles.weights import write_tensors
from crfi_monai.data import Split
from crfi_monai.data.cases import load_zonal_case
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.atomic import PARTIAL_PREFIX, write_json, write_text
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import PZ, TZ
from crfi_monai.segmentation.working_grid import WorkingGrid

SPACING = (1.0, 1.0, 3.0)
# Votes have lower confidence than a network's probabilities: 0.59 to 0.79 in leave-one-out validation.
_CONFIDENCE_THRESHOLDS = {"no_prostate": 0.5, "low": 0.68}
_MARGIN_MM = 26
_PATCH_COUNT = 40_000
_COPIED_FILES = ("LICENSE", "configs/logging.conf", "models/clicks.safetensors")

_MODEL_CARD = """# A prostate atlas built with crfi-monai

**`models/model.pt` holds patient images**: the prostate and its surroundings from each of {count} scans.
Share it only as you would share those scans.

It segments by stacked ISA features and sparse label propagation (Liao et al. 2013). Labels: 1 = peripheral zone,
2 = transition zone (the whole central gland). For research; not a medical device.
"""


def build_atlas(dataset: Path, output_directory: Path, *, labels: str | None = None) -> int:
    """Write an atlas bundle atomically and return its number of cases. Duplicate scans count once.

    Args:
        dataset: a data set directory in which every case has both zones.
        output_directory: a new or empty directory.
        labels: the mapping of label values, in the syntax of `--labels`.
    """
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory}: exists already. Name a new or empty directory.")
    cases = {case["fingerprint"]: case for case in Split(str(dataset), "all", folds=2, seed=0, labels=labels).cases}
    atlases = [
        create_atlas(*load_zonal_case(case)) for case in tqdm(cases.values(), "Cropping", disable=None, leave=False)
    ]
    shapes = [list(atlas.gland.shape) for atlas in atlases]
    network = AtlasSegmenter(shapes, SPACING)
    network.cases = torch.cat([atlas.maps.flatten() for atlas in atlases]).half()
    network.isa = learn_features(atlases)

    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=output_directory.parent) as temporary_directory:
        directory = Path(temporary_directory, "atlas")
        write_tensors(network.state_dict(), directory / WEIGHTS)
        _write_configs(directory, shapes, output_directory.name)
        RunRecord(trained_on=sorted(cases), finished=True).write(directory)
        if output_directory.exists():
            output_directory.rmdir()
        directory.rename(output_directory)
    return len(atlases)


def create_atlas(scan: Volume, labels: Volume, spacing: Sequence[float] = SPACING) -> Atlas:
    """Resample a labelled scan and crop it to `_MARGIN_MM` around the gland.

    Args:
        scan: the T2 volume.
        labels: the PZ and TZ mask on the grid of `scan`.
        spacing: the voxel size of the atlas, in mm.
    """
    grid = WorkingGrid(scan, spacing[0], thickness=spacing[2])
    zones = [grid.resample(labels.array == value) for value in (PZ, TZ)]
    maps = torch.from_numpy(np.stack([*grid.resample_scan(), *zones])).contiguous()
    box = compute_bounding_box(maps[1:].sum(0).numpy() > 0.5, tuple(round(_MARGIN_MM / step) for step in spacing))
    if box is None:
        raise InputError(f"{labels.source}: its gland is smaller than a voxel of the atlas. Correct it or remove it.")
    return Atlas(maps[(slice(None), *box)].half().float(), np.array(spacing))


def learn_features(atlases: Sequence[Atlas]) -> StackedISA:
    """Fit the feature extractor to random patches of `atlases`, with a fixed seed."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        patches = [_sample_patches(atlas.maps[0], -(-_PATCH_COUNT // len(atlases))) for atlas in atlases]
        return StackedISA().fit(torch.cat(patches))


def _sample_patches(image: Tensor, count: int) -> Tensor:
    for axis, size in enumerate(LARGE_PATCH):
        image = image.unfold(axis, size, 1)
    return image[tuple(torch.randint(size, (count,)) for size in image.shape[:3])]


def _write_configs(directory: Path, shapes: Sequence[Sequence[int]], name: str) -> None:
    """Write the shipped inference config and metadata, with `AtlasSegmenter` as `network_def`."""
    shipped = get_shipped_bundle()
    inferer_keys = ("window", "mirror", "context", "divisor")
    config = {key: value for key, value in read_config(shipped, "inference.json").items() if key not in inferer_keys}
    config["preprocessing"]["transforms"][1]["thickness"] = "@thickness"
    config |= {
        "spacing": SPACING[0],
        "thickness": SPACING[2],
        "scans_at_once": 1,
        "confidence_thresholds": _CONFIDENCE_THRESHOLDS,
        "network_def": {
            "_target_": "crfi_monai.atlas.AtlasSegmenter",
            "spacing": ["@spacing", "@spacing", "@thickness"],
            "selected": SELECTED_COUNT,
            "shapes": list(shapes),
        },
        "inferer": {"_target_": "SimpleInferer"},
    }
    write_json(directory / "configs" / "inference.json", config)
    metadata: dict[str, Any] = read_config(shipped, "metadata.json") | {
        "name": name,
        "data_source": "The scans of whoever built this atlas. It holds parts of them",
        "references": [
            "Liao S, Gao Y, Oto A, Shen D. Representation learning: a unified deep learning "
            "framework for automatic prostate MR segmentation. 2013."
        ],
    }
    metadata["network_data_format"]["inputs"]["image"]["spacing_mm"] = SPACING
    write_json(directory / "configs" / "metadata.json", metadata)
    write_text(directory / "docs" / "README.md", _MODEL_CARD.format(count=len(shapes)))
    for file in _COPIED_FILES:
        shutil.copyfile(shipped / file, directory / file)
