"""What the objects derived from a series share: valid source attributes, provenance and descriptions."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, EnhancedMRImageStorage, MRImageStorage
from pydicom.valuerep import format_number_as_ds, validate_value

from crfi_monai import __version__
from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import PARSING_ERRORS, get_number, get_text, read_dataset
from crfi_monai.io.dicom.frames import compute_orientation
from crfi_monai.io.dicom.pixels import compute_slice_step
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.volume import Volume
from crfi_monai.labels import LabelScheme, Structure

SOFTWARE_NAME = "crfi-monai"
UTF8_CHARACTER_SET = "ISO_IR 192"
LONG_STRING_LENGTH = 64
SHORT_TEXT_LENGTH = 1024

# A derived object joins its study through these, so they are copied even if they are invalid.
_IDENTIFYING_KEYWORDS = ("PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
# These must be present, and are written empty if the source lacks a valid value.
_REQUIRED_KEYWORDS = (
    *("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "PositionReferenceIndicator"),
)
_OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription", "PatientAge")
PATIENT_AND_STUDY_KEYWORDS = (
    *("PatientID", "PatientName", "IssuerOfPatientID", "PatientBirthDate", "PatientSex", "PatientAge"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
)
"""The attributes from `read_source_images` that put a derived object in its study."""
_DESCRIPTIONS = {
    "pz": "Peripheral zone",
    "tz": "The whole central gland: all of the prostate but its peripheral zone",
    "gland": "Whole gland",
}


@dataclass(frozen=True)
class MaskProvenance:
    """How a mask was made.

    Args:
        model_id: identifies the weights and settings; empty if no model is known.
        automatic: whether the mask is the model's output without corrections.
        confidence: the model's confidence, from 0 to 1.
        flags: the messages of the quality flags.
    """

    model_id: str = ""
    automatic: bool = True
    confidence: float | None = None
    flags: tuple[str, ...] = ()

    @property
    def algorithm_type(self) -> str:
        return "AUTOMATIC" if self.automatic else "SEMIAUTOMATIC"

    @property
    def algorithm(self) -> str:
        """The software version and model ID, as a DICOM long string."""
        model = f" model {self.model_id}" if self.model_id else ""
        return to_dicom_text(f"{SOFTWARE_NAME} {__version__}{model}", LONG_STRING_LENGTH)

    @property
    def quality(self) -> str:
        """The confidence and the flags, or an empty string if there are neither."""
        confidence = [] if self.confidence is None else [f"Confidence {self.confidence:.2f}."]
        return " ".join([*confidence, f"Flags: {'; '.join(self.flags)}."] if self.flags else confidence)

    @property
    def notice(self) -> str:
        return f"{self.algorithm_type.capitalize()} segmentation. For research use only."

    def describe_output(self, title: str) -> str:
        """Return the series description of an SR or secondary capture, which has no algorithm type attribute."""
        return f"{title} ({self.algorithm_type.lower()}, research use only){', FLAGGED' if self.flags else ''}"

    def describe_series(self, scheme: LabelScheme) -> str:
        """Return the series description, which is the only text that most study browsers show."""
        parts = [f"{get_content_title(scheme)} (research use only)"]
        if self.confidence is not None:
            parts.append(f"confidence {self.confidence:.2f}")
        return ", ".join([*parts, "FLAGGED"] if self.flags else parts)


def get_content_title(scheme: LabelScheme) -> str:
    return "Prostate zones" if scheme.has_zones else "Prostate"


def describe_structure(structure: Structure) -> str:
    return _DESCRIPTIONS.get(structure.name, structure.name)


def to_dicom_text(text: str, max_bytes: int) -> str:
    """Return `text` without backslashes, which separate values, and truncated to `max_bytes` of UTF-8."""
    return text.replace("\\", "/").encode()[:max_bytes].decode(errors="ignore")


def create_dataset(**attributes: Any) -> Dataset:
    """Return a data set with the given keywords and values."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def get_derived_series_number(series: Series, offset: int) -> int:
    """Return a number above the scanner's own that ends in the number of `series`."""
    return offset + (series.number or 0) % 10_000


def check_mask_shape(mask: Volume, series: Series) -> None:
    """Raise `InputError` unless `mask` has the shape of the volume of `series`."""
    expected_shape = (*series.slices[0].shape[::-1], len(series.slices))
    if mask.array.shape != expected_shape:
        raise InputError(f"{series.title}: has shape {expected_shape}, but `mask` has shape {mask.array.shape}.")


