"""Splitting a label file of any format into segments."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from crfi_monai.io.align import align_labels
from crfi_monai.io.dicom.detection import is_dicom
from crfi_monai.io.errors import LabelError
from crfi_monai.io.files import check_is_content, get_file_format, read_volumes
from crfi_monai.io.labels.slicer import read_segment_names
from crfi_monai.io.segment import Segment, SegmentSet
from crfi_monai.io.volume import Volume

MAX_LABEL_VALUES = 32
_MIN_ROUNDING_TOLERANCE = 1e-3
_MAX_ROUNDING_TOLERANCE = 0.1


def is_label_map(volume: Volume) -> bool:
    """Return whether every slice of `volume` has too few distinct values to be part of a scan."""
    sample = volume.array[::3, ::3]
    return all(len(np.unique(sample[..., index])) <= MAX_LABEL_VALUES for index in range(sample.shape[2]))


def read_segments(path: Path, grid: Volume | None) -> SegmentSet:
    """Read the segments of one file. `grid` supplies the geometry that a SEG or RTSTRUCT leaves open."""
    check_is_content(path)
    if get_file_format(path) is None and is_dicom(path):
        from crfi_monai.io.dicom.label_objects import read_dicom_segments

        return read_dicom_segments(path, grid)
    layers, names = read_volumes(path), read_segment_names(path)
    masks: dict[tuple[int, int], Callable[[], np.ndarray]] = {}
    for index, layer in enumerate(layers):
        array, values = _round_label_values(layer)
        masks |= {(index, value): partial(np.equal, array, value) for value in values}
    get_empty_mask = partial(np.zeros_like, layers[0].array, bool)
    segments = [
        Segment(key[1], masks.get(key, get_empty_mask), names.get(key, ""), layer=key[0], is_empty=key not in masks)
        for key in dict.fromkeys([*names, *masks])
    ]
    if len(layers) > 1 and not names:
        if any(segment.number != 1 for segment in segments):
            raise LabelError(str(path), f"has {len(layers)} unnamed label maps. Save one label map, or a .seg.nrrd.")
        segments = [replace(segment, number=segment.layer + 1) for segment in segments]
    elif len({segment.number for segment in segments}) < len(segments):
        segments = [replace(segment, number=number) for number, segment in enumerate(segments, 1)]
    return SegmentSet(layers[0], segments, is_layered=len(layers) > 1)


def read_segment_files(paths: Mapping[str, Path], grid: Volume | None) -> SegmentSet:
    """Read one binary mask for each structure name in `paths`, onto `grid` or else the grid of the first file."""
    segments = []
    for number, (name, path) in enumerate(paths.items(), 1):
        contents = read_segments(Path(path), grid)
        nonempty = [segment for segment in contents.segments if not segment.is_empty]
        if len(nonempty) > 1:
            raise LabelError(str(path), f"has {len(nonempty)} label values. Expected a binary mask of {name}.")
        mask = nonempty[0].get_mask() if nonempty else np.zeros_like(contents.grid.array, bool)
        grid = grid or contents.grid
        aligned = align_labels(contents.grid.with_array(mask.view(np.uint8)), grid).array
        segments.append(Segment(number, partial(np.greater, aligned, 0), name, layer=number, is_empty=not nonempty))
    if grid is None:
        raise ValueError("`paths` is empty. Expected at least one structure name with its file.")
    return SegmentSet(replace(grid, source=" and ".join(map(str, paths.values()))), segments, is_layered=True)


def _round_label_values(layer: Volume) -> tuple[np.ndarray, list[int]]:
    """Return the array of `layer` rounded to integers, and its distinct nonzero values."""
    flat = layer.array.ravel("K")
    stored_values = np.unique(flat[flat != 0]).astype(float)
    values = np.unique(np.round(stored_values))
    # nibabel quantizes floats to 8 bits with a slope, which moves a value by up to 1/255 of the largest one.
    tolerance = np.clip(np.abs(values).max(initial=0) / 255, _MIN_ROUNDING_TOLERANCE, _MAX_ROUNDING_TOLERANCE)
    if len(values) > MAX_LABEL_VALUES or not (np.abs(stored_values - np.round(stored_values)) <= tolerance).all():
        examples = ", ".join(f"{value:g}" for value in stored_values[:4])
        raise LabelError(
            layer.source,
            f"is not a label map: it holds {examples}, … Expected at most {MAX_LABEL_VALUES} distinct integers.",
        )
    array = np.round(layer.array) if layer.array.dtype.kind == "f" else layer.array
    return array, [int(value) for value in values if value != 0]
