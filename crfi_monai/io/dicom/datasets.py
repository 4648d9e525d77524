"""Reading DICOM data sets and their attributes, tolerating the deviations that real exports have."""

import io
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.tag import Tag

from crfi_monai.io.dicom.detection import MAGIC, PREAMBLE_LENGTH

PARSING_ERRORS = (
    *(InvalidDicomError, BytesLengthException, OSError, EOFError, struct.error, zlib.error),
    *(ValueError, TypeError, AttributeError, LookupError, OverflowError, RuntimeError),
)
"""What pydicom raises for a malformed file. It converts values lazily, so any attribute access can raise these."""

FUNCTIONAL_GROUP_KEYWORDS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
# For each attribute of a classic image: the functional group of an enhanced image that holds it, and its keyword there.
_FUNCTIONAL_GROUPS = {
    keyword: (Tag(sequence), inner_keyword or keyword)
    for keyword, sequence, inner_keyword in (
        ("ImagePositionPatient", "PlanePositionSequence", None),
        ("ImageOrientationPatient", "PlaneOrientationSequence", None),
        ("PixelSpacing", "PixelMeasuresSequence", None),
        ("SpacingBetweenSlices", "PixelMeasuresSequence", None),
        ("SliceThickness", "PixelMeasuresSequence", None),
        ("EchoTime", "MREchoSequence", "EffectiveEchoTime"),
        ("RepetitionTime", "MRTimingAndRelatedParametersSequence", None),
        ("InversionRecovery", "MRModifierSequence", None),
        ("InversionTime", "MRModifierSequence", "InversionTimes"),
        ("SpectrallySelectedSuppression", "MRModifierSequence", None),
        ("DiffusionBValue", "MRDiffusionSequence", None),
        ("ImageType", "MRImageFrameTypeSequence", "FrameType"),
        ("ComplexImageComponent", "MRImageFrameTypeSequence", None),
        ("AcquisitionContrast", "MRImageFrameTypeSequence", None),
        ("RescaleSlope", "PixelValueTransformationSequence", None),
        ("RescaleIntercept", "PixelValueTransformationSequence", None),
        ("RescaleType", "PixelValueTransformationSequence", None),
        ("ReferencedSegmentNumber", "SegmentIdentificationSequence", None),
    )
}


def read_dataset(path: Path, *, pixels: bool = False, tags: list[Any] | None = None) -> Dataset:
    """Read a DICOM file, with or without a preamble. Call it inside `privacy.suppress_warnings`.

    Args:
        path: the file.
        pixels: whether to read the pixel data.
        tags: the only top-level attributes to read; by default, all.
    """
    with path.open("rb") as file:
        # pydicom reads a file that lacks both the preamble and the magic number, but not one that lacks only the first.
        starts_with_magic = file.read(len(MAGIC)) == MAGIC
        file.seek(0)
        stream = io.BytesIO(bytes(PREAMBLE_LENGTH) + file.read()) if starts_with_magic else file
        return pydicom.dcmread(stream, stop_before_pixels=not pixels, specific_tags=tags, force=True)


def get_functional_groups(dataset: Dataset, frame_index: int | None) -> list[Dataset]:
    """Return the per-frame and then the shared functional groups of a frame. A classic image has none."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    return [per_frame[frame_index or 0], *dataset.get("SharedFunctionalGroupsSequence", [])] if per_frame else []


def get_value(dataset: Dataset, keyword: str, frame_index: int | None = None) -> Any:
    """Return an attribute of a classic image or of a frame of an enhanced image, or None if it is absent."""
    if frame_index is not None and keyword in _FUNCTIONAL_GROUPS:
        sequence_tag, inner_keyword = _FUNCTIONAL_GROUPS[keyword]
        for groups in get_functional_groups(dataset, frame_index):
            items = groups[sequence_tag].value if sequence_tag in groups else None
            if items and inner_keyword in items[0]:
                return items[0].get(inner_keyword)
    return dataset.get(keyword)


def get_values(dataset: Dataset, keyword: str, frame_index: int | None = None) -> list[Any]:
    """Return an attribute as a list, whatever its multiplicity."""
    value = get_value(dataset, keyword, frame_index)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return list(value)
    return [] if value is None else [value]


def get_text(dataset: Dataset, keyword: str, frame_index: int | None = None) -> str:
    """Return the printable characters of an attribute, with a backslash between values as in the file."""
    try:
        text = "\\".join(map(str, get_values(dataset, keyword, frame_index)))
    except PARSING_ERRORS:
        return ""
    return "".join(filter(str.isprintable, text)).strip()


def get_number(dataset: Dataset, keyword: str, frame_index: int | None = None) -> float | None:
    """Return the first value of a numeric attribute, or None if it is absent, empty or malformed."""
    try:
        return float(get_values(dataset, keyword, frame_index)[0])
    except PARSING_ERRORS:
        return None
