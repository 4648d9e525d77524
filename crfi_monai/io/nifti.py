"""NIfTI, through nibabel."""

import gzip
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.io.volume import Volume, check_claimed_size, get_nifti_unit_scale, split_volumes

_MAX_TRAILING_BYTES = 1 << 16


def read_nifti(path: Path) -> list[Volume]:
    """Read the volumes of a `.nii` or `.nii.gz` file, or of a `.hdr` and `.img` pair."""
    image: Any = nibabel.load(path, mmap=False)
    if path.suffix.lower() != ".gz":
        return from_nibabel(image, str(path))
    with gzip.open(path) as stream:
        volumes = from_nibabel(type(image).from_stream(stream), str(path))
        # nibabel stops at the last voxel. gzip verifies its checksum only on reaching the end of the stream.
        stream.read(_MAX_TRAILING_BYTES)
    return volumes


def from_nibabel(image: Any, source: str) -> list[Volume]:
    """Return the 3D volumes of a nibabel `image`. `source` names it in messages."""
    check_claimed_size(source, image.shape)
    header = image.header if isinstance(image.header, nibabel.Nifti1Header) else None
    if header is None and isinstance(image.header, nibabel.AnalyzeHeader):
        raise InputError(f"{source}: is Analyze 7.5, so its orientation is unknown. Convert it again, to NIfTI.")
    if image.affine is None or (header is not None and not header["sform_code"] and not header["qform_code"]):
        raise InputError(
            f"{source}: has neither a qform nor an sform, so its orientation is unknown. Convert it again."
        )
    affine = np.array(image.affine, float)
    if header is not None:
        affine = get_nifti_unit_scale(header) @ affine
    return split_volumes(np.asanyarray(image.dataobj), affine, source, header)


def to_nibabel(volume: Volume) -> nibabel.Nifti1Image:
    """Return `volume` as a NIfTI image, with the qform and sform of the file that it was read from."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = nibabel.Nifti1Image(array, volume.affine, dtype=array.dtype)
    original = volume.nifti_header
    if original is None:
        image.set_sform(volume.affine, "scanner")
        image.set_qform(volume.affine, "scanner")
        image.header.set_xyzt_units("mm")
    else:
        # Viewers differ in which of the two forms they use, so the result has both exactly as the scan does.
        image.header.set_zooms(original.get_zooms()[:3])
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
        image.header.set_xyzt_units(original.get_xyzt_units()[0])
    return image
