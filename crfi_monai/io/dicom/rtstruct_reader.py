"""Reading RT Structure Sets."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from crfi_monai.io.contours import fill_rings
from crfi_monai.io.dicom.codes import get_coded_structure
from crfi_monai.io.dicom.datasets import get_text
from crfi_monai.io.dicom.derived import SOFTWARE_NAME
from crfi_monai.io.dicom.slice_lattice import fit_slice_lattice
from crfi_monai.io.errors import LabelError
from crfi_monai.io.segment import Segment, SegmentSet
from crfi_monai.io.volume import LPS_TO_RAS, DicomReference, Volume, check_claimed_size

_CLOSED_CONTOUR_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_ON_SLICE_TOLERANCE_VOXELS = 0.2
_PLANARITY_TOLERANCE_MM = 0.5
# The grid that is used if the contours do not lie on the slices of a known image.
_PIXEL_MM = 0.25
_MAX_PIXEL_COUNT = 1000
_MARGIN_MM = 20


def read_rtstruct_segments(rtstruct: Dataset, path: Path, reference: DicomReference, grid: Volume | None) -> SegmentSet:
    """Return one segment for each ROI. A voxel belongs to it if its centre is inside an odd number of contours.

    Args:
        rtstruct: the data set.
        path: its file.
        reference: its patient and frame of reference.
        grid: the image that it annotates, if known. The contours are filled on it if they lie on its slices.
    """
    contours_by_roi = {int(item.ReferencedROINumber): _read_contours(item) for item in rtstruct.ROIContourSequence}
    codes = {
        int(item.ReferencedROINumber): get_coded_structure(item.get("RTROIIdentificationCodeSequence"))
        for item in rtstruct.get("RTROIObservationsSequence", [])
    }
    all_contours = [contour for contours in contours_by_roi.values() for contour in contours]
    slice_axis = None if grid is None else _find_slice_axis(all_contours, grid, _count_source_images(rtstruct))
    if grid is not None and slice_axis is not None:
        own_grid = Volume(grid.array, grid.affine, str(path), grid.nifti_header, dicom=reference)
    else:
        shape, affine = _build_grid(all_contours, str(path))
        own_grid, slice_axis = Volume(np.zeros(shape, np.uint8, "F"), affine, str(path), dicom=reference), 2
    # This package shortens a long class name for ROIName, and writes it in full to ROIDescription.
    is_own_file = get_text(rtstruct, "Manufacturer") == SOFTWARE_NAME
    segments = []
    for roi in rtstruct.StructureSetROISequence:
        number = int(roi.ROINumber)
        contours = contours_by_roi.get(number, [])
        segments.append(
            Segment(
                number=number,
                get_mask=partial(_fill_contours, contours, own_grid, slice_axis),
                name=get_text(roi, "ROIName"),
                coded_name=codes.get(number) or (get_text(roi, "ROIDescription") if is_own_file else ""),
                layer=number,
                is_empty=not contours,
            )
        )
    return SegmentSet(own_grid, segments, is_layered=True)


def _read_contours(roi: Dataset) -> list[np.ndarray]:
    """Return the (N, 3) RAS points of each closed contour."""
    contours = []
    for contour in roi.get("ContourSequence", []):
        element = contour.get_item("ContourData")
        if (
            element is None
            or not element.value
            or get_text(contour, "ContourGeometricType") not in _CLOSED_CONTOUR_TYPES
        ):
            continue
        # NumPy parses the raw text many times faster than pydicom does.
        values = element.value.rstrip(b"\0").split(b"\\") if isinstance(element, RawDataElement) else element.value
        points = np.array(values, float).reshape(-1, 3)
        if not np.isfinite(points).all() or len(points) != int(contour.get("NumberOfContourPoints") or len(points)):
            raise ValueError("ContourData is incomplete.")
        if len(points) >= 3:
            contours.append(apply_affine(LPS_TO_RAS, points))
    return contours


def _count_source_images(rtstruct: Dataset) -> int:
    return sum(
        len(series.get("ContourImageSequence", []))
        for frame_of_reference in rtstruct.get("ReferencedFrameOfReferenceSequence", [])
        for study in frame_of_reference.get("RTReferencedStudySequence", [])
        for series in study.get("RTReferencedSeriesSequence", [])
    )


def _find_slice_axis(contours: Sequence[np.ndarray], grid: Volume, source_image_count: int) -> int | None:
    """Return the axis of `grid` on whose slices all `contours` were drawn, or None."""
    if not contours:
        return 2
    to_index = np.linalg.inv(grid.affine)
    indices = [apply_affine(to_index, contour) for contour in contours]
    slice_indices = np.array([points[0].round() for points in indices])
    deviations = [np.abs(points - first).max(axis=0) for points, first in zip(indices, slice_indices, strict=True)]
    axis = int(np.max(deviations, axis=0).argmin())
    if np.max(deviations, axis=0)[axis] > _ON_SLICE_TOLERANCE_VOXELS:
        return None
    # Contours that are never on adjacent slices may come from a series with thicker slices.
    occupied = np.unique(slice_indices[:, axis])
    has_same_slices = source_image_count == grid.array.shape[axis] or len(occupied) == 1 or np.diff(occupied).min() == 1
    # Filling would clip contours that leave `grid`, whereas `align_labels` checks how much is lost.
    points = np.concatenate(indices)
    is_inside = (points >= -1).all() and (points <= grid.array.shape).all()
    return axis if has_same_slices and is_inside else None


def _build_grid(contours: Sequence[np.ndarray], source: str) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the shape and affine of a fine grid that surrounds `contours` and has them on its slices."""
    if not contours:
        raise LabelError(source, "has no closed contour.")
    centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    if np.abs(centred @ normal).max() > _PLANARITY_TOLERANCE_MM:
        raise LabelError(source, "its contours do not lie in parallel planes.")
    first_axis = np.cross(np.eye(3)[(np.abs(normal).argmax() + 2) % 3], normal)
    first_axis /= np.linalg.norm(first_axis)
    axes = np.column_stack([first_axis, np.cross(normal, first_axis), normal])
    offsets = np.array([contour.mean(axis=0) @ normal for contour in contours])
    _, slice_spacing = fit_slice_lattice(offsets, None, source)

    points = np.concatenate(contours) @ axes
    start, stop = points.min(axis=0), points.max(axis=0)
    start[2] = offsets.min()
    pixel_size = max(_PIXEL_MM, float((stop - start)[:2].max()) / _MAX_PIXEL_COUNT)
    spacing = np.array([pixel_size, pixel_size, slice_spacing])
    margin = np.ceil(_MARGIN_MM / spacing)
    shape = tuple(int(size) for size in np.ceil((stop - start) / spacing) + 1 + 2 * margin)
    check_claimed_size(source, shape)
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes * spacing, axes @ (start - margin * spacing)
    return shape, affine


def _fill_contours(contours: Sequence[np.ndarray], grid: Volume, slice_axis: int) -> np.ndarray:
    to_index = np.linalg.inv(grid.affine)
    rings_by_slice = defaultdict(list)
    for contour in contours:
        points = apply_affine(to_index, contour)
        rings_by_slice[round(points[:, slice_axis].mean())].append(np.delete(points, slice_axis, axis=1))
    mask = np.zeros_like(grid.array, bool)
    slices = np.moveaxis(mask, slice_axis, 0)
    for index, rings in rings_by_slice.items():
        if 0 <= index < len(slices):
            slices[index] = fill_rings(rings, slices.shape[1:])
    return mask
