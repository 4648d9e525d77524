"""Reading and writing volumes, with the library that suits each format."""

import os
import sys
import zlib
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from crfi_monai.errors import InputError
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.nifti import from_nibabel, read_nifti, to_nibabel
from crfi_monai.io.volume import LPS_TO_RAS, Volume


class FileFormat(StrEnum):
    """The image formats. Each value is the name of ITK's reader and writer."""

    NIFTI = "NiftiImageIO"
    NRRD = "NrrdImageIO"
    METAIMAGE = "MetaImageIO"


_WRITABLE_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".mha")
_FORMAT_BY_EXTENSION = {
    **dict.fromkeys([".nii.gz", ".nii", ".hdr"], FileFormat.NIFTI),
    **dict.fromkeys([".nrrd", ".nhdr"], FileFormat.NRRD),
    **dict.fromkeys([".mha", ".mhd"], FileFormat.METAIMAGE),
}
_MAX_CONTRASTS = 5
_IN_MEMORY_SOURCE = "the image"
_DECODING_ERRORS = (OSError, EOFError, ValueError, RuntimeError, KeyError, zlib.error, ImageFileError, HeaderDataError)


def get_file_format(path: Path) -> FileFormat | None:
    """Return the format that the extension of `path` indicates, or None."""
    name = path.name.lower()
    # Siemens DICOM files may also end in .img, but have no .hdr beside them.
    if name.endswith(".img") and any(path.with_suffix(suffix).is_file() for suffix in (".hdr", ".HDR")):
        return FileFormat.NIFTI
    return next((value for extension, value in _FORMAT_BY_EXTENSION.items() if name.endswith(extension)), None)


def check_is_content(path: Path) -> None:
    """Raise `InputError` if `path` is missing, empty or a Git LFS pointer."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    with path.open("rb") as file:
        prefix = file.read(64)
    if not prefix:
        raise InputError(f"{path}: the file is empty. Copy it again.")
    if prefix.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull`.")


def read_volumes(path: Path) -> list[Volume]:
    """Return the 3D volumes of a file: one, or several if it has a fourth axis."""
    check_is_content(path)
    file_format = get_file_format(path)
    if file_format is None:
        raise InputError(f"{path}: is not NIfTI, NRRD or MetaImage ({', '.join(_FORMAT_BY_EXTENSION)}).")
    try:
        if file_format is FileFormat.NIFTI:
            return read_nifti(path)
        from crfi_monai.io.sitk import read_with_sitk

        return read_with_sitk(path, file_format.value)
    except InputError:
        raise
    except _DECODING_ERRORS as error:
        raise InputError(f"{path}: is truncated, damaged or lacks its data file. Copy or export it again.") from error


def read_volume(path: str | os.PathLike[str]) -> Volume:
    """Return the first 3D volume of a NIfTI, NRRD or MetaImage file."""
    return replace(_select_t2(read_volumes(Path(path))), path=Path(path))


def as_volume(image: Any) -> Volume:
    """Convert a path, a nibabel, SimpleITK or ITK image, or a MONAI `MetaTensor` to a `Volume`."""
    if isinstance(image, Volume):
        return image
    if isinstance(image, str | os.PathLike):
        return read_volume(image)
    if isinstance(image, SpatialImage):
        return _select_t2(from_nibabel(image, image.get_filename() or _IN_MEMORY_SOURCE))
    # An instance exists only if its library is already imported, so these checks import nothing.
    if "monai.data" in sys.modules and isinstance(image, sys.modules["monai.data"].MetaTensor):
        return _from_meta_tensor(image)
    if "SimpleITK" in sys.modules and isinstance(image, sys.modules["SimpleITK"].Image):
        from crfi_monai.io.sitk import from_sitk

        return _select_t2(from_sitk(image, _IN_MEMORY_SOURCE))
    if type(image).__module__.startswith("itk."):
        from crfi_monai.io.sitk import from_itk

        return _select_t2(from_itk(image, _IN_MEMORY_SOURCE))
    raise InputError(
        f"`image` has unsupported type {type(image).__name__}. Expected a path, a nibabel, SimpleITK or ITK image, "
        "a MetaTensor, or crfi_monai.io.Volume(array, affine)."
    )


def write_volume(volume: Volume, path: Path, fields: Mapping[str, str] | None = None) -> None:
    """Write `volume` atomically.

    Args:
        volume: the image.
        path: the file, whose extension selects the format.
        fields: text to add to a NRRD or MetaImage header. NIfTI cannot store it.
    """
    if not path.name.lower().endswith(_WRITABLE_EXTENSIONS):
        raise InputError(f"{path}: cannot write this format. End the name in .nii.gz, .nii, .nrrd or .mha.")
    file_format = get_file_format(path)
    with atomic_path(path) as temporary_path:
        if file_format is FileFormat.NIFTI:
            nibabel.save(to_nibabel(volume), temporary_path)
        else:
            from crfi_monai.io.sitk import write_with_sitk

            write_with_sitk(volume, temporary_path, str(file_format), fields or {})


def _select_t2(volumes: list[Volume]) -> Volume:
    if len(volumes) > _MAX_CONTRASTS:
        raise InputError(f"{volumes[0].source}: holds {len(volumes)} volumes, like a time series. Give the T2 alone.")
    return volumes[0]


def _from_meta_tensor(image: Any) -> Volume:
    array = image.detach().cpu().numpy()
    if array.ndim == 4:
        # LoadImage leaves the channel axis last by default. It is always the shortest axis.
        array = array[0] if array.shape[0] <= array.shape[-1] else array[..., 0]
    affine = np.array(image.affine.tolist())
    return Volume(array, LPS_TO_RAS @ affine if image.meta.get("space") == "LPS" else affine)
