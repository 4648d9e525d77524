"""Resampling a label map to the grid of another image."""

import numpy as np
from nibabel.affines import apply_affine

from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.errors import LabelMismatchError
from crfi_monai.io.volume import Volume

# Converters disagree on whether an origin is the corner or the centre of a voxel.
_INDEX_MATCH_TOLERANCE_VOXELS = 0.55
_LATTICE_TOLERANCE_VOXELS = 0.01
_MAX_FRACTION_OUTSIDE = 0.02


def align_labels(labels: Volume, grid: Volume, *, max_outside_fraction: float = _MAX_FRACTION_OUTSIDE) -> Volume:
    """Return `labels` on `grid`: by index if the grids differ by half a voxel at most, otherwise in world space.

    Args:
        labels: the label map.
        grid: the volume whose geometry the result has.
        max_outside_fraction: the fraction of the labelled voxels that may be lost because they lie outside `grid`.

    Raises:
        LabelMismatchError: over `max_outside_fraction` of the labelled voxels lie outside `grid`.
    """
    source, target = _select_geometry(labels, grid)
    if _matches_by_index(source, target):
        return grid.with_array(target.from_lps(source.lps.array))

    source = source.lps
    aligned = np.zeros(target.lps.array.shape, source.array.dtype, order="F")
    box = compute_bounding_box(source.array)
    if box is None:
        return grid.with_array(target.from_lps(aligned))
    to_target = np.linalg.solve(target.lps.affine, source.affine)
    positions = apply_affine(to_target, np.argwhere(source.array[box]) + [span.start for span in box])
    fraction_outside = ((positions < -0.5) | (positions > np.array(aligned.shape) - 0.5)).any(axis=1).mean()
    if fraction_outside > max_outside_fraction:
        raise LabelMismatchError(
            labels.source,
            f"{fraction_outside:.0%} of it lies outside {grid.source}. "
            "Check that the two belong together and that both kept their origin and orientation.",
        )
    # Only the target voxels within one source voxel of the labelled region can be nonzero.
    margin = np.abs(to_target[:3, :3]).sum(axis=1)
    start = np.maximum(np.floor(positions.min(0) - margin), 0).astype(int)
    stop = np.minimum(np.ceil(positions.max(0) + margin) + 1, aligned.shape).astype(int)
    if (stop <= start).any():
        return grid.with_array(target.from_lps(aligned))
    to_source = np.linalg.inv(to_target)
    to_source[:3, 3] = apply_affine(to_source, start)

    from scipy import ndimage

    aligned[tuple(map(slice, start, stop))] = ndimage.affine_transform(
        source.array, to_source, output_shape=tuple(stop - start), order=0, mode="grid-constant"
    )
    return grid.with_array(target.from_lps(aligned))


def _select_geometry(labels: Volume, grid: Volume) -> tuple[Volume, Volume]:
    """Return both volumes as nibabel locates them, or both as ITK does, whichever the labels were drawn with.

    The two differ only for a NIfTI file whose qform and sform disagree.
    """
    if not (labels.has_conflicting_forms or grid.has_conflicting_forms):
        return labels, grid
    in_nibabel = (labels, grid)
    in_itk = (Volume(labels.array, labels.itk_affine), Volume(grid.array, grid.itk_affine))
    for matches in (_has_same_grid, _shares_lattice):
        if matches(*in_nibabel) != matches(*in_itk):
            return in_nibabel if matches(*in_nibabel) else in_itk
    # ITK writes every other format, and sets both codes of a NIfTI file to 1.
    header = (grid if labels.has_conflicting_forms else labels).nifti_header
    return in_itk if header is None or header["qform_code"] == header["sform_code"] == 1 else in_nibabel


def _compute_index_drift(source: Volume, target: Volume) -> float:
    """Return the largest distance, in voxels along one axis, between two voxels that have the same index."""
    if source.lps.array.shape != target.lps.array.shape:
        return np.inf
    to_source = np.linalg.solve(source.lps.affine, target.lps.affine)
    return float((np.abs(to_source[:3, :3] - np.eye(3)) @ target.lps.array.shape + np.abs(to_source[:3, 3])).max())


def _matches_by_index(source: Volume, target: Volume) -> bool:
    return _compute_index_drift(source, target) <= _INDEX_MATCH_TOLERANCE_VOXELS


def _has_same_grid(source: Volume, target: Volume) -> bool:
    return _compute_index_drift(source, target) <= 10 * _LATTICE_TOLERANCE_VOXELS


def _shares_lattice(source: Volume, target: Volume) -> bool:
    """Return whether the voxel centres of `source` are voxel centres of `target`, as after cropping or flipping."""
    to_target = np.linalg.solve(target.affine, source.affine)
    return bool(np.abs(to_target - np.round(to_target)).max() <= _LATTICE_TOLERANCE_VOXELS)
