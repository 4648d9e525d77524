"""The network's input grid. It follows the scan's tilt and does not depend on the file's axis order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from crfi_monai.analysis.slices import detect_outlier_slices, repair_slices
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box

type Box = tuple[slice, ...]

MAX_WORKING_VOXELS = 40_000_000
# Thinner slices are merged, so that the slice spacing is close to that of the training data.
_MIN_SLICE_MM = 2.25
_MERGED_SLICE_MM = 3.0
_MAX_PIXEL_MM = 1.8


@dataclass(frozen=True)
class Axis:
    """Working samples `step` native voxels apart, centred on the native index range `content`."""

    content: slice
    step: float

    @property
    def size(self) -> int:
        return max(1, round((self.content.stop - self.content.start) / self.step))

    @property
    def origin(self) -> float:
        """The native index of the first sample."""
        return float(self.content.start + self.content.stop - 1 - (self.size - 1) * self.step) / 2

    def compute_weights(self, *, to_native: bool = False) -> np.ndarray:
        """Return the (target, source) matrix of linear interpolation. Downsampling widens it against aliasing."""
        working = self.origin + self.step * np.arange(self.size)
        native = np.arange(self.content.start, self.content.stop)
        weights = np.maximum(0, 1 - np.abs(working[:, None] - native) / max(self.step, 1.0))
        weights = weights.T if to_native else weights
        return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


class WorkingGrid:
    """An LPS grid over all of a scan except its constant padding.

    Args:
        scan: an axial stack of slices.
        spacing: the in-plane pixel size in mm.
        thickness: the slice spacing in mm. The default is the scan's own, or 3 mm if that is under 2.25 mm.
    """

    def __init__(self, scan: Volume, spacing: float, thickness: float | None = None) -> None:
        _check_is_axial_stack(scan)
        self.scan = scan
        native = scan.lps.spacing
        thickness = thickness or (native[2] if native[2] >= _MIN_SLICE_MM else _MERGED_SLICE_MM)
        self.spacing = np.array([spacing, spacing, thickness])
        # Rounding removes the float32 error that file formats add to a voxel size.
        steps = np.round(self.spacing / native, 4)
        self.axes = [Axis(*pair) for pair in zip(scan.content, steps.tolist(), strict=True)]
        self.shape = tuple(axis.size for axis in self.axes)
        if math.prod(self.shape) > MAX_WORKING_VOXELS:
            extent = "×".join(f"{size:.0f}" for size in self.spacing * self.shape)
            raise InputError(
                f"{scan.source}: spans {extent} mm, far more than a pelvis. Crop it, or fix its voxel size."
            )

    @cached_property
    def outlier_slices(self) -> tuple[int, ...]:
        """The damaged slices of `scan.lps`, which `resample_scan` interpolates from their neighbours."""
        return detect_outlier_slices(self.scan)

    @property
    def affine(self) -> np.ndarray:
        """Maps working-grid indices to RAS millimetres."""
        to_native = np.diag([*(axis.step for axis in self.axes), 1.0])
        to_native[:3, 3] = [axis.origin for axis in self.axes]
        return np.asarray(self.scan.lps.affine @ to_native)

    def resample_scan(self) -> np.ndarray:
        """Return the scan as (1, X, Y, Z), scaled to 0-1 between its 0.2 and 99.8 percentiles."""
        content = repair_slices(self.scan, self.outlier_slices).lps.array[self.scan.content]
        low, high = _compute_intensity_range(content)
        image = self._resample_content(content, low, high)
        image -= low
        image /= (high - low) or 1.0
        return image[None]

    def resample_contrast(self, volume: Volume) -> np.ndarray:
        """Like `resample_scan`, for a volume on any grid in the same patient space. It is 0 outside that volume."""
        to_source = np.linalg.solve(volume.affine, self.affine)
        centre = (to_source @ [*(np.array(self.shape) - 1) / 2, 1])[:3]
        if ((centre < -0.5) | (centre > np.array(volume.array.shape) - 0.5)).any():
            raise InputError(
                f"{volume.source}: misses the middle of {self.scan.source}. Check that they belong together."
            )
        low, high = _compute_intensity_range(volume.lps.array)
        scaled = (np.nan_to_num(volume.array.astype(np.float32), nan=low).clip(low, high) - low) / ((high - low) or 1.0)
        resampled = ndimage.affine_transform(scaled, to_source, output_shape=self.shape, order=1, mode="grid-constant")
        return np.asarray(resampled[None])

    def resample(self, array: np.ndarray) -> np.ndarray:
        """Resample a mask or probability map on the scan's grid to float32 (X, Y, Z), clipped to 0-1."""
        return self._resample_content(self.scan.with_array(array).lps.array[self.scan.content], 0.0, 1.0)

    def to_native(self, maps: np.ndarray, threshold: float = 0.0) -> tuple[Box, np.ndarray]:
        """Resample (C, X, Y, Z) `maps` back. Return a box in `scan.lps`, and the values within it.

        The values are exact wherever their sum exceeds `threshold`. Elsewhere they may be too low or left out.
        """
        margin = tuple(2 * math.ceil(1 / axis.step) for axis in self.axes)
        occupied = compute_bounding_box(maps.sum(0) > threshold, margin)
        if occupied is None:
            return (slice(0, 0),) * 3, maps[:, :0, :0, :0]
        box, matrices = [], []
        for axis, source_range in zip(self.axes, occupied, strict=True):
            weights = axis.compute_weights(to_native=True)[:, source_range]
            start, last = np.flatnonzero(weights.any(1))[[0, -1]].tolist()
            box.append(slice(axis.content.start + start, axis.content.start + last + 1))
            matrices.append(sparse.csr_array(weights[start : last + 1]))
        # Stacking the transposed arrays keeps the Fortran order that NIfTI files and `paste_box` use.
        stacked = np.stack([_apply_separable(channel[occupied].T, matrices[::-1]) for channel in maps])
        return tuple(box), stacked.transpose(0, 3, 2, 1)

    def paste_box(self, box: Box, values: np.ndarray) -> np.ndarray:
        """Return an array on the scan's grid that holds `values` in a `box` from `to_native`, and zero elsewhere."""
        array = np.zeros(self.scan.lps.array.shape, values.dtype, order="F")
        array[box] = values
        return self.scan.from_lps(array)

    def to_working_index(self, index: Sequence[float]) -> np.ndarray:
        """Convert a voxel index of the scan's file to a continuous index of this grid."""
        return np.asarray(np.linalg.solve(self.affine, self.scan.affine @ [*index, 1])[:3])

    def _resample_content(self, content: np.ndarray, low: float, high: float) -> np.ndarray:
        along_x, along_y, along_z = (sparse.csr_array(axis.compute_weights()) for axis in self.axes)
        # Converting one slice at a time keeps a large scan from being copied as float32.
        slices = np.empty((content.shape[2], *self.shape[:2]), np.float32)
        for index, axial_slice in enumerate(content.T):
            pixels = np.array(axial_slice, np.float32, order="C")
            if content.dtype.kind == "f":
                pixels[np.isnan(pixels)] = low
            slices[index] = along_x @ (along_y @ pixels.clip(low, high, out=pixels)).T
        merged = along_z @ slices.reshape(len(slices), -1)
        return np.moveaxis(merged.reshape(-1, *self.shape[:2]), 0, 2)


