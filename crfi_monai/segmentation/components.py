"""Separating the gland from false positive connected components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from crfi_monai.analysis.confidence import compute_expected_dice
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.segmentation.working_grid import Box

_MAX_CANDIDATES = 5
# Ten times the size is equivalent to about 0.05 of expected Dice.
_LOG_SIZE_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Component:
    """A connected region whose foreground probability is over one half.

    Args:
        box: its bounding box.
        mask: its voxels within `box`.
        confidence: the expected Dice of its voxels.
    """

    box: Box
    mask: np.ndarray
    confidence: float

    @property
    def voxel_count(self) -> int:
        return int(np.count_nonzero(self.mask))


def find_components(foreground: np.ndarray) -> list[Component]:
    """Return the five largest components of (classes, X, Y, Z) probabilities, the most gland-like first.

    The largest one can be a rectum or a hip. Those have uncertain zones or only one zone, hence a low expected Dice.
    """
    is_foreground = foreground.sum(0) > 0.5
    extent = compute_bounding_box(is_foreground)
    if extent is None:
        return []
    labels, _ = ndimage.label(is_foreground[extent])
    sizes, boxes = np.bincount(labels[labels > 0])[1:], ndimage.find_objects(labels)
    components = []
    for index in np.argsort(sizes)[-_MAX_CANDIDATES:]:
        box, mask = shift_box(boxes[index], extent), labels[boxes[index]] == index + 1
        components.append(Component(box, mask, compute_expected_dice(foreground[:, *box] * mask)))
    return sorted(components, key=lambda part: -part.confidence - _LOG_SIZE_WEIGHT * np.log(part.voxel_count))


def shift_box(box: Box, parent: Sequence[slice]) -> Box:
    """Convert `box`, which indexes a crop `parent` of an array, to indices of the array itself."""
    return tuple(
        slice(inner.start + outer.start, inner.stop + outer.start) for inner, outer in zip(box, parent, strict=True)
    )