def create_image_reference(image: Dataset) -> Dataset:
    """Return the sequence item that refers to one of the headers from `read_source_images`."""
    reference = create_dataset(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
    if "ReferencedFrameNumber" in image:
        reference.ReferencedFrameNumber = image.ReferencedFrameNumber
    return reference


def read_source_images(series: Series) -> list[Dataset]:
    """Return a valid single-frame header for each slice of `series`, in the order of its volume.

    Real headers often violate the standard in ways that highdicom rejects or copies, so these are built from repaired
    values. The header of a frame of a multi-frame file also has `ReferencedFrameNumber`.
    """
    for keyword in ("StudyInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
        if not series.get_text(keyword):
            raise InputError(f"{series.title}: has no {keyword}, which DICOM outputs need. Write NIfTI instead.")
    first = series.slices[0]
    slice_spacing = abs(float(compute_slice_step(series) @ first.normal))
    with suppress_warnings():
        try:
            header = read_dataset(first.path)
        except PARSING_ERRORS as error:
            raise InputError(f"{series.title}: slice 1 is no longer readable.") from error
        thickness = get_number(header, "SliceThickness", first.index_in_file) or 0
        shared = create_dataset(
            **_get_patient_and_study_attributes(header),
            **_get_compression_attributes(header),
            SpecificCharacterSet=UTF8_CHARACTER_SET,
            SOPClassUID=_get_sop_class(header),
            Modality=series.modality,
            SeriesNumber=series.number,
            Rows=first.shape[0],
            Columns=first.shape[1],
            PixelSpacing=_to_decimal_strings(first.pixel_spacing),
            ImageOrientationPatient=_to_decimal_strings(_orthonormalize(compute_orientation(series.slices))),
            SliceThickness=_to_decimal_strings([thickness if thickness > 0 else slice_spacing])[0],
            SpacingBetweenSlices=_to_decimal_strings([slice_spacing])[0],
        )
        images = []
        for frame in series.slices:
            image = create_dataset(
                SOPInstanceUID=frame.instance_uid, ImagePositionPatient=_to_decimal_strings(frame.position)
            )
            image.update(shared)
            if frame.index_in_file is not None:
                image.ReferencedFrameNumber = frame.index_in_file + 1
            images.append(image)
    return images


def _get_patient_and_study_attributes(header: Dataset) -> dict[str, str]:
    attributes = {keyword: get_text(header, keyword) for keyword in _IDENTIFYING_KEYWORDS}
    attributes |= {keyword: _get_valid_text(header, keyword) for keyword in _REQUIRED_KEYWORDS}
    attributes |= {keyword: text for keyword in _OPTIONAL_KEYWORDS if (text := _get_valid_text(header, keyword))}
    if attributes["PatientSex"] not in ("M", "F", "O"):
        attributes["PatientSex"] = ""
    # The first of these two attributes is valid only together with the second.
    method = _get_valid_text(header, "DeidentificationMethod")
    if method and get_text(header, "PatientIdentityRemoved") == "YES":
        attributes |= {"PatientIdentityRemoved": "YES", "DeidentificationMethod": method}
    return attributes


def _get_valid_text(header: Dataset, keyword: str) -> str:
    """Return the first value of an attribute, without the separators of a legacy date or time; empty if invalid."""
    text, vr = get_text(header, keyword).partition("\\")[0], dictionary_VR(keyword)
    try:
        if vr == "DA":
            text = re.sub(r"[-./]", "", text)
            datetime.strptime(text, "%Y%m%d")
        elif vr == "TM":
            text = text.replace(":", "")
        validate_value(vr, text, config.RAISE)
    except ValueError:
        return ""
    return text


def _get_compression_attributes(header: Dataset) -> dict[str, str]:
    if get_text(header, "LossyImageCompression") != "01":
        return {}
    keywords = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
    return {keyword: text for keyword in keywords if (text := _get_valid_text(header, keyword))}


def _get_sop_class(header: Dataset) -> str:
    """Return the SOP class of `header`, or the MR class that fits if an anonymizer has replaced it."""
    stated = UID(get_text(header, "SOPClassUID"))
    if "Image Storage" in stated.name:
        return stated
    return EnhancedMRImageStorage if "PerFrameFunctionalGroupsSequence" in header else MRImageStorage


def _orthonormalize(orientation: np.ndarray) -> np.ndarray:
    """Return the nearest orthonormal direction cosines, or `orientation` itself if validators accept it."""
    left, singular_values, right = np.linalg.svd(orientation.reshape(2, 3), full_matrices=False)
    return orientation if np.abs(singular_values - 1).max() < 2e-6 else np.asarray(left @ right).flatten()


def _to_decimal_strings(values: Any) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
