"""Recognising one scan in two data sets after it was renamed, resampled, cropped or rescaled."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from crfi_monai.io.volume import Volume

MIN_CORRELATION = 0.85

_SHAPE = (40, 40, 16)
_SPACING_MM = np.array([2.0, 2.0, 2.0])
_SMOOTHING_MM = 2.0
_BACKGROUND_SMOOTHING_MM = 8.0
_CANDIDATE_COUNT = 5


def compute_descriptor(scan: Volume, mask: Volume) -> np.ndarray:
    """Return a band-pass filtered patch of `scan` around the centroid of `mask`, with zero mean and unit norm.

    The patch follows the scan's axes and ignores its origin, which converters often reset.
    """
    array, spacing = scan.lps.array, scan.lps.spacing
    centroid = np.array([indices.mean() for indices in np.nonzero(mask.lps.array)])
    step = _SPACING_MM / spacing
    start = centroid - step * (np.array(_SHAPE) - 1) / 2
    margin = 3 * _SMOOTHING_MM / spacing
    low = np.maximum(start - margin, 0).astype(int)
    box = tuple(map(slice, low, np.ceil(start + step * _SHAPE + margin).astype(int)))
    smoothed = ndimage.gaussian_filter(np.nan_to_num(array[box].astype(np.float32)), _SMOOTHING_MM / spacing)
    patch = ndimage.affine_transform(smoothed, step, start - low, _SHAPE, order=1, mode="nearest")
    patch -= ndimage.gaussian_filter(patch, _BACKGROUND_SMOOTHING_MM / _SPACING_MM)
    # Tapering keeps the wrap-around of the circular correlation from counting.
    for axis, size in enumerate(_SHAPE):
        patch *= np.hanning(size + 2)[1:-1].reshape([-1 if index == axis else 1 for index in range(3)]) ** 0.5
    patch -= patch.mean()
    return np.asarray(patch / max(float(np.linalg.norm(patch)), 1e-12), np.float32)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the highest correlation of two descriptors over all shifts, since two readers' centroids differ."""
    return float(fft.irfftn(fft.rfftn(first) * fft.rfftn(second).conj(), _SHAPE).max())


def find_duplicates(descriptors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Yield the index in `descriptors` and the index in `others` of each pair that shows the same scan."""
    if not others:
        return
    matrix = np.stack(others).reshape(len(others), -1)
    for index, descriptor in enumerate(descriptors):
        for other_index in np.argsort(matrix @ descriptor.ravel())[-_CANDIDATE_COUNT:]:
            if compute_correlation(descriptor, others[other_index]) >= MIN_CORRELATION:
                yield index, int(other_index)
