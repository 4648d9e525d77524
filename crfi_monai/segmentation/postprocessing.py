"""From the network's probabilities to one gland, and to a mask on the scan's grid."""

import numpy as np
from scipy import ndimage

from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.segmentation.components import find_components
from crfi_monai.segmentation.working_grid import WorkingGrid

# Outside the gland, the foreground probability is capped. The cap is just under one half within `_RIM_VOXELS` of the
# gland, and falls linearly to zero over twice that distance more.
_RIM_VOXELS = np.array([3, 3, 1])
_MAX_RIM_PROBABILITY = 0.4999
_MAX_GAP_SLICES = 3
_MIN_BRIDGE_OVERLAP = 0.5


def keep_gland(probabilities: np.ndarray) -> np.ndarray:
    """Reduce (1 + classes, X, Y, Z) probabilities to one connected gland, with a continuous rim."""
    result = np.zeros_like(probabilities, np.float32)
    result[0] = 1
    box = compute_bounding_box(probabilities[0] < 0.5, tuple((3 * _RIM_VOXELS).tolist()))
    if box is None:
        return result
    foreground = probabilities[1:, *box].copy("K")
    _bridge_gaps(foreground)
    components = find_components(foreground)
    if not components:
        return result
    gland = np.zeros_like(foreground[0], bool)
    gland[components[0].box] = components[0].mask
    dilated = ndimage.maximum_filter(gland, 4 * _RIM_VOXELS + 1).astype(np.float32)
    cap = _MAX_RIM_PROBABILITY * ndimage.uniform_filter(dilated, 2 * _RIM_VOXELS + 1, dilated)
    # The running sum of `uniform_filter` leaves rounding errors where the result should be zero.
    cap[cap < 1e-4] = 0
    cap[gland] = np.inf
    foreground *= np.minimum(1, cap / np.maximum(foreground.sum(0), 1e-12))
    result[1:, *box] = foreground
    result[0][box] -= foreground.sum(0)
    return result


def compute_labels(foreground: np.ndarray) -> np.ndarray:
    """Map (classes, ...) probabilities to `uint8` labels.

    A voxel is foreground if its probabilities sum to more than one half. It then takes the most probable class, and
    the last one in a tie.
    """
    labels, highest = np.ones_like(foreground[0], np.uint8), foreground[0]
    # `argmax` over so short an axis is several times slower.
    for value, probability in enumerate(foreground[1:], 2):
        labels[probability >= highest] = value
        highest = np.maximum(highest, probability)
    labels *= foreground.sum(0) > 0.5
    return labels


def compute_native_mask(probabilities: np.ndarray, grid: WorkingGrid) -> np.ndarray:
    """Resample (1 + classes, X, Y, Z) `probabilities` from `grid` to its scan, and return their labels."""
    box, foreground = grid.to_native(probabilities[1:], _MAX_RIM_PROBABILITY)
    return grid.paste_box(box, compute_labels(foreground))


def _bridge_gaps(foreground: np.ndarray) -> None:
    """Interpolate in place across up to `_MAX_GAP_SLICES` slices that split the gland, as a damaged slice does.

    The slices on both sides must overlap in at least `_MIN_BRIDGE_OVERLAP` of the largest cross-section, and each slice
    between them must miss most of that overlap. The apex and base are narrower, so they are never extended.
    """
    sections = np.moveaxis(foreground.sum(0) > 0.5, 2, 0)
    areas = np.count_nonzero(sections, axis=(1, 2))
    min_overlap = max(1, _MIN_BRIDGE_OVERLAP * areas.max())
    for lower in np.flatnonzero(areas >= min_overlap).tolist():
        for upper in range(lower + 2, min(len(sections), lower + 2 + _MAX_GAP_SLICES)):
            overlap = sections[lower] & sections[upper]
            area = np.count_nonzero(overlap)
            if area >= min_overlap and all(
                np.count_nonzero(overlap & gap) < area / 2 for gap in sections[lower + 1 : upper]
            ):
                for index in range(lower + 1, upper):
                    weight = (index - lower) / (upper - lower)
                    foreground[..., index] = (1 - weight) * foreground[..., lower] + weight * foreground[..., upper]
                break
