"""Conversion between 2D masks and polygons."""

from collections.abc import Iterable

import numpy as np

from crfi_monai.io.volume import Volume
from crfi_monai.labels import LabelScheme

# A contour stays this far, in probability, from the pixel centres, so that filling it reproduces the mask.
_PROBABILITY_MARGIN = 0.05
# A contour can pass close to the pixel centres, so one of 5 mm² can enclose pixels of several times that area.
_MAX_SPECK_AREA_MM2 = 30


def trace_contours(mask: np.ndarray, probability: np.ndarray | None = None) -> list[list[np.ndarray]]:
    """Return the outer ring and then the holes of each connected component, as (N, 2) array indices.

    Args:
        mask: a 2D boolean array. The rings enclose exactly the centres of its true pixels.
        probability: an array of the same shape. If given, the rings follow its 0.5 level between the pixel centres;
            otherwise they run half-way between them.
    """
    import contourpy

    occupied = [np.flatnonzero(mask.any(axis)) for axis in (1, 0)]
    if len(occupied[0]) == 0:
        return []
    field = mask.astype(float)
    if probability is not None:
        inside, outside = (
            np.maximum(probability, 0.5 + _PROBABILITY_MARGIN),
            np.minimum(probability, 0.5 - _PROBABILITY_MARGIN),
        )
        field = np.where(mask, inside, outside)
    # One pixel around the mask, in the indices of the padded field.
    box = tuple(slice(indices[0], indices[-1] + 3) for indices in occupied)
    origin = np.array([indices[0] - 1 for indices in occupied])
    generator = contourpy.contour_generator(z=np.pad(field, 1)[box].T, fill_type="OuterOffset")
    points, offsets = generator.filled(0.5, 2)[:2]
    return [
        [_drop_collinear_points(ring[:-1]) + origin for ring in np.split(np.asarray(rings), np.asarray(ends)[1:-1])]
        for rings, ends in zip(points, offsets, strict=True)
    ]


def join_with_keyholes(rings: list[np.ndarray]) -> np.ndarray:
    """Join an outer ring and its holes into one ring, through channels of zero width.

    Some software fills separate inner rings instead of subtracting them, whereas all read a keyhole contour correctly.
    """
    joined, *holes = rings
    for hole in holes:
        distances = np.linalg.norm(joined[:, None] - hole, axis=2)
        outer, inner = np.unravel_index(distances.argmin(), distances.shape)
        joined = np.concatenate([joined[: outer + 1], hole[inner:], hole[: inner + 1], joined[outer:]])
    return joined


def compute_ring_area(ring: np.ndarray) -> float:
    """Return the area that the (N, 2) polygon `ring` encloses."""
    return abs(float(ring[:, 0] @ np.roll(ring[:, 1], 1) - ring[:, 1] @ np.roll(ring[:, 0], 1))) / 2


def fill_rings(rings: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return the boolean array of `shape` whose pixel centres lie inside an odd number of the (N, 2) `rings`."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    for start in rings:
        end = np.roll(start, -1, axis=0)
        first_row, stop_row = np.sort(np.ceil([start[:, 0], end[:, 0]]).clip(0, shape[0]).astype(int), axis=0)
        row_counts = stop_row - first_row
        # One entry for each pair of an edge and a row that it crosses.
        edges = np.repeat(np.arange(len(start)), row_counts)
        rows = np.arange(len(edges)) + (first_row - (np.cumsum(row_counts) - row_counts))[edges]
        direction = (end - start)[edges]
        columns = start[edges, 1] + (rows - start[edges, 0]) * direction[:, 1] / direction[:, 0]
        np.add.at(crossings, (rows, np.ceil(columns.round(6)).clip(0, shape[1]).astype(int)), 1)
    return np.asarray(np.cumsum(crossings[:, :-1], axis=1, dtype=np.uint8) & 1, bool)


def find_specks(mask: Volume, scheme: LabelScheme) -> np.ndarray:
    """Return where an RTSTRUCT may differ from `mask`: the small islands and holes of each structure on each slice."""
    from scipy import ndimage

    slice_axis = int(np.abs(mask.affine[2, :3] / mask.spacing).argmax())
    connectivity = np.zeros((3, 3, 3), bool)
    np.moveaxis(connectivity, slice_axis, 0)[1] = ndimage.generate_binary_structure(2, 1)
    pixel_area = np.delete(mask.spacing, slice_axis).prod()
    specks = np.zeros(mask.array.shape, bool)
    for structure in scheme.structures:
        selected = structure.select(mask.array)
        for region in (selected, ~selected):
            components = ndimage.label(region, connectivity)[0]
            specks |= region & (np.bincount(components.ravel()) * pixel_area < _MAX_SPECK_AREA_MM2)[components]
    return specks


def _drop_collinear_points(ring: np.ndarray) -> np.ndarray:
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    return np.asarray(ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]])
