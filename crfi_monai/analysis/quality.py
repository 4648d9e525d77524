"""The quality assessment of one result. docs/quality.md describes each check."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import FlagCode, QualityFlag
from crfi_monai.analysis.geometry import crop_to_foreground
from crfi_monai.analysis.measurements import find_cut_off_sides
from crfi_monai.analysis.orientation import detect_flip
from crfi_monai.analysis.slices import count_duplicate_slices, detect_outlier_slices, is_out_of_order, sample_slices
from crfi_monai.io import Volume
from crfi_monai.labels import ZONES, LabelScheme

MIN_PROSTATE_ML = 3.0
PLAUSIBLE_VOLUME_ML = (10.0, 350.0)
_PLAUSIBLE_LENGTH_TO_WIDTH = (0.55, 1.7)
# A stack this short suggests missing slices or a wrong slice spacing, so a flat gland is less plausible in it.
_SHORT_STACK_MM = 59.5
_SHORT_STACK_MIN_LENGTH_TO_WIDTH = 0.7
_MAX_WIDTH_MM = 110.0
_MAX_PIXEL_MM = 2.0
_MAX_SLICE_SPACING_MM = 6.5
_MAX_SHEAR_DEGREES = 2.0
_OUTLIER_MARGIN_MM = 12.0
_BACKGROUND_MARGIN_MM = 20.0
_MAX_FILLED_FRACTION = 0.25
_MAX_DROPPED_FRACTION = 0.05
_DEFAULT_THRESHOLDS = Thresholds()


def measure_gland_volume(mask: Volume) -> float:
    """Return the volume of all classes together in mL, even if the gland is cut off."""
    return int(np.count_nonzero(mask.array)) * mask.voxel_ml


def is_prostate(mask: Volume, confidence: float, thresholds: Thresholds) -> bool:
    return measure_gland_volume(mask) >= MIN_PROSTATE_ML and confidence >= thresholds.no_prostate


def assess_quality(
    scan: Volume,
    mask: Volume,
    scheme: LabelScheme,
    *,
    confidence: float | None = None,
    thresholds: Thresholds = _DEFAULT_THRESHOLDS,
    outlier_slices: Sequence[int] | None = None,
    dropped_ml: float = 0.0,
) -> tuple[QualityFlag, ...]:
    """Return the reasons to inspect a result, in the order of `FlagCode`.

    Args:
        scan: the scan as it was read, without repairs.
        mask: the label map on the grid of `scan`. It may be empty.
        scheme: the meaning of the mask's values.
        confidence: the model's confidence, or None for a mask that no model produced.
        thresholds: the model's confidence thresholds.
        outlier_slices: the result of `detect_outlier_slices(scan)`, if the caller has it.
        dropped_ml: the result of `measure_dropped_volume`.
    """
    labels, box = crop_to_foreground(mask)
    volume_ml = int(np.count_nonzero(labels)) * mask.voxel_ml
    flags = list(_check_grid(scan))
    if sides := find_cut_off_sides(mask, scan.content):
        flags.append(QualityFlag(FlagCode.CUT_OFF, {"sides": tuple(sides)}))
    elif not PLAUSIBLE_VOLUME_ML[0] <= volume_ml <= PLAUSIBLE_VOLUME_ML[1]:
        flags.append(QualityFlag(FlagCode.IMPLAUSIBLE_VOLUME, {"volume_ml": volume_ml}))
    if dropped_ml > _MAX_DROPPED_FRACTION * volume_ml:
        flags.append(QualityFlag(FlagCode.DROPPED_COMPONENT, {"volume_ml": dropped_ml}))
    if volume_ml > 0:
        flags += _check_slices(scan, box, detect_outlier_slices(scan) if outlier_slices is None else outlier_slices)
        flags += _check_background(scan, box)
    if volume_ml >= MIN_PROSTATE_ML and not sides:
        flags += _check_proportions(scan, labels)
        flags += _check_zones(labels, scheme)
    # The landmarks are meaningless if slices are out of order or the background is missing.
    has_landmarks = not any(flag.code in (FlagCode.SLICE_ORDER, FlagCode.MASKED_BACKGROUND) for flag in flags)
    if volume_ml >= MIN_PROSTATE_ML and has_landmarks and (direction := detect_flip(scan, labels, box, scheme)):
        flags.append(QualityFlag(FlagCode.ORIENTATION, {"direction": direction}))
    flags.sort(key=lambda flag: list(FlagCode).index(flag.code))
    return apply_confidence_threshold(flags, confidence, thresholds)


def apply_confidence_threshold(
    flags: Iterable[QualityFlag], confidence: float | None, thresholds: Thresholds
) -> tuple[QualityFlag, ...]:
    """Return `flags` with the low-confidence flag added or removed, as `confidence` and `thresholds` require."""
    others = tuple(flag for flag in flags if flag.code is not FlagCode.LOW_CONFIDENCE)
    is_low = confidence is not None and confidence < thresholds.low
    return (*others, QualityFlag(FlagCode.LOW_CONFIDENCE)) if is_low else others


def _check_grid(scan: Volume) -> Iterator[QualityFlag]:
    # A spacing of exactly 1 mm is what a conversion leaves when it loses the geometry.
    *pixel_mm, slice_mm = scan.lps.spacing.round(4).tolist()
    if max(pixel_mm) > _MAX_PIXEL_MM or (pixel_mm == [1, 1] and slice_mm > 1):
        yield QualityFlag(FlagCode.IMPLAUSIBLE_SPACING, {"dimension": "pixel size", "spacing_mm": max(pixel_mm)})
    elif slice_mm > _MAX_SLICE_SPACING_MM or (slice_mm == 1 and _is_short_stack(scan)):
        yield QualityFlag(FlagCode.IMPLAUSIBLE_SPACING, {"dimension": "slice spacing", "spacing_mm": slice_mm})
    directions = scan.affine[:3, :3] / scan.spacing
    angle = float(np.degrees(np.arcsin(np.abs(directions.T @ directions - np.eye(3)).max())))
    if angle > _MAX_SHEAR_DEGREES:
        yield QualityFlag(FlagCode.SHEARED_GRID, {"angle_degrees": round(angle, 1)})


def _check_slices(scan: Volume, box: tuple[slice, ...], outliers: Sequence[int]) -> Iterator[QualityFlag]:
    margin = _OUTLIER_MARGIN_MM / scan.lps.spacing[2]
    if near_gland := [index for index in outliers if box[2].start - margin <= index <= box[2].stop - 1 + margin]:
        is_reversed = scan.to_lps[scan.to_lps[:, 0] == 2, 1].item() < 0
        file_indices = (scan.lps.array.shape[2] - 1 - index if is_reversed else index for index in near_gland)
        yield QualityFlag(FlagCode.OUTLIER_SLICE, {"indices": tuple(sorted(file_indices))})
    samples = sample_slices(scan)
    indices = np.arange(scan.content[2].start, scan.content[2].stop)
    if is_out_of_order(samples[~np.isin(indices, outliers)]):
        yield QualityFlag(FlagCode.SLICE_ORDER)
    # Resampling repeats the first and last slice, so only the gland's own slices count.
    if count := count_duplicate_slices(samples[(indices >= box[2].start) & (indices < box[2].stop)]):
        yield QualityFlag(FlagCode.DUPLICATE_SLICES, {"count": count})


def _check_background(scan: Volume, box: tuple[slice, ...]) -> Iterator[QualityFlag]:
    """Flag a scan whose corner value, or NaN, fills much of the gland's surroundings on most of its slices."""
    margins = np.rint(_BACKGROUND_MARGIN_MM / scan.lps.spacing[:2]).astype(int).tolist()
    window = [
        slice(max(0, span.start - margin), span.stop + margin, max(1, margin // 8))
        for span, margin in zip(box[:2], margins, strict=True)
    ]
    surroundings = scan.lps.array[window[0], window[1], box[2]]
    is_filled = (surroundings == scan.lps.array[0, 0, 0]) | np.isnan(surroundings)
    if np.mean(is_filled.mean((0, 1)) > _MAX_FILLED_FRACTION) > 0.5:
        yield QualityFlag(FlagCode.MASKED_BACKGROUND)


def _check_proportions(scan: Volume, labels: np.ndarray) -> Iterator[QualityFlag]:
    width_mm, _, length_mm = np.multiply(labels.shape, scan.lps.spacing).round(1).tolist()
    min_ratio = _SHORT_STACK_MIN_LENGTH_TO_WIDTH if _is_short_stack(scan) else _PLAUSIBLE_LENGTH_TO_WIDTH[0]
    if width_mm > _MAX_WIDTH_MM or not min_ratio <= length_mm / width_mm <= _PLAUSIBLE_LENGTH_TO_WIDTH[1]:
        yield QualityFlag(FlagCode.IMPLAUSIBLE_PROPORTIONS, {"length_mm": length_mm, "width_mm": width_mm})


def _check_zones(labels: np.ndarray, scheme: LabelScheme) -> Iterator[QualityFlag]:
    for structure in map(scheme.get_structure, ZONES if scheme.has_zones else ()):
        if not structure.select(labels).any():
            yield QualityFlag(FlagCode.MISSING_ZONE, {"zone": structure.title})


def _is_short_stack(scan: Volume) -> bool:
    return bool(scan.lps.array.shape[2] * scan.lps.spacing[2] < _SHORT_STACK_MM)
