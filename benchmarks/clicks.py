"""Dice against the clicks of a simulated annotator, on the test and Prostate158 cases.

python -m benchmarks.clicks DATA --plot docs/images/clicks.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.cases import load_unseen_cases
from crfi_monai.bundles import Model, load_model
from crfi_monai.data.annotator import simulate_click
from crfi_monai.io import Volume
from crfi_monai.labels import LABEL_VALUES
from crfi_monai.metrics import compute_dice, get_region_mask

CLICKS = 10


def compute_dice_by_clicks(model: Model, scan: Volume, labels: Volume) -> list[float]:
    """Return the mean of PZ and TZ Dice after 0, 1, … clicks."""
    first = model.run_network(scan)
    points: dict[str, list[list[int]]] = {name: [] for name in LABEL_VALUES}
    scores = []
    for _ in range(CLICKS + 1):
        mask = model.postprocess(first | points)["pred"][0]
        scores.append(
            float(
                np.mean(
                    [
                        compute_dice(get_region_mask(mask, zone), get_region_mask(labels.array, zone))
                        for zone in ("pz", "tz")
                    ]
                )
            )
        )
        if click := simulate_click(mask, labels.array, scan.spacing.tolist()):
            points[list(LABEL_VALUES)[click.label]].append(list(click.voxel))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    model = load_model(use_click=True)
    cases = load_unseen_cases(options.data)
    groups = ["Prostate158" if "prostate158" in scan.source else "Prostate-3T test" for scan, _ in cases]
    curves = [compute_dice_by_clicks(model, *case) for case in cases]
    mean = np.mean(curves, axis=0)
    for name, curve in zip((*groups, "mean"), np.vstack([curves, mean]), strict=True):
        print(f"{name:17}", *(f"{score:.3f}" for score in curve))
    print(f"gain after 5: {mean[5] - mean[0]:.3f}, after 10: {mean[10] - mean[0]:.3f}")
    print(f"least gain of any case at any count: {min(min(curve[1:]) - curve[0] for curve in curves):+.3f}")
    if options.plot:
        figure = Figure((6, 3.6), layout="constrained")
        axes = figure.subplots()
        colours = dict(zip(dict.fromkeys(groups), ("#56b4e9", "#e69f00"), strict=True))
        lines = {
            group: axes.plot(curve, color=colours[group], lw=1)[0] for group, curve in zip(groups, curves, strict=True)
        }
        lines["Mean"] = axes.plot(mean, "ko-", lw=2, ms=4)[0]
        axes.set(xlabel="Clicks", ylabel="Mean of PZ and TZ Dice", xticks=range(CLICKS + 1))
        axes.legend(lines.values(), lines.keys(), frameon=False)
        figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
