"""Checks on the stack of axial slices. Indices count along the last axis of `scan.lps`.

docs/quality.md describes the statistics.
"""

from collections.abc import Sequence

import numpy as np

from crfi_monai.io import Volume

_SAMPLES_PER_AXIS = 56
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MIN_SLICE_COUNT = 5
_NEIGHBOUR_RADIUS = 3
_MAX_CONTRAST_RATIO = 1.5
_MAX_STRIPE_RATIO = 2.2
_MAX_DIFFERENCE_RATIO = 1.15
_MAX_DISCONTINUITY_RATIO = 1.25
_MIN_DISTANT_LAG = 3


def detect_outlier_slices(scan: Volume) -> tuple[int, ...]:
    """Return the slices that are blank, or whose contrast or content disagrees with that of their neighbours."""
    samples = sample_slices(scan)
    intact = np.flatnonzero(np.ptp(samples, axis=1) > 0)
    if len(intact) < _MIN_SLICE_COUNT:
        return ()
    intact = intact[~_has_unusual_texture(samples[intact])]
    if len(intact) >= _MIN_SLICE_COUNT:
        # An intact slice is closer to its neighbours than they are to each other.
        remaining = samples[intact]
        adjacent, across = (_compute_robust_magnitude(remaining[lag:] - remaining[:-lag]) for lag in (1, 2))
        is_outlier = np.minimum(adjacent[1:], adjacent[:-1]) > _MAX_DIFFERENCE_RATIO * across
        intact = intact[~np.pad(is_outlier, 1)]
    if len(intact) == 0:
        return ()
    return tuple((np.delete(np.arange(len(samples)), intact) + scan.content[2].start).tolist())


def repair_slices(scan: Volume, indices: Sequence[int]) -> Volume:
    """Return `scan` with the slices from `detect_outlier_slices` interpolated from the nearest intact ones."""
    if not indices:
        return scan
    array = scan.lps.array.astype(np.float32)
    intact = np.setdiff1d(np.arange(array.shape[2])[scan.content[2]], indices)
    for index in indices:
        position = float(np.interp(index, intact, np.arange(len(intact))))
        lower, upper, weight = intact[int(position)], intact[int(np.ceil(position))], position % 1
        array[:, :, index] = (1 - weight) * array[:, :, lower] + weight * array[:, :, upper]
    return scan.with_array(scan.from_lps(array))


def sample_slices(scan: Volume) -> np.ndarray:
    """Return (slices, samples) from `scan.content`, clipped so that a few extreme voxels have no effect.

    The samples are irregularly spaced, so that no pattern of stripes falls between them.
    """
    content = scan.lps.array[scan.content]
    steps = np.arange(_SAMPLES_PER_AXIS)
    fractions = (steps + steps * _GOLDEN_RATIO % 1) / _SAMPLES_PER_AXIS
    columns, rows = ((fractions * size).astype(int) for size in content.shape[:2])
    samples = content.T[:, rows[:, None], columns].reshape(content.shape[2], -1).astype(np.float32, order="C")
    samples[~np.isfinite(samples)] = 0
    ordered, tail = np.sort(samples, axis=1), samples.shape[1] // 100
    return np.asarray(samples.clip(ordered[:, [tail]], ordered[:, [-1 - tail]]))


def count_duplicate_slices(samples: np.ndarray) -> int:
    """Return how many of the slices from `sample_slices` repeat an earlier one. Blank slices do not count."""
    varying = samples[np.ptp(samples, axis=1) > 0]
    return len(varying) - len({row.tobytes() for row in varying})


def is_out_of_order(samples: np.ndarray) -> bool:
    """Return whether two adjacent slices from `sample_slices` are each far closer to a distant slice."""
    varying = samples[np.ptp(samples, axis=1) > 0]
    if len(varying) < _MIN_SLICE_COUNT:
        return False
    distances = np.sqrt((1 - np.corrcoef(varying)).clip(1e-6))
    indices = np.arange(len(varying))
    distant = np.where(np.abs(indices[:, None] - indices) >= _MIN_DISTANT_LAG, distances, np.inf).min(1)
    return bool((distances.diagonal(1) > _MAX_DISCONTINUITY_RATIO * np.maximum(distant[1:], distant[:-1])).any())


def _has_unusual_texture(samples: np.ndarray) -> np.ndarray:
    """Return which slices differ from those around them in contrast, in noise, or in stripes along either axis."""
    contrast = np.abs(samples - samples.mean(1, keepdims=True)).mean(1)
    roughness = _compute_robust_magnitude(np.diff(samples))
    images = samples.reshape(-1, _SAMPLES_PER_AXIS, _SAMPLES_PER_AXIS)
    stripes = [np.abs(np.diff(images.mean(axis), 2)).mean(1) for axis in (1, 2)]
    return np.asarray(
        np.any(
            [_compare_with_neighbours(values) > _MAX_CONTRAST_RATIO for values in (contrast, roughness)]
            + [_compare_with_neighbours(values) > _MAX_STRIPE_RATIO for values in stripes],
            axis=0,
        )
    )


def _compute_robust_magnitude(differences: np.ndarray) -> np.ndarray:
    """Return each row's power mean with exponent 1/2, which the bright tissue at a coil does not dominate."""
    return np.asarray(np.sqrt(np.abs(differences)).mean(1) ** 2)


def _compare_with_neighbours(values: np.ndarray) -> np.ndarray:
    """Return the factor, 1 or more, between each non-negative value and the median of those around it."""
    values = values.astype(np.float64) + np.finfo(np.float32).tiny
    padded = np.pad(values, _NEIGHBOUR_RADIUS, "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOUR_RADIUS + 1)
    ratios = values / np.sort(windows, axis=1)[:, _NEIGHBOUR_RADIUS]
    return np.asarray(np.maximum(ratios, 1 / ratios))
