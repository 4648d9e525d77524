"""Liao 2013's Figures 2 and 4: an atlas's learnt filters, and the feature distances from one voxel.

python -m benchmarks.atlas.figures ATLAS SCAN docs/images
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.atlas import features
from crfi_monai.atlas.isa import SMALL_PATCH, StackedISA
from crfi_monai.bundles import load_model
from crfi_monai.io.bounding_box import compute_bounding_box


def draw_filters(isa: StackedISA, path: Path) -> None:
    """Draw the two slices of each filter, stacked vertically. Adjacent filters in a row form a subspace."""
    figure = Figure((10, 3.6), layout="constrained")
    for axes, weights in zip(figure.subplots(4, 24).flat, isa.low.filters.reshape(-1, *SMALL_PATCH), strict=False):
        limit = float(weights.abs().max())
        axes.imshow(torch.cat([weights[..., 0].T, weights[..., 1].T]), cmap="gray", vmin=-limit, vmax=limit)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def draw_differences(isa: StackedISA, image: torch.Tensor, gland: np.ndarray, path: Path) -> None:
    """The marked voxel lies on the gland's boundary, at its left side in the widest slice."""
    index = int(gland.sum((0, 1)).argmax())
    x, y = np.argwhere(gland[..., index])[-1]
    figure = Figure((11, 2.6), layout="constrained")
    panels: dict[str, Any] = {
        "Haar": features.extract_haar,
        "HOG": features.extract_hog,
        "Single ISA": isa.compute_low_level_signatures,
        "Stacked ISA": isa,
    }
    scan_axes, *feature_axes = figure.subplots(1, 1 + len(panels))
    scan_axes.imshow(image[..., index].T, cmap="gray")
    for axes, extract in zip(feature_axes, panels.values(), strict=True):
        signatures = extract(image)[..., index]
        distance = (signatures - signatures[:, x, y, None, None]).norm(dim=0)
        heatmap = axes.imshow((distance / distance.median()).T, cmap="magma_r", vmin=0, vmax=1.3)
    for axes, title in zip((scan_axes, *feature_axes), ("T2", *panels), strict=True):
        axes.plot(x, y, "+", color="lime")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(heatmap, ax=feature_axes[-1], label="Distance / median", shrink=0.8)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("atlas", "scan", "directory"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    model = load_model(options.atlas, "cpu")
    network: Any = model.network
    data = model.predict(options.scan)
    gland = data["probabilities"][0].numpy() < 0.5
    box = compute_bounding_box(gland, (25, 25, 1)) or ()
    draw_filters(network.isa, options.directory / "isa_filters.png")
    draw_differences(network.isa, data["image"][0][box], gland[box], options.directory / "isa_differences.png")


if __name__ == "__main__":
    main()
