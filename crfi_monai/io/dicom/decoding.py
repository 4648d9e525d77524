"""Decoding the pixel data of one DICOM file."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    UID,
    AllTransferSyntaxes,
    ExplicitVRLittleEndian,
    MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import get_text
from crfi_monai.io.dicom.detection import PREAMBLE_LENGTH
from crfi_monai.io.volume import check_claimed_size

_PIXEL_FORMAT_KEYWORDS = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit")


def decode_pixels(dataset: Dataset, source: str) -> np.ndarray:
    """Return the stored values of `dataset`, without rescaling, with shape (frames, rows, columns).

    Raises:
        InputError: the transfer syntax or pixel format is not supported. `source` names the file in the message.
    """
    shape = (int(dataset.get("NumberOfFrames") or 1), int(dataset.Rows), int(dataset.Columns))
    check_claimed_size(source, shape)
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{source}: holds colour pixels. Give the grey magnitude image.")
    # A file without meta information is uncompressed and little endian.
    syntax = get_text(dataset.file_meta, "TransferSyntaxUID") or ExplicitVRLittleEndian
    if syntax not in AllTransferSyntaxes:
        raise InputError(
            f"{source}: has the private or malformed TransferSyntaxUID {syntax[:64]!r}. "
            "Export it again in a standard transfer syntax."
        )
    dataset.file_meta.TransferSyntaxUID = UID(syntax)
    if UID(syntax).is_compressed:
        return _decompress(dataset, UID(syntax), shape[0], source).reshape(shape)
    if dataset.BitsAllocated == 1:
        bits = np.unpackbits(np.frombuffer(dataset.PixelData, np.uint8), bitorder="little")
        return bits[: np.prod(shape)].reshape(shape)
    return np.asarray(dataset.pixel_array).reshape(-1, *shape[1:])


def _decompress(dataset: Dataset, syntax: UID, frame_count: int, source: str) -> np.ndarray:
    """Decode with SimpleITK, which includes every common codec, whereas pydicom needs a plug-in for each.

    ITK rescales or inverts pixels depending on the SOP class and other attributes. It therefore reads a file that has
    only the pixel data, so that compressed and uncompressed files give the same values.
    """
    import SimpleITK

    minimal = Dataset()
    minimal.preamble, minimal.file_meta = bytes(PREAMBLE_LENGTH), FileMetaDataset()
    minimal.file_meta.FileMetaInformationGroupLength = 0
    minimal.file_meta.TransferSyntaxUID = syntax
    minimal.SOPClassUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    minimal.file_meta.MediaStorageSOPClassUID = minimal.SOPClassUID
    minimal.PhotometricInterpretation, minimal.NumberOfFrames = "MONOCHROME2", frame_count
    for keyword in (*_PIXEL_FORMAT_KEYWORDS, "PixelRepresentation", "PixelData"):
        minimal[keyword] = dataset[keyword]
    with tempfile.TemporaryDirectory() as directory:
        pydicom.dcmwrite(path := Path(directory, "pixels.dcm"), minimal)
        try:
            return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path), imageIO="GDCMImageIO"))
        except RuntimeError as error:
            raise InputError(
                f"{source}: its pixel data ({syntax.name}) is damaged or unsupported. Export it again, uncompressed."
            ) from error
