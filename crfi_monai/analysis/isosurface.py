"""Marching tetrahedra, whose surfaces are closed 2-manifolds for every input.

scikit-image's marching cubes would serve, but it has no stable build for Python 3.15.
"""

from functools import cache
from itertools import permutations, product

import numpy as np

# Keeps vertices off the grid points, where they would coincide after rounding to float32.
_MIN_EDGE_FRACTION = 0.005


def extract_isosurface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (V, 3) vertices, as indices of `field`, and the (F, 3) faces of the boundary of `field > 0`.

    Faces are counterclockwise seen from outside. The surface is closed if `field` is not positive on its border.
    """
    field = np.ascontiguousarray(field)
    inside = field > 0
    inside_counts = np.zeros(np.subtract(field.shape, 1), np.uint8)
    for corner in product((slice(-1), slice(1, None)), repeat=3):
        inside_counts += inside[corner]
    strides = np.array(field.strides) // field.itemsize
    cells = np.argwhere((inside_counts > 0) & (inside_counts < 8)) @ strides

    triangle_edges = []
    for axis_order in permutations(range(3)):
        points = cells[:, None] + _get_tetrahedron(axis_order) @ strides
        cases = inside.ravel()[points] @ (1, 2, 4, 8)
        for case in range(1, 15):
            triangle_edges.append(points[cases == case][:, _get_triangles(axis_order, case)].reshape(-1, 2))
    edges = np.concatenate(triangle_edges)
    keys, faces = np.unique(edges[:, 0] * field.size + edges[:, 1], return_inverse=True)

    inner, outer = np.divmod(keys, field.size)
    inner_values, outer_values = field.ravel()[inner], field.ravel()[outer]
    fractions = (inner_values / (inner_values - outer_values)).clip(_MIN_EDGE_FRACTION, 1 - _MIN_EDGE_FRACTION)
    start, end = (np.column_stack(np.unravel_index(points, field.shape)) for points in (inner, outer))
    return start + fractions[:, None] * (end - start), faces.reshape(-1, 3)


def _get_tetrahedron(axis_order: tuple[int, ...]) -> np.ndarray:
    """Return the (4, 3) corners of one of the six tetrahedra around a unit cube's diagonal (Kuhn's subdivision)."""
    return np.vstack([np.zeros(3, int), np.eye(3, dtype=int)[list(axis_order)].cumsum(0)])


@cache
def _get_triangles(axis_order: tuple[int, ...], case: int) -> np.ndarray:
    """Return (triangles, 3, 2): each vertex as an inner and an outer corner. Bit i of `case` marks corner i inner."""
    inner = [corner for corner in range(4) if case >> corner & 1]
    edges = np.array(list(product(inner, (corner for corner in range(4) if corner not in inner))))
    triangles = edges[[[0, 1, 2]] if len(edges) == 3 else [[0, 1, 3], [0, 3, 2]]]
    for triangle in triangles:
        ends = _get_tetrahedron(axis_order)[triangle]
        first, second, third = ends.mean(1)
        if np.cross(second - first, third - first) @ (ends[0, 1] - ends[0, 0]) < 0:
            triangle[:] = triangle[::-1].copy()
    return triangles
