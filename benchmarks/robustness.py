"""How far Dice falls under TorchIO's degradations, which share no code with our augmentation.

python -m benchmarks.robustness DATA [--runs FOLD...] [--picture degradations.jpg]

With runs, each segments the cases that it held out. Without, the shipped model segments the seven unseen cases.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchio
from PIL import Image, ImageDraw

from benchmarks.cases import build_scoring_parser, iterate_scored_cases
from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.labels import PZ, REGIONS, TZ
from crfi_monai.metrics import compute_dice, get_region_mask
from crfi_monai.results.visualization import render_comparison_strip


def build_slice_thickening(scan: Volume) -> torchio.Transform:
    width, height, thickness = scan.lps.spacing.tolist()
    blur = torchio.Blur((0, 0, max(0.0, 25 - thickness**2) ** 0.5 / 2.355))
    return torchio.Compose([blur, torchio.Resample((width, height, 5.0))])


def resample_to_thick_slices(mask: Volume) -> Volume:
    """Return `mask` on a grid of 5 mm slices, which isolates the Dice that the coarser grid alone costs."""
    zones = torch.from_numpy(np.stack([mask.lps.array == value for value in (PZ, TZ)])).float()
    thick = build_slice_thickening(mask)(torchio.ScalarImage(tensor=zones, affine=mask.lps.affine))
    pz, tz = thick.numpy()
    return Volume((np.where(pz > tz, PZ, TZ) * (pz + tz > 0.5)).astype(np.uint8), thick.affine)


def iterate_degraded_scans(scan: Volume) -> Iterator[tuple[str, Volume]]:
    """Yield the scan under each degradation, at a strength that leaves its zones visible."""
    array, (width, height, _) = scan.lps.array.astype(np.float32), scan.lps.spacing.tolist()
    image = torchio.ScalarImage(tensor=torch.from_numpy(array / np.percentile(array, 99))[None], affine=scan.lps.affine)
    degradations = {
        "none": torchio.Compose([]),
        "bias field": torchio.RandomBiasField(0.5),
        "noise": torchio.RandomNoise(std=(0.08, 0.08)),
        "motion": torchio.RandomMotion(degrees=(-1, 1), translation=(-2, 2)),
        "ghosting": torchio.RandomGhosting(num_ghosts=(4, 4), axes=(0, 1), intensity=(0.5, 0.5)),
        "blur": torchio.Blur((1.0, 1.0, 0.0)),
        "1 mm slices": torchio.Resample((width, height, 1.0)),
        "5 mm slices": build_slice_thickening(scan),
        "gamma 0.6": torchio.Gamma(0.6),
        "gamma 1.6": torchio.Gamma(1.6),
    }
    torch.manual_seed(int(scan.fingerprint[:8], 16))
    for name, degrade in degradations.items():
        result = degrade(image)
        yield name, Volume(result.numpy()[0], result.affine)


def main() -> None:
    parser = build_scoring_parser(__doc__)
    parser.add_argument("--picture", type=Path, help="the last case under each degradation, with its result")
    options = parser.parse_args()
    scores: dict[str, list[list[float]]] = {}
    panels = {}
    for model, scan, labels in iterate_scored_cases(options.data, options.runs):
        for name, variant in iterate_degraded_scans(scan):
            panels[name] = variant, variant.with_array(model.predict(variant)["pred"][0])
        masks = {name: mask for name, (_, mask) in panels.items()}
        for name, mask in (
            masks | {"the clean result, in 5 mm slices": resample_to_thick_slices(masks["none"])}
        ).items():
            prediction = align_labels(mask, labels).array if mask.array.any() else np.zeros_like(labels.array)
            scores.setdefault(name, []).append(
                [
                    compute_dice(get_region_mask(prediction, region), get_region_mask(labels.array, region))
                    for region in REGIONS
                ]
            )
    print(f"{len(scores['none'])} cases\n\n| Degradation | PZ | TZ | Gland | Gland's change | In the worst case |")
    for name, rows in scores.items():
        change = np.subtract(rows, scores["none"])[:, 2]
        means = " | ".join(f"{mean:.3f}" for mean in np.mean(rows, 0))
        print(f"| {name} | {means} | {change.mean():+.3f} | {change.min():+.3f} |")
    if options.picture:
        tiles = [_render_titled_tile(name, *panel) for name, panel in panels.items()]
        Image.fromarray(np.vstack([np.hstack(tiles[:5]), np.hstack(tiles[5:])])).save(options.picture)


def _render_titled_tile(title: str, scan: Volume, mask: Volume) -> np.ndarray:
    tile = Image.fromarray(np.hsplit(render_comparison_strip(scan, [mask]), 4)[1])
    ImageDraw.Draw(tile).text((6, 4), title, "white", font_size=18, stroke_width=2, stroke_fill="black")
    return np.asarray(tile)


if __name__ == "__main__":
    main()
