"""Writing DICOM Segmentation objects, through highdicom."""

from collections.abc import Mapping
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage

from crfi_monai import __version__
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.dicom.derived import (
    LONG_STRING_LENGTH,
    SHORT_TEXT_LENGTH,
    SOFTWARE_NAME,
    UTF8_CHARACTER_SET,
    MaskProvenance,
    check_mask_shape,
    create_dataset,
    create_image_reference,
    describe_structure,
    get_content_title,
    get_derived_series_number,
    read_source_images,
    to_dicom_text,
)
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.volume import Volume
from crfi_monai.labels import LabelScheme, Structure

_SERIES_NUMBER_OFFSET = 10_000
_ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
_TISSUE = Code("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_SEGMENT_LABELS = {"tz": "TZ (whole central gland)", "gland": "Prostate"}
_SRGB_TO_XYZ_D50 = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
# highdicom rejects a lossy source without a ratio, and a patient with several IDs, so these are added afterwards.
_DEFERRED_KEYWORDS = (
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod", "PatientID", "PatientName"),
)


def write_seg(mask: Volume, series: Series, path: Path, scheme: LabelScheme, provenance: MaskProvenance) -> None:
    """Write a binary SEG with one segment for each class and one for the whole gland.

    Args:
        mask: the label map, on the grid of `read_series(series)`.
        series: the source images.
        path: the file to write.
        scheme: the classes of `mask`.
        provenance: the model, confidence and flags, for the descriptions.
    """
    check_mask_shape(mask, series)
    images = read_source_images(series)
    images_by_placeholder = {str(highdicom.UID()): image for image in images}
    # The segment axis is first in memory, because highdicom reads one frame of one segment at a time.
    segments = np.stack([structure.select(np.ascontiguousarray(mask.array.T)) for structure in scheme.structures])
    with suppress_warnings():
        seg = highdicom.seg.Segmentation(
            source_images=[_create_placeholder(image, uid) for uid, image in images_by_placeholder.items()],
            pixel_array=np.moveaxis(segments, 0, -1),
            segmentation_type="BINARY",
            segment_descriptions=[
                _describe_segment(number, structure, provenance)
                for number, structure in enumerate(scheme.structures, 1)
            ],
            series_instance_uid=highdicom.UID(),
            series_number=get_derived_series_number(series, _SERIES_NUMBER_OFFSET),
            series_description=provenance.describe_series(scheme),
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=SOFTWARE_NAME,
            manufacturer_model_name=SOFTWARE_NAME,
            software_versions=__version__,
            device_serial_number="none",
            content_label=get_content_title(scheme).upper().replace(" ", "_"),
            content_description=to_dicom_text(provenance.quality, LONG_STRING_LENGTH) or None,
        )
        _resolve_placeholders(seg, images_by_placeholder)
        seg.SpecificCharacterSet = UTF8_CHARACTER_SET
        with atomic_path(path) as temporary_path:
            seg.save_as(temporary_path)


def _create_placeholder(image: Dataset, uid: str) -> Dataset:
    """Return `image` as a classic MR image whose SOPInstanceUID is `uid`.

    highdicom accepts only classic images or one whole multi-frame file. With placeholders, any subset of the frames of
    any number of files takes the same path.
    """
    placeholder = create_dataset(SOPClassUID=MRImageStorage, SOPInstanceUID=uid, PatientID="", PatientName="")
    for element in image:
        if element.keyword not in placeholder and element.keyword not in _DEFERRED_KEYWORDS:
            placeholder.add(element)
    return placeholder


def _resolve_placeholders(seg: Dataset, images_by_placeholder: Mapping[str, Dataset]) -> None:
    """Replace each reference to a placeholder with the reference to its source image."""
    for groups in seg.PerFrameFunctionalGroupsSequence:
        for derivation in groups.get("DerivationImageSequence", []):
            for reference in derivation.SourceImageSequence:
                # Frames may share one item, which is then already resolved.
                if image := images_by_placeholder.get(reference.ReferencedSOPInstanceUID):
                    reference.update(create_image_reference(image))
    images = list(images_by_placeholder.values())
    instances = {image.SOPInstanceUID: image.SOPClassUID for image in images}
    references = [
        create_dataset(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)
        for instance_uid, class_uid in instances.items()
    ]
    seg.SourceImageSequence = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = references
    for keyword in _DEFERRED_KEYWORDS:
        if keyword in images[0]:
            seg[keyword] = images[0][keyword]


def _describe_segment(
    number: int, structure: Structure, provenance: MaskProvenance
) -> highdicom.seg.SegmentDescription:
    code = Code(structure.snomed[0], "SCT", structure.snomed[1]) if structure.snomed else None
    algorithm = highdicom.AlgorithmIdentificationSequence(
        SOFTWARE_NAME,
        _ARTIFICIAL_INTELLIGENCE,
        __version__,
        parameters={"model_id": provenance.model_id} if provenance.model_id else None,
    )
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=to_dicom_text(_SEGMENT_LABELS.get(structure.name, structure.title), LONG_STRING_LENGTH),
        segmented_property_category=_ANATOMICAL_STRUCTURE if code else _TISSUE,
        segmented_property_type=code or _TISSUE,
        algorithm_type=provenance.algorithm_type,
        algorithm_identification=algorithm,
    )
    description.SegmentAlgorithmName = provenance.algorithm
    text = f"{describe_structure(structure)}. {provenance.quality}"
    description.SegmentDescription = to_dicom_text(text.strip(), SHORT_TEXT_LENGTH)
    description.RecommendedDisplayCIELabValue = _to_dicom_lab(structure.colour)
    return description


def _to_dicom_lab(rgb: tuple[int, int, int]) -> list[int]:
    """Convert sRGB to DICOM's CIELab. highdicom 0.22, which MONAI Label requires, has no converter."""
    encoded = np.array(rgb) / 255
    linear = np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)
    x, y, z = np.cbrt(_SRGB_TO_XYZ_D50 @ linear / _SRGB_TO_XYZ_D50.sum(1)).tolist()
    return list(highdicom.color.CIELabColor(116 * y - 16, 500 * (x - y), 200 * (y - z)).value)
