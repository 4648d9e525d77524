"""Hypointense PZ lesions for scoring. The generator shares no code with the training augmentation."""

import numpy as np
from scipy import ndimage

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import PZ, TZ

DIAMETER_MM = 20.0
INTENSITY_RELATIVE_TO_TZ = 0.65
_EDGE_SIGMA_MM = 0.7


def paint_lesion(scan: Volume, labels: Volume) -> tuple[Volume, np.ndarray]:
    """Darken the reference PZ within a sphere around its thickest point. Return the scan and the lesion's mask."""
    box = compute_bounding_box(labels.array > 0, (4, 4, 4)) or ()
    zones, image = labels.array[box], scan.array.astype(np.float32)
    depth = ndimage.distance_transform_edt(zones == PZ, scan.spacing)
    centre = np.unravel_index(ndimage.gaussian_filter(depth, 2 / scan.spacing).argmax(), depth.shape)
    offsets = (np.moveaxis(np.indices(zones.shape), 0, -1) - centre) * scan.spacing
    inside = (np.linalg.norm(offsets, axis=-1) <= DIAMETER_MM / 2) & (zones == PZ)
    gain = min(1.0, INTENSITY_RELATIVE_TO_TZ * np.median(image[box][zones == TZ]) / np.median(image[box][inside]))
    image[box] *= 1 + (gain - 1) * ndimage.gaussian_filter(inside.astype(np.float32), _EDGE_SIGMA_MM / scan.spacing)
    lesion = np.zeros(image.shape, bool)
    lesion[box] = inside
    return scan.with_array(image), lesion
