"""Dice coefficients of two masks on the same grid. An undefined score is NaN."""

import math
from collections.abc import Sequence

import numpy as np

from crfi_monai.labels import ZONES, LabelScheme


def get_region_mask(labels: np.ndarray, region: str, classes: Sequence[str] = ZONES) -> np.ndarray:
    """Return the boolean mask of one region of a label map.

    Args:
        labels: a label map whose values count `classes` from 1.
        region: one of `classes`, or `gland` for their union.
        classes: the class names.
    """
    return np.asarray(LabelScheme(tuple(classes)).get_structure(region).select(labels))


def compute_dice(prediction: np.ndarray, reference: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean arrays, or NaN if both are empty."""
    voxel_count = np.count_nonzero(prediction) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(prediction & reference) / voxel_count) if voxel_count else math.nan


def compute_slice_dice(
    prediction: np.ndarray, reference: np.ndarray, region: str, classes: Sequence[str] = ZONES
) -> list[float]:
    """Return the Dice of each slice whose reference contains the gland, as in Cao 2020's Table 1.

    A slice on which both label maps lack `region` is omitted.

    Args:
        prediction: a label map (X, Y, Z).
        reference: a label map on the same grid.
        region: one of `classes`, or `gland`.
        classes: the class names.
    """
    masks = [get_region_mask(labels, region, classes) for labels in (prediction, reference)]
    gland_slices = np.flatnonzero(reference.any((0, 1)))
    scores = [compute_dice(masks[0][..., index], masks[1][..., index]) for index in gland_slices]
    return [score for score in scores if not math.isnan(score)]
