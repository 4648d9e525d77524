"""Geometric helpers that the analyses share."""

import numpy as np

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box


def crop_to_foreground(mask: Volume) -> tuple[np.ndarray, tuple[slice, ...]]:
    """Return the part of `mask.lps.array` in its bounding box, and that box. Both are empty for an empty mask."""
    box = compute_bounding_box(mask.lps.array) or (slice(0, 0),) * 3
    return mask.lps.array[box], box


def get_box_origin(box: tuple[slice, ...]) -> np.ndarray:
    """Return the index of the first voxel of `box`."""
    return np.array([span.start for span in box])
