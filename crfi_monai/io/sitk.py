"""NRRD, MetaImage and in-memory ITK images, through SimpleITK. Import this module only where it is needed."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from crfi_monai.errors import InputError
from crfi_monai.io.text_header import get_millimetres_per_unit, read_text_header
from crfi_monai.io.volume import LPS_TO_RAS, Volume, check_claimed_size, split_volumes

_COMPRESSION_LEVEL = 1


def read_with_sitk(path: Path, image_io: str) -> list[Volume]:
    """Read the volumes of a NRRD or MetaImage file with the ITK reader named `image_io`."""
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(_to_itk_path(path))
    reader.ReadImageInformation()
    components = reader.GetNumberOfComponents()
    check_claimed_size(path, reader.GetSize() if components == 1 else [*reader.GetSize(), components])
    volumes = from_sitk(reader.Execute(), str(path))
    scale = np.diag([*get_millimetres_per_unit(read_text_header(path), str(path)), 1.0])
    return [Volume(volume.array, scale @ volume.affine, volume.source) for volume in volumes]


def write_with_sitk(volume: Volume, path: Path, image_io: str, fields: Mapping[str, str]) -> None:
    """Write `volume` with the ITK writer named `image_io`, adding the text `fields` to the header."""
    image = to_sitk(volume)
    for key, text in fields.items():
        image.SetMetaData(key, text)
    try:
        SimpleITK.WriteImage(
            image, _to_itk_path(path), useCompression=True, compressionLevel=_COMPRESSION_LEVEL, imageIO=image_io
        )
    except RuntimeError as error:
        raise OSError(f"ITK could not write to {path.parent}. Check its permissions and free space.") from error


def to_sitk(volume: Volume) -> SimpleITK.Image:
    """Return a copy of `volume`, located where ITK locates the file that it was read from."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(array.T, array.dtype.newbyteorder("=")), isVector=False)
    affine = LPS_TO_RAS @ volume.itk_affine
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).flatten().tolist())
    return image


def from_sitk(image: SimpleITK.Image, source: str) -> list[Volume]:
    """Return the 3D volumes of a SimpleITK `image`. `source` names it in messages."""
    direction = np.reshape(image.GetDirection(), (image.GetDimension(),) * 2)
    return _build_volumes(SimpleITK.GetArrayFromImage(image), direction, image, source)


def from_itk(image: Any, source: str) -> list[Volume]:
    """Return the 3D volumes of an `image` of the `itk` package, which the caller has already imported."""
    itk = sys.modules["itk"]
    return _build_volumes(itk.array_from_image(image), itk.array_from_matrix(image.GetDirection()), image, source)


def _build_volumes(array: np.ndarray, direction: np.ndarray, image: Any, source: str) -> list[Volume]:
    if len(direction) < 3:
        raise InputError(f"{source}: is a single 2D image. Give the whole stack of slices.")
    affine = np.eye(4)
    affine[:3, :3] = (direction * np.array(image.GetSpacing()))[:3, :3]
    affine[:3, 3] = np.array(image.GetOrigin())[:3]
    has_vector_pixels = array.ndim > len(direction)
    return split_volumes(np.moveaxis(array.T, 0, -1) if has_vector_pixels else array.T, LPS_TO_RAS @ affine, source)


def _to_itk_path(path: Path) -> str:
    """SimpleITK accepts only paths that can be encoded as UTF-8."""
    if os.fsencode(path).decode(errors="replace") != str(path):
        raise InputError(f"{str(path)!a}: ITK cannot open a path that is not valid UTF-8. Rename it.")
    return str(path)
