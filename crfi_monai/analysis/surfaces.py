"""Smooth, watertight surfaces of structures."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from crfi_monai.analysis.geometry import get_box_origin
from crfi_monai.analysis.isosurface import extract_isosurface
from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.volume import LPS_TO_RAS
from crfi_monai.labels import Structure

# The isotropic grid has about this many cells along a structure, which makes them 1 mm wide for a usual gland.
_CELLS_PER_AXIS = 48
_PADDING_MM = 3.0
_SMOOTHING_VOXELS = 0.4
_MIN_BOUNDARY_WEIGHT = 0.1
# 3D Slicer reads the coordinate system from this text.
_STL_HEADER = b"crfi-monai surface in millimetres. SPACE=LPS".ljust(80)
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


@dataclass(frozen=True, eq=False)
class Mesh:
    """A closed triangle mesh.

    Args:
        vertices: (V, 3) in DICOM patient coordinates (LPS), in mm.
        faces: (F, 3) indices of `vertices`, counterclockwise seen from outside.
    """

    vertices: np.ndarray
    faces: np.ndarray

    @property
    def volume_ml(self) -> float:
        return float(np.linalg.det(self.vertices[self.faces]).sum()) / 6000

    def to_stl(self) -> bytes:
        """Return the content of a binary STL file."""
        corners = self.vertices[self.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        triangles = np.zeros(len(self.faces), _STL_TRIANGLE)
        triangles["normal"], triangles["vertices"] = normals / np.linalg.norm(normals, axis=1, keepdims=True), corners
        return _STL_HEADER + len(triangles).to_bytes(4, "little") + triangles.tobytes()


def extract_surface(mask: Volume, structure: Structure, probability: Volume | None = None) -> Mesh:
    """Return a smooth surface that encloses the volume of `structure`. It has no faces if the structure is absent.

    Args:
        mask: the label map.
        structure: the class or the whole gland.
        probability: the structure's probability on the grid of `mask`, which locates the boundary within a voxel.
    """
    box = compute_bounding_box(structure.select(mask.lps.array), (1, 1, 1))
    if box is None:
        return Mesh(np.empty((0, 3)), np.empty((0, 3), int))
    spacing = mask.lps.spacing.round(4)
    padding = np.ceil(_PADDING_MM / spacing).astype(int)
    pad_width = np.column_stack([padding, padding])
    selected = structure.select(mask.lps.array[box])
    inside = np.pad(selected, pad_width)
    distances = ndimage.distance_transform_edt(inside, spacing) - ndimage.distance_transform_edt(~inside, spacing)
    if probability is not None:
        distances *= _compute_boundary_weights(inside, np.pad(probability.lps.array[box], pad_width))

    cell_mm = float(np.cbrt(np.prod(inside.shape * spacing))) / _CELLS_PER_AXIS
    steps = cell_mm / spacing
    shape = tuple((np.subtract(inside.shape, 1) / steps).astype(int) + 1)
    field = ndimage.affine_transform(distances, steps, output_shape=shape, order=1, mode="nearest")
    field = ndimage.gaussian_filter(field, np.maximum(1.0, _SMOOTHING_VOXELS / steps), mode="nearest")
    # Smoothing shrinks convex shapes, so the isovalue is the one that restores the volume.
    voxel_count = int(np.count_nonzero(selected))
    cell_count = max(1, round(voxel_count / np.prod(steps)))
    isovalue = np.partition(field, -cell_count, axis=None)[-cell_count]
    vertices, faces = extract_isosurface(np.pad(field - isovalue + 1e-6, 1, constant_values=-cell_mm))

    indices = (vertices - 1) * steps + get_box_origin(box) - padding
    # If a NIfTI file's qform and sform disagree, the programs that overlay meshes on scans follow ITK.
    affine = Volume(mask.array, mask.itk_affine).lps.affine
    mesh = Mesh(apply_affine(LPS_TO_RAS @ affine, indices), faces)
    # The isovalue leaves a discretisation error, which is largest for structures of a few voxels.
    scale, centre = np.cbrt(voxel_count * mask.voxel_ml / mesh.volume_ml), mesh.vertices.mean(0)
    return Mesh(centre + scale * (mesh.vertices - centre), faces)


def _compute_boundary_weights(inside: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Return factors that move a signed distance's zero crossing to where the interpolated probability is 0.5."""
    is_boundary = ndimage.binary_dilation(inside) & ~ndimage.binary_erosion(inside)
    weights = np.where(inside, 2 * probability - 1, 1 - 2 * probability).clip(_MIN_BOUNDARY_WEIGHT, 1)
    return np.where(is_boundary, weights, 1.0)
