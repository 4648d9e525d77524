"""Reading DICOM Segmentation objects."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from crfi_monai.io.dicom.codes import get_coded_structure
from crfi_monai.io.dicom.datasets import get_number, get_text
from crfi_monai.io.dicom.decoding import decode_pixels
from crfi_monai.io.dicom.frames import Frame, compute_affine, iterate_frames, select_stack
from crfi_monai.io.dicom.slice_lattice import fit_slice_lattice, get_slice_spacing
from crfi_monai.io.errors import LabelError
from crfi_monai.io.segment import Segment, SegmentSet
from crfi_monai.io.volume import DicomReference, Volume, check_claimed_size


def read_seg_segments(seg: Dataset, path: Path, reference: DicomReference, grid: Volume | None) -> SegmentSet:
    """Return the segments of a binary, fractional or label map SEG.

    A segment is identified by its label and property type, never by its anatomic region, which a lesion shares with
    the zone around it.

    Args:
        seg: the data set, with its pixel data.
        path: its file.
        reference: its patient and frame of reference.
        grid: the image that it annotates, if known.
    """
    pixels = decode_pixels(seg, str(path))
    frames = list(iterate_frames(seg, path))
    if len(frames) != len(pixels) or len(select_stack(frames)) != len(frames):
        raise LabelError(str(path), "its frames are not parallel, or lack a position in the patient.")
    slice_indices, affine = _locate_frames(seg, frames, grid, str(path))
    shape = (max(2, int(slice_indices.max()) + 1), *frames[0].shape)
    check_claimed_size(path, shape)

    is_label_map = seg.SegmentationType == "LABELMAP"
    threshold = (seg.get("MaximumFractionalValue") or 1) / 2 if seg.SegmentationType == "FRACTIONAL" else 0
    frame_segments = np.array([get_number(seg, "ReferencedSegmentNumber", index) or 0 for index in range(len(frames))])

    def select_frames(number: int) -> tuple[np.ndarray, np.ndarray]:
        if is_label_map:
            return slice_indices, pixels == number
        return slice_indices[frame_segments == number], pixels[frame_segments == number] > threshold

    def get_mask(number: int) -> np.ndarray:
        mask = np.zeros(shape, bool)
        for index, image in zip(*select_frames(number), strict=True):
            mask[index] |= image
        return mask.T

    numbers = [int(item.SegmentNumber) for item in seg.SegmentSequence]
    if not is_label_map and not np.isin(frame_segments, numbers).all():
        raise LabelError(str(path), "has frames that belong to none of its segments. Export it again.")
    segments = [
        Segment(
            number=number,
            get_mask=partial(get_mask, number),
            name=get_text(item, "SegmentLabel"),
            coded_name=get_coded_structure(item.get("SegmentedPropertyTypeCodeSequence")),
            layer=0 if is_label_map else number,
            is_empty=not select_frames(number)[1].any(),
        )
        for number, item in zip(numbers, seg.SegmentSequence, strict=True)
        # Segment 0 is the background of a label map.
        if number != 0 or not is_label_map
    ]
    own_grid = Volume(np.zeros(shape, np.uint8).T, affine, str(path), dicom=reference)
    return SegmentSet(own_grid, segments, is_layered=not is_label_map)


def _locate_frames(
    seg: Dataset, frames: list[Frame], grid: Volume | None, source: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slice index of each frame, and the affine of the volume that they form."""
    normal = frames[0].normal
    positions = np.array([frame.position for frame in frames])
    offsets = positions @ normal
    slice_indices, spacing = fit_slice_lattice(offsets, _get_expected_spacing(seg, normal, grid), source)
    first, last = int(offsets.argmin()), int(offsets.argmax())
    step = (positions[last] - positions[first]) / slice_indices[last] if slice_indices[last] else normal * spacing
    errors = positions - positions[first] - np.outer(slice_indices, step)
    in_plane_errors = errors - np.outer(errors @ normal, normal)
    if np.linalg.norm(in_plane_errors, axis=1).max() > min(frames[0].pixel_spacing):
        raise LabelError(source, "its frames are shifted against each other within their plane.")
    return slice_indices, compute_affine([frames[first], *frames], step)


def _get_expected_spacing(seg: Dataset, normal: np.ndarray, grid: Volume | None) -> float | None:
    stated = abs(get_number(seg, "SpacingBetweenSlices", 0) or get_number(seg, "SliceThickness", 0) or 0)
    if grid is None:
        return stated or None
    # Some writers state a placeholder such as 1 mm, which would insert empty slices between the frames.
    grid_spacing = get_slice_spacing(grid, normal)
    return stated if stated > grid_spacing or math.isclose(stated, grid_spacing, rel_tol=0.01) else grid_spacing
