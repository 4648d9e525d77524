"""The contents of a label file, independent of its format."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crfi_monai.io.volume import Volume


@dataclass(frozen=True)
class Segment:
    """One label value, DICOM segment or contoured structure.

    Args:
        number: the label value. If values repeat across layers, and in DICOM, the segment's number counted from 1.
        get_mask: returns the boolean array of the segment on the grid of its `SegmentSet`.
        name: the name that the file gives it, if any.
        coded_name: the structure that its DICOM code identifies, if any.
        layer: the index of the label map that holds it. Segments of one layer cannot overlap.
        is_empty: whether it has no voxels.
    """

    number: int
    get_mask: Callable[[], np.ndarray]
    name: str = ""
    coded_name: str = ""
    layer: int = 0
    is_empty: bool = False


@dataclass(frozen=True)
class SegmentSet:
    """The `segments` of a label file. Only the geometry of `grid` is meaningful, not its voxels."""

    grid: Volume
    segments: list[Segment]
    is_layered: bool
