"""Writing RT Structure Sets."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import highdicom
import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from crfi_monai import __version__
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.contours import compute_ring_area, join_with_keyholes, trace_contours
from crfi_monai.io.dicom.derived import (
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
from crfi_monai.io.volume import LPS_TO_RAS, Volume
from crfi_monai.labels import LabelScheme, Structure

MIN_CONTOUR_AREA_MM2 = 5.0
# The limit of AAPM TG-263.
MAX_ROI_NAME_LENGTH = 16
_SERIES_NUMBER_OFFSET = 20_000
_DETACHED_STUDY_MANAGEMENT_CLASS = "1.2.840.10008.3.1.2.3.1"
_CONTOUR_DATA = Tag("ContourData")


def write_rtstruct(
    mask: Volume,
    series: Series,
    path: Path,
    scheme: LabelScheme,
    provenance: MaskProvenance,
    get_probability: Callable[[str], Volume] | None = None,
) -> None:
    """Write one ROI for each class and one for the whole gland. Islands and holes under 5 mm² are omitted.

    Args:
        mask: the label map, on the grid of `read_series(series)`.
        series: the source images.
        path: the file to write.
        scheme: the classes of `mask`.
        provenance: the model, confidence and flags, for the descriptions.
        get_probability: returns the probability map of a structure name, on the grid of `mask`. If given, contours
            follow its 0.5 level between the voxel centres. They enclose the same voxel centres in either case.
    """
    check_mask_shape(mask, series)
    images = read_source_images(series)
    with suppress_warnings():
        rtstruct = _create_structure_set(series, images, scheme, provenance)
    for number, structure in enumerate(scheme.structures, 1):
        probability = get_probability(structure.name).array if get_probability else None
        with suppress_warnings():
            _add_roi(rtstruct, number, structure, provenance, _create_contours(mask, structure, probability, images))
    with suppress_warnings(), atomic_path(path) as temporary_path:
        rtstruct.save_as(temporary_path)


def _create_structure_set(
    series: Series, images: Sequence[Dataset], scheme: LabelScheme, provenance: MaskProvenance
) -> Dataset:
    source = images[0]
    rtstruct = highdicom.base.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        series_instance_uid=highdicom.UID(),
        series_number=get_derived_series_number(series, _SERIES_NUMBER_OFFSET),
        sop_instance_uid=highdicom.UID(),
        sop_class_uid=RTStructureSetStorage,
        instance_number=1,
        modality="RTSTRUCT",
        manufacturer=SOFTWARE_NAME,
        # An explicit VR cannot hold a contour of over 64 KiB.
        transfer_syntax_uid=ImplicitVRLittleEndian,
        series_description=provenance.describe_series(scheme),
        software_versions=__version__,
    )
    rtstruct.copy_patient_and_study_information(source)
    for keyword in ("ContentDate", "ContentTime"):
        rtstruct.pop(Tag(keyword), None)
    referenced_series = create_dataset(
        SeriesInstanceUID=source.SeriesInstanceUID, ContourImageSequence=list(map(create_image_reference, images))
    )
    referenced_study = create_dataset(
        ReferencedSOPClassUID=_DETACHED_STUDY_MANAGEMENT_CLASS,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[referenced_series],
    )
    description = f"{provenance.algorithm}. {provenance.quality}".strip()
    now = datetime.now()
    rtstruct.update(
        create_dataset(
            SpecificCharacterSet=UTF8_CHARACTER_SET,
            OperatorsName="",
            FrameOfReferenceUID=source.FrameOfReferenceUID,
            PositionReferenceIndicator=source.PositionReferenceIndicator,
            StructureSetLabel=get_content_title(scheme),
            StructureSetDescription=to_dicom_text(description, SHORT_TEXT_LENGTH),
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                create_dataset(
                    FrameOfReferenceUID=source.FrameOfReferenceUID, RTReferencedStudySequence=[referenced_study]
                )
            ],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    return rtstruct


def _add_roi(
    rtstruct: Dataset, number: int, structure: Structure, provenance: MaskProvenance, contours: list[Dataset]
) -> None:
    rtstruct.StructureSetROISequence.append(
        create_dataset(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=rtstruct.FrameOfReferenceUID,
            ROIName=_get_roi_name(number, structure),
            ROIDescription=describe_structure(structure),
            ROIGenerationAlgorithm=provenance.algorithm_type,
            ROIGenerationDescription=provenance.algorithm,
        )
    )
    roi_contour = create_dataset(ReferencedROINumber=number, ROIDisplayColor=list(structure.colour))
    if contours:
        roi_contour.ContourSequence = contours
    rtstruct.ROIContourSequence.append(roi_contour)
    observation = create_dataset(
        ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="ORGAN", ROIInterpreter=""
    )
    if structure.snomed:
        code, meaning = structure.snomed
        observation.RTROIIdentificationCodeSequence = [
            create_dataset(CodeValue=code, CodingSchemeDesignator="SCT", CodeMeaning=meaning)
        ]
    rtstruct.RTROIObservationsSequence.append(observation)


def _get_roi_name(number: int, structure: Structure) -> str:
    name = "Prostate" if structure.name == "gland" else structure.title
    # The number keeps truncated names unique.
    suffix = f"_{number}"
    return name if len(name) <= MAX_ROI_NAME_LENGTH else name[: MAX_ROI_NAME_LENGTH - len(suffix)] + suffix


def _create_contours(
    mask: Volume, structure: Structure, probability: np.ndarray | None, images: Sequence[Dataset]
) -> list[Dataset]:
    min_area = MIN_CONTOUR_AREA_MM2 / (mask.spacing[0] * mask.spacing[1])
    contours = []
    for index, image in enumerate(images):
        selected = structure.select(mask.array[..., index])
        for rings in trace_contours(selected, None if probability is None else probability[..., index]):
            outer, *holes = rings
            holes = [hole for hole in holes if compute_ring_area(hole) >= min_area]
            if compute_ring_area(outer) - sum(map(compute_ring_area, holes)) < min_area:
                continue
            ring = join_with_keyholes([outer, *holes])
            points = apply_affine(LPS_TO_RAS @ mask.affine, np.column_stack([ring, np.full(len(ring), index)]))
            contour = create_dataset(
                ContourImageSequence=[create_image_reference(image)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(ring),
            )
            contour[_CONTOUR_DATA] = _encode_contour_data(points)
            contours.append(contour)
    return contours


def _encode_contour_data(points: np.ndarray) -> RawDataElement:
    text = "\\".join(f"{value:.4f}" for value in points.flatten().tolist())
    encoded = (text + " " * (len(text) % 2)).encode()
    return RawDataElement(_CONTOUR_DATA, "DS", len(encoded), encoded, 0, True, True)
