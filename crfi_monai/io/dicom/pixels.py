"""Reading a series as a volume."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import PARSING_ERRORS, get_number, read_dataset
from crfi_monai.io.dicom.decoding import decode_pixels
from crfi_monai.io.dicom.frames import Frame, compute_affine, group_by_position
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.volume import Volume, check_claimed_size

# The largest deviation of a slice from an evenly spaced stack, as a fraction of the slice spacing.
MAX_POSITION_DRIFT = 0.1

type RescaleGetter = Callable[[Dataset, int | None], tuple[float, float]]


def get_rescale(dataset: Dataset, frame_index: int | None) -> tuple[float, float]:
    """Return the slope and intercept that convert the stored values of a frame to intensities."""
    slope = get_number(dataset, "RescaleSlope", frame_index) or 1.0
    intercept = get_number(dataset, "RescaleIntercept", frame_index) or 0.0
    sign = -1 if dataset.get("PhotometricInterpretation") == "MONOCHROME1" else 1
    return sign * slope, sign * intercept


def read_series(series: Series, get_frame_rescale: RescaleGetter = get_rescale) -> Volume:
    """Return the stack of `series` as a `float32` volume indexed by (column, row, slice).

    Args:
        series: the series.
        get_frame_rescale: returns the slope and intercept for a data set and a frame index.
    """
    groups = group_by_position(series.stack)
    if len(groups) < 2:
        raise InputError(f"{series.title}: is a single 2D image. Give the whole stack of slices.")
    step = compute_slice_step(series)
    check_claimed_size(series.title, (*series.stack[0].shape, len(series.stack)))
    frames_by_path: dict[Path, list[tuple[int, Frame]]] = defaultdict(list)
    for index, group in enumerate(groups):
        for frame in group:
            frames_by_path[frame.path].append((index, frame))
    slices = np.empty((len(groups), *series.stack[0].shape), np.float32)
    filled_indices = set()
    for path, entries in frames_by_path.items():
        indices, frames = zip(*entries, strict=True)
        images = _read_frames(path, frames, get_frame_rescale, f"{series.title}: slice {indices[0] + 1}")
        for index, image in zip(indices, images, strict=True):
            if index in filled_indices and not np.array_equal(slices[index], image):
                raise InputError(f"{series.title}: has several images of slice {index + 1}. Export one stack alone.")
            slices[index] = image
            filled_indices.add(index)
    return Volume(slices.T, compute_affine(series.slices, step), series.title, dicom=series.reference)


def compute_slice_step(series: Series) -> np.ndarray:
    """Return the LPS vector between consecutive slices. Raises `InputError` unless they form a regular grid."""
    positions = np.array([frame.position for frame in series.slices])
    expected_positions = np.linspace(positions[0], positions[-1], len(positions))
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if np.linalg.norm(positions - expected_positions, axis=1).max() > MAX_POSITION_DRIFT * np.median(gaps):
        worst_index = int(np.abs(gaps - np.median(gaps)).argmax())
        raise InputError(
            f"{series.title}: has a gap of {gaps[worst_index]:.1f} mm after slice {worst_index + 1}, where the others "
            f"are {np.median(gaps):.1f} mm apart. A slice is missing or displaced: export the whole series again."
        )
    if not np.allclose([frame.pixel_spacing for frame in series.slices], series.slices[0].pixel_spacing, rtol=1e-3):
        raise InputError(f"{series.title}: its slices differ in pixel size. Export one stack alone.")
    return np.asarray(expected_positions[1] - expected_positions[0])


def _read_frames(
    path: Path, frames: Sequence[Frame], get_frame_rescale: RescaleGetter, source: str
) -> list[np.ndarray]:
    try:
        with suppress_warnings():
            dataset = read_dataset(path, pixels=True)
            stored = decode_pixels(dataset, source)
            images = []
            for frame in frames:
                slope, intercept = get_frame_rescale(dataset, frame.index_in_file)
                image = stored[frame.index_in_file or 0].reshape(frame.shape).astype(np.float32)
                images.append(image if (slope, intercept) == (1, 0) else image * slope + intercept)
            return images
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{source} cannot be opened: {error.strerror}.") from error
    except PARSING_ERRORS as error:
        raise InputError(f"{source} is truncated or damaged. Export it again.") from error
