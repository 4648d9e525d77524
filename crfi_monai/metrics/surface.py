"""Distances between the boundaries of two boolean masks on the same grid. An undefined score is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.metrics import compute_surface_dice
from monai.metrics.utils import get_mask_edges, get_surface_distance


@dataclass(frozen=True)
class SurfaceDistances:
    """For the boundary voxels of each of two masks: their distances in mm to the other boundary, and slice indices."""

    distances: tuple[np.ndarray, ...]
    slice_indices: tuple[np.ndarray, ...]

    @classmethod
    def from_masks(cls, prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float]) -> "SurfaceDistances":
        """Measure between the centres of boundary voxels. If either mask is empty, there are no distances."""
        if not prediction.any() or not reference.any():
            return cls((), ())
        edges = [np.asarray(edge) for edge in get_mask_edges(prediction, reference, crop=False)]
        return cls(
            tuple(
                np.asarray(get_surface_distance(source, target, spacing=spacing))
                for source, target in (edges, edges[::-1])
            ),
            tuple(np.nonzero(edge)[2] for edge in edges),
        )

    def summarize(self, slices: slice = slice(0, None)) -> dict[str, float]:
        """Return the HD95, the Hausdorff distance and the mean distance of the boundary voxels in `slices`.

        The nearest voxel of the other boundary may lie outside `slices`, so the cut adds no artificial surface.
        """
        stop = math.inf if slices.stop is None else slices.stop
        selected = [
            distances[is_selected]
            for distances, indices in zip(self.distances, self.slice_indices, strict=True)
            if (is_selected := (indices >= slices.start) & (indices < stop)).any()
        ]
        if not selected:
            return dict.fromkeys(("hd95_mm", "hausdorff_mm", "surface_distance_mm"), math.nan)
        return {
            "hd95_mm": float(max(np.percentile(distances, 95) for distances in selected)),
            "hausdorff_mm": float(max(distances.max() for distances in selected)),
            "surface_distance_mm": float(np.concatenate(selected).mean()),
        }


def compute_area_weighted_surface_dice(
    prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float], tolerance_mm: float
) -> float:
    """Return the fraction of both surfaces' area that lies within `tolerance_mm` of the other (Nikolov et al. 2021).

    Args:
        prediction: a boolean mask (X, Y, Z).
        reference: a boolean mask on the same grid.
        spacing: the voxel size in mm.
        tolerance_mm: the largest distance that counts as agreement.
    """
    if not prediction.any() or not reference.any():
        return 0.0 if prediction.any() or reference.any() else math.nan
    masks = [torch.from_numpy(np.ascontiguousarray(mask))[None, None] for mask in (prediction, reference)]
    return float(
        compute_surface_dice(
            masks[0], masks[1], [tolerance_mm], include_background=True, spacing=list(spacing), use_subvoxels=True
        )
    )
