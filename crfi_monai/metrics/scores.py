"""Every score of one region of one case. An undefined score is NaN."""

import math
from collections.abc import Sequence

import numpy as np

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import ZONES
from crfi_monai.metrics.overlap import compute_dice, compute_slice_dice, get_region_mask
from crfi_monai.metrics.surface import SurfaceDistances, compute_area_weighted_surface_dice
from crfi_monai.results.scores import LEVELS, SURFACE_TOLERANCE_MM


def score_region(
    prediction: Volume,
    reference: Volume,
    region: str,
    classes: Sequence[str] = ZONES,
    tolerance_mm: float = SURFACE_TOLERANCE_MM,
) -> dict[str, float]:
    """Return the scores that `crfi evaluate` reports, by the keys of `results.scores.SCORES`.

    Args:
        prediction: a label map whose values count `classes` from 1.
        reference: a label map on the same grid.
        region: one of `classes`, or `gland`.
        classes: the class names.
        tolerance_mm: the tolerance of the surface Dice.
    """
    label_maps = [volume.lps.array for volume in (prediction, reference)]
    box = compute_bounding_box(np.logical_or(*label_maps)) or (slice(0, 1),) * 3
    predicted_labels, reference_labels = (np.ascontiguousarray(labels[box]) for labels in label_maps)
    masks = [get_region_mask(labels, region, classes) for labels in (predicted_labels, reference_labels)]
    spacing = reference.lps.spacing.tolist()
    distances = SurfaceDistances.from_masks(masks[0], masks[1], spacing)
    slice_dice = compute_slice_dice(predicted_labels, reference_labels, region, classes)
    slice_volumes, reference_slice_volumes = (np.count_nonzero(mask, (0, 1)) * reference.voxel_ml for mask in masks)
    volume, reference_volume = float(slice_volumes.sum()), float(reference_slice_volumes.sum())
    error_percent = 100 * (volume / reference_volume - 1) if reference_volume else math.nan
    scores = {
        "dice": compute_dice(*masks),
        "slice_dice": float(np.mean(slice_dice)) if slice_dice else math.nan,
        "surface_dice": compute_area_weighted_surface_dice(masks[0], masks[1], spacing, tolerance_mm),
        **distances.summarize(),
        "volume_ml": volume,
        "reference_volume_ml": reference_volume,
        "volume_error_ml": volume - reference_volume,
        "volume_error_percent": error_percent,
        "absolute_volume_error_ml": abs(volume - reference_volume),
        "absolute_volume_error_percent": abs(error_percent),
    }
    for level, slices in zip(LEVELS, split_levels(reference_labels), strict=True):
        level_distances = distances.summarize(slices)
        scores |= {
            f"{level}_dice": compute_dice(*(mask[..., slices] for mask in masks)),
            f"{level}_hd95_mm": level_distances["hd95_mm"],
            f"{level}_surface_distance_mm": level_distances["surface_distance_mm"],
            f"{level}_volume_error_ml": float((slice_volumes - reference_slice_volumes)[slices].sum()),
        }
    return scores


def split_levels(reference: np.ndarray) -> tuple[slice, slice, slice]:
    """Return the slice ranges of the apex, mid-gland and base: thirds of the gland in `reference` (LPS order).

    A slice belongs to the third that contains its centre. Slices beyond either end of the gland belong to that end.
    """
    gland_slices = np.flatnonzero(reference.any((0, 1))).tolist() or [0]
    start, stop = gland_slices[0], gland_slices[-1] + 1
    third = round((stop - start) / 3)
    return slice(0, start + third), slice(start + third, stop - third), slice(stop - third, None)
