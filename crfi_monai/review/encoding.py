"""Scans and masks as the page holds them: in LPS axis order, with the first axis varying fastest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.io import Volume

_MAX_STORED_VALUE = 2**16 - 1
_INTENSITY_SAMPLE_COUNT = 100_000


@dataclass(frozen=True)
class EncodedScan:
    """Little-endian `uint16` voxels. `slope * voxel + intercept` is the intensity in the file."""

    voxels: bytes
    slope: float
    intercept: float


def encode_scan(scan: Volume) -> EncodedScan:
    """Quantize `scan` over twice its 0.1 to 99.9 percentile range, so that outliers do not reduce the precision."""
    array = scan.lps.array
    step = max(1, round((array.size / _INTENSITY_SAMPLE_COUNT) ** 0.5))
    samples = array[::step, ::step].astype(np.float32)
    samples = samples[np.isfinite(samples)]
    low, high = np.percentile(samples, [0.1, 99.9]).tolist() if samples.size else (0.0, 0.0)
    slope = (2 * (high - low) or 1.0) / _MAX_STORED_VALUE
    voxels = np.empty(array.shape[::-1], "<u2")
    # Converting one slice at a time avoids a float copy of the whole scan.
    for index, axial_slice in enumerate(array.T):
        scaled = (axial_slice.astype(np.float32) - low) / slope
        # Unlike `clip`, `fmax` maps NaN to the bound.
        voxels[index] = np.fmin(np.fmax(scaled, 0), _MAX_STORED_VALUE)
    return EncodedScan(voxels.tobytes(), slope, low)


def encode_mask(mask: Volume) -> list[int]:
    """Return the run-length encoding `[value, length, value, length, ...]`."""
    labels = mask.lps.array.ravel("F")
    starts = np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1])
    return list(np.column_stack([labels[starts], np.diff(starts, append=labels.size)]).ravel().tolist())


def decode_mask(runs: Sequence[int], scan: Volume, class_count: int) -> Volume:
    """Invert `encode_mask`.

    Args:
        runs: non-negative values and lengths.
        scan: gives the result's grid and axis order.
        class_count: the largest valid value.
    """
    values, lengths = runs[::2], runs[1::2]
    if len(values) != len(lengths) or sum(lengths) != scan.array.size:
        raise InputError(f"The mask's runs must be pairs of value and length that cover {scan.array.size} voxels.")
    if max(values) > class_count:
        raise InputError(f"The mask has the value {max(values)}, but the case has {class_count} classes.")
    labels = np.repeat(np.array(values, np.uint8), lengths).reshape(scan.lps.array.shape, order="F")
    return scan.with_array(scan.from_lps(labels))
