"""A 3D array and its location in patient coordinates."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations

from crfi_monai.errors import InputError

MAX_VOXELS = 1024 * 1024 * 256
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LPS = orientations.axcodes2ornt("LPS")
_MILLIMETRES_PER_NIFTI_UNIT = {"meter": 1000.0, "micron": 0.001}
_NIFTI_SCANNER_CODE = 1


@dataclass(frozen=True)
class DicomReference:
    """The patient and coordinate system of a DICOM object. A value that the header lacks is an empty string."""

    patient_id: str
    frame_of_reference_uid: str


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D image.

    Args:
        array: the voxels, indexed in the file's own axis order as nibabel does.
        affine: the 4×4 matrix from voxel indices to RAS millimetres.
        source: the name of the image in messages.
        nifti_header: the header of the NIfTI file that has this grid, if any.
        path: the file that the voxels were read from, if any.
        dicom: the patient and frame of reference of the DICOM object that has this grid, if any.
    """

    array: np.ndarray = field(repr=False)
    affine: np.ndarray = field(repr=False)
    source: str = "the image"
    nifti_header: Any = field(default=None, repr=False)
    path: Path | None = field(default=None, repr=False)
    dicom: DicomReference | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.array.ndim != 3 or min(self.array.shape) < 2:
            size = "×".join(map(str, self.array.shape))
            raise InputError(f"{self.source}: is not a 3D volume (size {size}). Give the whole stack of slices.")
        if self.array.dtype.kind not in "buif":
            raise InputError(f"{self.source}: holds colour or complex pixels. Give the grey magnitude image.")
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise InputError(f"{self.source}: its header gives no usable voxel size or orientation. Convert it again.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    @property
    def spacing(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @cached_property
    def itk_affine(self) -> np.ndarray:
        """`affine` as ITK and 3D Slicer read it. They prefer the qform unless the sform is in scanner coordinates."""
        header = self.nifti_header
        if header is None or not header["qform_code"] or header["sform_code"] <= _NIFTI_SCANNER_CODE:
            return self.affine
        qform = get_nifti_unit_scale(header) @ header.get_qform()
        return self.affine if np.allclose(qform, self.affine, rtol=0, atol=1e-3) else np.asarray(qform)

    @property
    def has_conflicting_forms(self) -> bool:
        """Whether nibabel and ITK locate this image differently."""
        return self.itk_affine is not self.affine

    @cached_property
    def to_lps(self) -> np.ndarray:
        """The axis permutation and flips that give `lps`, as a nibabel orientation array."""
        return np.asarray(orientations.ornt_transform(orientations.io_orientation(self.affine), _LPS))

    @cached_property
    def lps(self) -> "Volume":
        """A view whose indices increase towards the patient's left, posterior and superior."""
        affine = self.affine @ orientations.inv_ornt_aff(self.to_lps, self.array.shape)
        return Volume(orientations.apply_orientation(self.array, self.to_lps), affine, self.source)

    def from_lps(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `array`, which is indexed like `lps`, in this volume's axis order."""
        inverse = orientations.ornt_transform(_LPS, orientations.io_orientation(self.affine))
        return np.asarray(orientations.apply_orientation(array, inverse))

    @cached_property
    def content(self) -> tuple[slice, ...]:
        """The bounding box, in `lps` indices, of the voxels that are not constant padding."""
        array = self.lps.array
        differs = ~np.isnan(array) if np.isnan(array[0, 0, 0]) else array != array[0, 0, 0]
        in_plane = differs.any(2)
        ranges = [np.flatnonzero(line) for line in (in_plane.any(1), in_plane.any(0), differs.any((0, 1)))]
        if len(ranges[0]) == 0:
            return tuple(slice(0, size) for size in array.shape)
        return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in ranges)

    def with_array(self, array: np.ndarray) -> "Volume":
        """Return a volume that has the voxels of `array` on this grid."""
        return Volume(array, self.affine, self.source, self.nifti_header, dicom=self.dicom)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the voxels that is independent of the file's name, format, pixel type and axis order."""
        digest = hashlib.sha256(str(self.lps.array.shape).encode())
        for axial_slice in self.lps.array.T:
            digest.update(np.ascontiguousarray(axial_slice, np.float32).data)
        return digest.hexdigest()[:16]


def split_volumes(array: np.ndarray, affine: np.ndarray, source: str, nifti_header: Any = None) -> list[Volume]:
    """Return one volume for each index of the axes of `array` after the third. The arguments are those of `Volume`."""
    array = array.reshape(*array.shape[:3], -1, order="F")
    return [Volume(array[..., index], affine, source, nifti_header) for index in range(array.shape[-1])]


def get_nifti_unit_scale(header: Any) -> np.ndarray:
    """Return the 4×4 matrix that converts the length unit of a NIfTI `header` to millimetres."""
    return np.diag([_MILLIMETRES_PER_NIFTI_UNIT.get(header.get_xyzt_units()[0], 1.0)] * 3 + [1.0])


def check_claimed_size(source: object, shape: Sequence[int]) -> None:
    """Raise `InputError` if the `shape` that a header states exceeds `MAX_VOXELS`, before memory is allocated."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{source}: its header claims {'×'.join(map(str, shape))} voxels, over the limit of {MAX_VOXELS:,}. "
            "Crop it to the pelvis or, if the size is wrong, export it again."
        )
