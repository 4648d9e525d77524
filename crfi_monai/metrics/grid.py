"""Bringing a prediction onto its reference's grid without losing any of it."""

from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.errors import LabelMismatchError
from crfi_monai.io.labels import Labels
from crfi_monai.io.volume import check_claimed_size

# An origin that is half a voxel off, which `align_labels` matches by index, must not count as outside.
_EDGE_TOLERANCE_VOXELS = 0.56
_MAX_FRACTION_OUTSIDE = 0.5


def resample_to_reference(prediction: Volume, reference: Labels) -> tuple[Volume, Labels]:
    """Return both on the grid of `reference`, which is padded if it is cropped more tightly than `prediction`.

    Raises:
        LabelMismatchError: most of each mask lies outside the other's grid.
    """
    grid = reference.volume
    positions, is_outside = _locate_voxels(prediction, grid)
    if not is_outside.any():
        return align_labels(prediction, grid), reference
    if min(is_outside.mean(), _locate_voxels(grid, prediction)[1].mean()) > _MAX_FRACTION_OUTSIDE:
        raise LabelMismatchError(
            prediction.source,
            f"{is_outside.mean():.0%} of it lies outside {grid.source}. "
            "Check that the two belong together and that both kept their origin and orientation.",
        )
    margin = prediction.spacing.max() / grid.spacing
    before = np.ceil(margin - positions.min(0)).clip(0).astype(int)
    after = np.ceil(positions.max(0) + margin - grid.array.shape).clip(0).astype(int)
    check_claimed_size(prediction.source, (before + grid.array.shape + after).tolist())
    padding = np.column_stack([before, after])
    padded = Volume(np.pad(grid.array, padding), grid.affine @ from_matvec(np.eye(3), -before), grid.source)
    ignored = None if reference.ignored is None else np.pad(reference.ignored, padding)
    return align_labels(prediction, padded), replace(reference, volume=padded, ignored=ignored)


def _locate_voxels(mask: Volume, grid: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `grid` (N, 3) of each nonzero voxel of `mask`, and whether it is outside `grid` (N)."""
    positions = apply_affine(np.linalg.solve(grid.affine, mask.affine), np.argwhere(mask.array))
    limits = np.array(grid.array.shape) - 1 + _EDGE_TOLERANCE_VOXELS
    return positions, ((positions < -_EDGE_TOLERANCE_VOXELS) | (positions > limits)).any(1)
