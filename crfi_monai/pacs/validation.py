"""Checking a received instance before it is acknowledged."""

import io
import zlib
from enum import IntEnum

import pydicom
from pydicom import Dataset
from pydicom.uid import UID

from crfi_monai.io.dicom.datasets import PARSING_ERRORS, get_number, get_text
from crfi_monai.io.dicom.derived import SOFTWARE_NAME


class StoreStatus(IntEnum):
    """The C-STORE statuses of PS3.4 table B.2-1."""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    DOES_NOT_MATCH_SOP_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000


class InstanceRefusedError(Exception):
    """An instance is refused with `status`. The message never quotes the data set, which may hold a name."""

    def __init__(self, status: StoreStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_inflated_size(deflated: bytes, max_bytes: int) -> None:
    """Raise `InstanceRefusedError` if a deflated data set is damaged, or inflates to more than `max_bytes`."""
    try:
        size = len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, max_bytes + 1))
    except zlib.error as error:
        raise InstanceRefusedError(StoreStatus.CANNOT_UNDERSTAND, "its deflated data set is damaged") from error
    if size > max_bytes:
        raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, f"it inflates to over {max_bytes / 1e6:g} MB")


def parse_instance(content: bytes, sop_class: UID) -> Dataset:
    """Return the data set of the file `content`, which was sent as `sop_class`. Raises `InstanceRefusedError`."""
    try:
        dataset = pydicom.dcmread(io.BytesIO(content))
        for keyword in ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
            if not get_text(dataset, keyword):
                raise InstanceRefusedError(StoreStatus.DOES_NOT_MATCH_SOP_CLASS, f"it has no {keyword}")
        if dataset.SOPClassUID != sop_class:
            raise InstanceRefusedError(StoreStatus.DOES_NOT_MATCH_SOP_CLASS, "its SOPClassUID is not the request's")
        if "MR Image Storage" in sop_class.name and not _has_all_pixels(dataset):
            raise InstanceRefusedError(StoreStatus.CANNOT_UNDERSTAND, "its pixel data is missing or truncated")
    except PARSING_ERRORS as error:
        raise InstanceRefusedError(StoreStatus.CANNOT_UNDERSTAND, "its data set cannot be parsed") from error
    return dataset


def is_own_result(dataset: Dataset) -> bool:
    return get_text(dataset, "Manufacturer") == SOFTWARE_NAME


def _has_all_pixels(dataset: Dataset) -> bool:
    size = len(dataset.get("PixelData") or b"")
    if size == 0 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        return size > 0
    frame_count = get_number(dataset, "NumberOfFrames") or 1
    return bool(size * 8 >= dataset.Rows * dataset.Columns * dataset.BitsAllocated * frame_count)