def _apply_separable(array: np.ndarray, matrices: Sequence[sparse.csr_array]) -> np.ndarray:
    """Multiply each axis of a 3D `array` by its matrix."""
    first, second, third = matrices
    slices = (first @ array.reshape(len(array), -1)).reshape(-1, *array.shape[1:])
    result = np.empty([matrix.shape[0] for matrix in matrices], np.float32)
    for index, pixels in enumerate(slices):
        result[index] = second @ (third @ pixels.T).T
    return result


def _compute_intensity_range(array: np.ndarray) -> tuple[float, float]:
    sample = array[:: max(1, array.shape[0] // 96), :: max(1, array.shape[1] // 96)].astype(np.float32).ravel("K")
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, [0.2, 99.8]).tolist() if sample.size else (0.0, 0.0)
    return low, high


def _check_is_axial_stack(scan: Volume) -> None:
    spacing = scan.lps.spacing
    coarse_axis = int(spacing[:2].argmax())
    if spacing[coarse_axis] > _MAX_PIXEL_MM and spacing[coarse_axis] > 1.5 * spacing.min():
        plane = ("sagittal", "coronal")[coarse_axis]
        raise InputError(f"{scan.source}: has {plane} slices, {spacing[coarse_axis]:.1f} mm thick. Give the axial T2.")
    if np.array_equal(np.abs(scan.affine), np.eye(4)) and min(scan.array.shape) < 40:
        raise InputError(
            f"{scan.source}: has lost its voxel size and orientation (1 mm voxels at the origin). "
            "Convert it again from DICOM, keeping its geometry."
        )
