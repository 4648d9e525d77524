"""How well the confidence and the quality flags detect poor results, on held-out scans and degraded copies of them.

python -m benchmarks.confidence DATA RUN... [--seed N]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage, stats

from benchmarks.held_out import iterate_held_out_cases
from crfi_monai.analysis.flags import FlagCode
from crfi_monai.analysis.quality import is_prostate
from crfi_monai.metrics import compute_dice
from crfi_monai.pipelines.segmenter import segment_volume

POOR_GLAND_DICE = 0.75
THRESHOLDS = (0.86, 0.88, 0.9, 0.91, 0.92, 0.93)


class Outcome(NamedTuple):
    is_degraded: bool
    gland_dice: float
    confidence: float
    is_otherwise_flagged: bool


def add_noise(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    real, imaginary = random.normal(0, 1.5 * strength * image.std(), (2, *image.shape))
    return np.asarray(np.hypot(image + real, imaginary))


def add_blur(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(image, (6 * strength, 6 * strength, strength)))


def add_ghosts(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    copies = np.mean([np.roll(image, shift, 0) for shift in random.integers(-40, 40, 2)], axis=0)
    return np.asarray((1 - 0.9 * strength) * image + 0.9 * strength * copies)


def add_coil_falloff(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return np.asarray(image * np.exp(12 * strength * np.linspace(-0.5, 0.5, image.shape[1]))[:, None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random, outcomes = np.random.default_rng(options.seed), []
    for model, _, scan, labels in iterate_held_out_cases(options.data, options.runs):
        image = scan.lps.array.astype(np.float32)
        degradations = (add_noise, add_blur, add_ghosts, add_coil_falloff)
        for variant in (image, *(degrade(image, random.uniform(0.2, 1), random) for degrade in degradations)):
            result = segment_volume(model, scan.lps.with_array(variant))
            confidence = result.confidence or 0.0
            is_flagged = not is_prostate(result.mask, confidence, model.thresholds) or any(
                flag.code is not FlagCode.LOW_CONFIDENCE for flag in result.flags
            )
            dice = compute_dice(result.array > 0, labels.lps.array > 0)
            outcomes.append(Outcome(variant is not image, dice, confidence, is_flagged))
    is_degraded, dice_scores, confidences, is_otherwise_flagged = map(np.array, zip(*outcomes, strict=True))
    print(f"Spearman correlation of confidence and gland Dice: {stats.spearmanr(confidences, dice_scores)[0]:.2f}\n")
    is_poor = dice_scores < POOR_GLAND_DICE
    groups = {"Poor results": is_poor, "Other degraded": ~is_poor & is_degraded, "Other clean": ~is_poor & ~is_degraded}
    print("| Threshold |", " | ".join(f"{name}, of {group.sum()}" for name, group in groups.items()), "|")
    for threshold in THRESHOLDS:
        flagged = is_otherwise_flagged | (confidences < threshold)
        print(f"| {threshold} |", " | ".join(str(flagged[group].sum()) for group in groups.values()), "|")


if __name__ == "__main__":
    main()
