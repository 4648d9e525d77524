"""The geometry of DICOM frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from crfi_monai.io.dicom.datasets import get_number, get_text, get_values
from crfi_monai.io.volume import LPS_TO_RAS

_ORIENTATION_TOLERANCE = 5e-3
_SAME_POSITION_MM = 0.01
_GEOMETRY_KEYWORDS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")


class Frame(NamedTuple):
    """One slice. `index_in_file` counts the frames of a multi-frame file from 0, and is None in a classic file."""

    path: Path
    index_in_file: int | None
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    shape: tuple[int, int]
    instance_uid: str
    b_value: float

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.orientation[:3], self.orientation[3:])


def iterate_frames(header: Dataset, path: Path) -> Iterator[Frame]:
    """Yield the frames of the file `path` that have a position, an orientation and a pixel spacing."""
    if not header.get("Rows"):
        return
    shape, instance_uid = (int(header.Rows), int(header.Columns)), get_text(header, "SOPInstanceUID")
    frame_count = len(header.get("PerFrameFunctionalGroupsSequence", []))
    for index in range(frame_count) if frame_count else [None]:
        geometry = [get_values(header, keyword, index) for keyword in _GEOMETRY_KEYWORDS]
        if list(map(len, geometry)) == [3, 6, 2]:
            position, orientation, spacing = (tuple(map(float, values)) for values in geometry)
            b_value = get_number(header, "DiffusionBValue", index) or 0.0
            yield Frame(path, index, position, orientation, spacing, shape, instance_uid, b_value)


def select_stack(frames: Sequence[Frame]) -> list[Frame]:
    """Return the largest set of parallel `frames` of one size, sorted along their normal."""
    stacks: list[list[Frame]] = []
    for frame in frames:
        stack = next((stack for stack in stacks if _are_parallel(frame, stack[0])), None)
        if stack is None:
            stacks.append([frame])
        else:
            stack.append(frame)
    if not stacks:
        return []
    largest = max(stacks, key=len)
    normal = largest[0].normal
    return sorted(largest, key=lambda frame: float(normal @ frame.position))


def group_by_position(stack: Sequence[Frame]) -> list[list[Frame]]:
    """Group the consecutive frames of a sorted `stack` that have the same position."""
    groups: list[list[Frame]] = []
    for frame in stack:
        if groups and np.linalg.norm(np.subtract(frame.position, groups[-1][0].position)) < _SAME_POSITION_MM:
            groups[-1].append(frame)
        else:
            groups.append([frame])
    return groups


def compute_orientation(stack: Sequence[Frame]) -> np.ndarray:
    """Return the six direction cosines of `stack`. Some scanners vary their last digits from slice to slice."""
    return np.asarray(np.median([frame.orientation for frame in stack], axis=0))


def compute_affine(stack: Sequence[Frame], step: np.ndarray) -> np.ndarray:
    """Return the matrix from (column, row, slice) to RAS. `step` is the LPS vector between the slices of `stack`."""
    orientation = compute_orientation(stack)
    row_spacing, column_spacing = stack[0].pixel_spacing
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [orientation[:3] * column_spacing, orientation[3:] * row_spacing, step, stack[0].position]
    )
    return np.asarray(LPS_TO_RAS @ affine)


def _are_parallel(first: Frame, second: Frame) -> bool:
    differences = (abs(a - b) for a, b in zip(first.orientation, second.orientation, strict=True))
    return first.shape == second.shape and max(differences) <= _ORIENTATION_TOLERANCE
