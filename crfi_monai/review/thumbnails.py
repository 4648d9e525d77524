"""The worklist's thumbnails."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme
from crfi_monai.results.visualization import to_grey

_SIZE_PIXELS = 112
_MIN_FIELD_OF_VIEW_MM = 75.0
_GLAND_VIEW_FACTOR = 1.3


def render_thumbnail(scan: Volume, mask: Volume, scheme: LabelScheme) -> bytes:
    """Return a JPEG of the axial slice with the largest gland area, with the contours of `scheme`'s classes."""
    labels, spacing = mask.lps.array, scan.lps.spacing[:2]
    areas = np.count_nonzero(labels, axis=(0, 1))
    slice_index = int(areas.argmax()) if areas.any() else len(areas) // 2
    indices = np.argwhere(labels[..., slice_index]) if areas.any() else np.array([(0, 0), labels.shape[:2]])
    lower, upper = indices.min(0), indices.max(0)
    field_of_view_mm = max(_MIN_FIELD_OF_VIEW_MM, _GLAND_VIEW_FACTOR * ((upper - lower) * spacing).max())
    offsets_mm = np.linspace(-field_of_view_mm / 2, field_of_view_mm / 2, _SIZE_PIXELS)
    points = np.meshgrid(*((lower[axis] + upper[axis]) / 2 + offsets_mm / spacing[axis] for axis in (0, 1)))
    grey = to_grey(ndimage.map_coordinates(scan.lps.array[..., slice_index].astype(np.float32), points, order=1))
    sampled_labels = ndimage.map_coordinates(labels[..., slice_index], points, order=0)
    pixels = np.repeat(grey[..., None], 3, axis=2)
    for structure in scheme.class_structures:
        region = structure.select(sampled_labels)
        pixels[region & ~ndimage.binary_erosion(region, iterations=2)] = structure.colour
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
