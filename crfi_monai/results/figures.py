"""Views of a scan with contours, for the HTML pages."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.contours import trace_contours
from crfi_monai.labels import LabelScheme
from crfi_monai.results.visualization import to_grey

_MARGIN_MM = 15
_SIDE_LETTERS = ("AP", "RL", "RL")


@dataclass(frozen=True)
class View:
    """A JPEG in Base64, its size in pixels and in mm, SVG paths in pixels by CSS class, and two side letters."""

    caption: str
    jpeg: str
    pixels: tuple[int, int]
    millimetres: tuple[float, float]
    paths: dict[str, str]
    sides: str


def render_gland_views(
    scan: Volume | None, masks: Mapping[str, Volume], scheme: LabelScheme
) -> tuple[list[View], list[View]]:
    """Return three planes through the gland, and each axial slice that shows it, in radiological orientation.

    Args:
        scan: the background image, or None for black.
        masks: label maps on one grid, by CSS class: `result` or `reference`.
        scheme: the meaning of their values. The contour of value N has the CSS class `label-N`.
    """
    gland = np.any([mask.lps.array for mask in masks.values()], axis=0)
    spacing = next(iter(masks.values())).lps.spacing
    margin = tuple(np.ceil(_MARGIN_MM / spacing).astype(int).tolist())
    box = compute_bounding_box(gland, margin) or (slice(0, None),) * 3
    gland = gland[box]
    labels = {name: mask.lps.array[box] for name, mask in masks.items()}
    grey = np.zeros(gland.shape, np.uint8) if scan is None else to_grey(scan.lps.array[box], gland)

    def render_view(axis: int, index: int, caption: str) -> View:
        def take_plane(array: np.ndarray) -> np.ndarray:
            # Superior is at the top of sagittal and coronal views.
            return np.take(array, index, axis)[:, :: 1 if axis == 2 else -1]

        image = take_plane(grey)
        paths = {
            f"label-{value} {name}": _create_svg_path(take_plane(array) == value)
            for name, array in labels.items()
            for value in range(len(scheme.classes), 0, -1)
        }
        width, height = np.multiply(image.shape, np.delete(spacing, axis)).tolist()
        pixels = image.shape[0], image.shape[1]
        return View(caption, _encode_jpeg(image), pixels, (width, height), paths, _SIDE_LETTERS[axis])

    centre = [int(np.median(indices)) for indices in np.nonzero(gland)] if gland.any() else np.array(gland.shape) // 2
    captions = {2: "Axial", 0: "Sagittal", 1: "Coronal"}
    planes = [render_view(axis, centre[axis], caption) for axis, caption in captions.items()]
    gland_slices = np.flatnonzero(gland.any((0, 1))).tolist()
    return planes, [render_view(2, index, f"Slice {box[2].start + index + 1}") for index in gland_slices]


def _encode_jpeg(image: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(image.T)).save(encoded, "JPEG", quality=90)
    return base64.b64encode(encoded.getvalue()).decode()


def _create_svg_path(mask: np.ndarray) -> str:
    # A pixel's centre lies at 0.5 in SVG.
    rings = [ring + 0.5 for polygon in trace_contours(mask) for ring in polygon]
    return "".join(f"M{' '.join(f'{value:g}' for value in ring.flatten().tolist())}Z" for ring in rings)
