"""Converting DICOMweb metadata to files."""

from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import PARSING_ERRORS


def write_json_header(instance: dict[str, Any], path: Path) -> Path:
    """Write the public attributes of an instance's DICOM JSON as a file, which `find_series` can read."""
    try:
        header = Dataset.from_json(
            {tag: value for tag, value in instance.items() if int(tag[:4], 16) in range(8, 0x7FE0, 2)},
            bulk_data_uri_handler=lambda _uri: None,
        )
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.SpecificCharacterSet = "ISO_IR 192"
        header.save_as(path)
    except PARSING_ERRORS as error:
        raise InputError("its metadata is malformed.") from error
    return path
