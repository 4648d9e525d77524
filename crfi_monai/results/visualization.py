"""Slices with contours, for TensorBoard and the demo."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from crfi_monai.io import Volume
from crfi_monai.labels import get_colour

_PANEL_MM = 90
_PANEL_PIXELS = 280
_GLAND_WINDOW_RATIO = 1.3


def to_grey(image: np.ndarray, gland: np.ndarray | None = None) -> np.ndarray:
    """Return `image` as `uint8`, windowed so that a few extreme voxels do not darken the rest.

    If the boolean array `gland` is given, the window ends just above its intensities, however bright the bladder is.
    """
    image = np.nan_to_num(image.astype(np.float32))
    low, high = np.percentile(image[::2, ::2], [0.5, 99.5]).tolist()
    if gland is not None and gland.any() and (gland_high := float(np.percentile(image[gland], 99.5))) > low:
        high = min(high, low + _GLAND_WINDOW_RATIO * (gland_high - low))
    return np.asarray((np.clip((image - low) / ((high - low) or 1.0), 0, 1) * 255).astype(np.uint8))


def render_comparison_strip(scan: Volume, masks: Sequence[Volume]) -> np.ndarray:
    """Return an RGB image of four slices from apex to base of the first mask, with one row for each mask."""
    foreground = np.nonzero(masks[0].lps.array)
    offsets = np.linspace(-_PANEL_MM / 2, _PANEL_MM / 2, _PANEL_PIXELS)
    columns, rows = (foreground[axis].mean() + offsets / scan.lps.spacing[axis] for axis in (0, 1))
    points = np.meshgrid(columns, rows)

    def magnify(array: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.map_coordinates(array.astype(np.float32), points, order=1))

    def render_panel(mask: Volume, index: int) -> np.ndarray:
        rgb = np.repeat(to_grey(magnify(scan.lps.array[..., index]))[..., None], 3, axis=2)
        for value in range(int(mask.array.max()), 0, -1):
            inside = magnify(mask.lps.array[..., index] == value) > 0.5
            rgb[inside & ~ndimage.binary_erosion(inside, iterations=2)] = get_colour(value)
        return rgb

    slices = np.percentile(foreground[2], [10, 35, 65, 90]).astype(int)
    return np.vstack([np.hstack([render_panel(mask, index) for index in slices]) for mask in masks])
