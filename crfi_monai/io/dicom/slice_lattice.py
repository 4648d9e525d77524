"""Fitting evenly spaced slices to the planes of a SEG or RTSTRUCT, which omit their empty slices."""

import numpy as np

from crfi_monai.io.errors import LabelError
from crfi_monai.io.volume import LPS_TO_RAS, Volume

_SAME_PLANE_MM = 0.05
# The largest distance from a plane to its slice, as a fraction of the slice spacing.
_TOLERANCE = 0.12
_MAX_SUBDIVISION = 8
_DEFAULT_SPACING_MM = 1.0


def get_slice_spacing(grid: Volume, normal: np.ndarray) -> float:
    """Return the distance between the slices of `grid` along the LPS unit vector `normal`."""
    return float(np.abs(normal @ (LPS_TO_RAS @ grid.affine)[:3, :3]).max())


def fit_slice_lattice(offsets: np.ndarray, expected_spacing: float | None, source: str) -> tuple[np.ndarray, float]:
    """Return the slice index of each plane, and the slice spacing in millimetres.

    Args:
        offsets: the position of each plane along the normal, in millimetres. Planes may repeat.
        expected_spacing: the spacing to use if it fits. Otherwise the largest spacing that fits is used.
        source: the name of the file in messages.
    """
    offsets = offsets - offsets.min()
    gaps = np.diff(np.sort(offsets))
    gaps = gaps[gaps > _SAME_PLANE_MM]
    if len(gaps) == 0:
        return np.zeros(len(offsets), int), expected_spacing or _DEFAULT_SPACING_MM
    candidates = [gaps.min() / divisor for divisor in range(1, _MAX_SUBDIVISION + 1)]
    for candidate in [expected_spacing, *candidates] if expected_spacing else candidates:
        slice_counts = gaps / candidate
        if slice_counts.min() < 0.5 or np.abs(slice_counts - slice_counts.round()).max() > 2 * _TOLERANCE:
            continue
        spacing = float(offsets.max() / slice_counts.round().sum())
        indices = np.round(offsets / spacing)
        if np.abs(offsets / spacing - indices).max() <= _TOLERANCE:
            return indices.astype(int), spacing
    raise LabelError(source, "its slices are not evenly spaced. Export it again from a series without gaps.")
