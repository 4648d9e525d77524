"""Table 1 of Cao 2020: its five networks, trained on the 29 cases and scored on the 5 test cases.

python -m benchmarks.paper_table DATA WORK [--reduced] [--presets NAME...] [--seeds N...] [--jobs N] [--set KEY=JSON]

The full size needs a GPU. Runs are kept in WORK and resume. The last epoch is scored, so the test cases select nothing.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.bundles.config import read_config
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.align import align_labels
from crfi_monai.labels import REGIONS
from crfi_monai.metrics import compute_dice, compute_slice_dice, get_region_mask
from crfi_monai.training.launch import train_bundle

PRESETS = ("unet", "segnet", "segnet_encoder_crfi", "segnet_end_crfi", "segnet_both_crfi")
REDUCED_SETTINGS = {
    "network_def#width": 16,
    "network_def#kernel_size": 4,
    "spacing": 1.875,
    "window": 48,
    "augmentation#shift_pixels": 11,
    "epochs": 35,
    # Under the paper's Adam, these networks are still far from converged after this many steps.
    "learning_rate": 0.002,
    **{key: read_config(get_shipped_bundle(), "train.json")[key] for key in ("optimizer", "lr_scheduler")},
}


def compute_window(reference: Volume, width_mm: float) -> tuple[slice, ...]:
    """Return an in-plane box of `width_mm` around the gland, which is what a network sees in training."""
    centre, half_widths = ndimage.center_of_mass(reference.array > 0), width_mm / 2 / reference.spacing
    return tuple(
        slice(max(0, round(centre[axis] - half_widths[axis])), round(centre[axis] + half_widths[axis]))
        for axis in (0, 1)
    )


def train_and_score(dataset: Path, run: Path, preset: str, settings: dict[str, Any]) -> dict[str, list[float]]:
    """Return the Dice of each test slice by region, and under `volume` the gland's Dice of each test case."""
    common = {"fold": "all", "mixed_precision": True, "export_onnx": False}
    train_bundle([dataset], run, preset=preset, settings=common | settings)
    model = load_model(run)
    scores: dict[str, list[float]] = {name: [] for name in (*REGIONS, "volume")}
    for path in sorted((dataset / "imagesTs").iterdir()):
        scan = read_volume(path).lps
        labels = align_labels(read_volume(dataset / "labelsTs" / path.name), scan)
        window = compute_window(labels, model.settings["window"] * model.settings["spacing"])
        prediction, reference = np.zeros_like(labels.array), labels.array
        prediction[window] = model.predict(Volume(scan.array[window], scan.affine))["pred"][0]
        for region in REGIONS:
            scores[region] += compute_slice_dice(prediction, reference, region)
        scores["volume"].append(compute_dice(*(get_region_mask(mask, "gland") for mask in (prediction, reference))))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--reduced", action="store_true", help="train networks that are small enough for a CPU")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent trainings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON", help="an entry of train.json")
    options = parser.parse_args()
    common = dict(REDUCED_SETTINGS) if options.reduced else {}
    common |= {key: json.loads(value) for key, value in (setting.split("=", 1) for setting in options.set)}
    dataset = options.data / "prostate3t"
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {
            preset: [
                pool.submit(
                    train_and_score, dataset, options.work / f"{preset}_{seed}", preset, common | {"seed": seed}
                )
                for seed in options.seeds
            ]
            for preset in options.presets
        }
        print("| Dice per slice, mean ± SD | PZ | TZ | Gland | Gland per volume, by seed |")
        for preset, group in futures.items():
            runs = [future.result() for future in group]
            pooled = [np.concatenate([run[region] for run in runs]) for region in REGIONS]
            cells = " | ".join(f"{scores.mean():.3f} ± {scores.std(ddof=1):.3f}" for scores in pooled)
            print(
                f"| {preset} | {cells} |", ", ".join(f"{np.mean(run['volume']):.3f}" for run in runs), "|", flush=True
            )


if __name__ == "__main__":
    main()
