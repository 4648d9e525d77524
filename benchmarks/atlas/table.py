"""Liao 2013's Table 1, and Dice against the size of the atlas, leave-one-out.

    python -m benchmarks.atlas.table DATASET WORK [--shard 0/2]

Registrations and scores are cached in WORK, so a run resumes, and several processes can each take one shard.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import normalized_mutual_information
from torch import Tensor

from benchmarks.atlas import features
from crfi_monai.analysis.confidence import compute_expected_dice
from crfi_monai.atlas.build import SPACING, create_atlas, learn_features
from crfi_monai.atlas.isa import StackedISA
from crfi_monai.atlas.matching import Atlas, Match
from crfi_monai.atlas.propagation import Propagation, smooth_votes
from crfi_monai.atlas.registration import WarpedAtlas, register_atlas
from crfi_monai.atlas.segmenter import SELECTED_COUNT, register_best_atlases
from crfi_monai.bundles.config import compute_digest
from crfi_monai.bundles.weights import read_tensors, write_tensors
from crfi_monai.data import Split
from crfi_monai.data.cases import load_zonal_case
from crfi_monai.io import Volume
from crfi_monai.io.atomic import write_json
from crfi_monai.labels import REGIONS
from crfi_monai.metrics import score_region
from crfi_monai.transforms import KeepOneGlandd, ToNativeGridd, WorkingGrid

Fusion = Callable[[Tensor, Tensor], Tensor]
ATLAS_COUNTS = (3, 5, 10)


def fuse_by_majority(image: Tensor, atlases: Tensor) -> Tensor:
    return atlases[:, 1:].mean(0)


def fuse_by_atlas_selection(image: Tensor, atlases: Tensor) -> Tensor:
    """Klein's method: a majority vote of the half of `atlases` with the highest mutual information over the gland."""
    region = atlases[:, 1:].sum(1).amax(0) > 0.5
    similarity = [
        normalized_mutual_information(image[region].numpy(), atlas[0][region].numpy(), bins=32) for atlas in atlases
    ]
    return fuse_by_majority(image, atlases[np.argsort(similarity)[len(atlases) // 2 :]])


def compute_nonlocal_weights(atoms: Tensor, targets: Tensor) -> Tensor:
    """Coupé's method: non-local means, with the nearest patch's distance as the bandwidth."""
    distances = (atoms - targets[:, None]).square().sum(2)
    return (-distances / (distances.amin(1, keepdim=True) + 1e-6)).exp()


def create_fusion_methods(isa: StackedISA) -> dict[str, Fusion]:
    return {
        "Majority voting": fuse_by_majority,
        "Klein": fuse_by_atlas_selection,
        "Coupé": Propagation(features.extract_intensity_patches, compute_nonlocal_weights),
        "Haar": Propagation(features.extract_haar),
        "HOG": Propagation(features.extract_hog),
        "LBP": Propagation(features.extract_lbp),
        "Haar + HOG + LBP": Propagation(features.extract_combined),
        "Single ISA": Propagation(isa.compute_low_level_signatures),
        "Stacked ISA": Propagation(isa),
    }


def create_cached_registration(directory: Path) -> Callable[[np.ndarray, Atlas, Match], WarpedAtlas]:
    def warp(contrast: np.ndarray, atlas: Atlas, match: Match) -> WarpedAtlas:
        path = directory / f"{compute_digest([atlas.centre.tolist(), match.scale, match.centre])}.pt"
        if not path.exists():
            warped = register_atlas(contrast, atlas, match)
            write_tensors({"box": [(span.start, span.stop) for span in warped.box], "maps": warped.maps.half()}, path)
        saved = read_tensors(path)
        return WarpedAtlas(tuple(slice(*span) for span in saved["box"]), saved["maps"].float())

    return warp


def fuse_atlases(
    grid: WorkingGrid, other_atlases: Sequence[Atlas], isa: StackedISA, cache_directory: Path, seed: int
) -> Iterator[tuple[str, Tensor]]:
    image, warp = torch.from_numpy(grid.resample_scan()[0]), create_cached_registration(cache_directory)
    shuffled = [other_atlases[int(index)] for index in np.random.default_rng(seed).permutation(len(other_atlases))]
    plans = [(other_atlases, create_fusion_methods(isa))]
    plans += [(shuffled[:count], {f"Stacked ISA, {count} atlases": Propagation(isa)}) for count in ATLAS_COUNTS]
    for atlases, fusions in plans:
        warped = register_best_atlases(image, atlases, SELECTED_COUNT, warp)
        for name, fuse in fusions.items():
            yield name, fuse(image, warped) if len(warped) else torch.zeros(2, *image.shape)


def compute_scores(zones: Tensor, grid: WorkingGrid, labels: Volume) -> dict[str, dict[str, float]]:
    data = ToNativeGridd()(KeepOneGlandd()({"pred": smooth_votes(zones), "grid": grid}))
    mask = labels.with_array(data["pred"][0])
    scores = {region: score_region(mask, labels, region) for region in REGIONS}
    scores["gland"]["confidence"] = compute_expected_dice(data["probabilities"][1:].numpy())
    return scores


def print_table(cache_directory: Path) -> None:
    cases = [json.loads(path.read_bytes()) for path in sorted(cache_directory.glob("*/scores.json"))]
    print(f"{len(cases)} cases | Gland Dice | Hausdorff, mm | Surface distance, mm | PZ Dice | TZ Dice | No result")
    for name in cases[0]:
        cells = []
        for region, key, digits in (
            ("gland", "dice", 3),
            ("gland", "hausdorff_mm", 1),
            ("gland", "surface_distance_mm", 2),
            ("pz", "dice", 3),
            ("tz", "dice", 3),
        ):
            values = [case[name][region][key] for case in cases]
            cells.append(f"{np.nanmean(values):.{digits}f} ± {np.nanstd(values, ddof=1):.{digits}f}")
        print(name, *cells, sum(case[name]["gland"]["volume_ml"] == 0 for case in cases), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--shard", default="0/1")
    options = parser.parse_args()
    shard_index, shard_count = map(int, options.shard.split("/"))
    torch.set_grad_enabled(False)
    cases = [load_zonal_case(case) for case in Split(options.dataset, "all", folds=2, seed=0).cases]
    atlases = [create_atlas(*case) for case in cases]
    # ISA uses no labels, but each case is still scored with features learnt from the other half of the scans.
    isa_by_half: dict[int, StackedISA] = {}
    for index in range(shard_index, len(cases), shard_count):
        directory, (scan, labels) = options.cache_directory / str(index), cases[index]
        if (directory / "scores.json").exists():
            continue
        if (half := 1 - index % 2) not in isa_by_half:
            isa_by_half[half] = learn_features(atlases[half::2])
        grid = WorkingGrid(scan, SPACING[0], SPACING[2])
        rows = fuse_atlases(grid, atlases[:index] + atlases[index + 1 :], isa_by_half[half], directory, index)
        write_json(directory / "scores.json", {name: compute_scores(zones, grid, labels) for name, zones in rows})
    print_table(options.cache_directory)


if __name__ == "__main__":
    main()
