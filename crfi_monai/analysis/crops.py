"""Cropping a scan to its gland."""

import math

import numpy as np
from nibabel.affines import apply_affine

from crfi_monai.analysis.geometry import get_box_origin
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box


def crop_to_gland(scan: Volume, mask: Volume, margin_mm: float) -> tuple[Volume, Volume]:
    """Return the scan and the mask in the gland's bounding box. Every voxel keeps its value and its position.

    Args:
        scan: the image.
        mask: the label map on the grid of `scan`.
        margin_mm: added on each side, rounded up to whole voxels and limited to the scan.
    """
    if not 0 <= margin_mm < math.inf:
        raise InputError(f"The crop margin is {margin_mm} mm. Expected a finite value of 0 or more.")
    # Rounding hides the float32 noise that file formats add to a voxel size.
    margin = tuple(math.ceil(round(margin_mm / spacing, 3)) for spacing in scan.spacing.tolist())
    box = compute_bounding_box(mask.array, margin)
    if box is None:
        raise InputError(f"{mask.source}: its mask is empty, so there is no gland to crop to.")
    # A volume has at least two voxels on each axis.
    box = tuple(
        slice(min(span.start, size - 2), max(span.stop, span.start + 2))
        for span, size in zip(box, mask.array.shape, strict=True)
    )
    affine = scan.affine.astype(np.float64)
    affine[:3, 3] = apply_affine(affine, get_box_origin(box))
    return Volume(scan.array[box], affine, scan.source), Volume(mask.array[box], affine, mask.source)
