"""Writing TID 1500 measurement reports, through highdicom."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import highdicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from crfi_monai import __version__
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.dicom.derived import (
    LONG_STRING_LENGTH,
    SOFTWARE_NAME,
    UTF8_CHARACTER_SET,
    MaskProvenance,
    create_dataset,
    describe_structure,
    get_derived_series_number,
    read_source_images,
    to_dicom_text,
)
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.series import Series
from crfi_monai.labels import LabelScheme, Structure

PRIVATE_SCHEME = "99CRFI"
_SERIES_NUMBER_OFFSET = 30_000
_MILLILITRE = Code("mL", "UCUM", "milliliter")
_MILLIMETRE = Code("mm", "UCUM", "millimeter")
_NO_UNIT = Code("1", "UCUM", "no units")
_DEVICE = Code("121007", "DCM", "Device")
_COMMENT = Code("121106", "DCM", "Comment")
_PROSTATE_MRI = Code("30675-3", "LN", "MR Prostate")
_QUALITY_FLAG = Code("quality_flag", PRIVATE_SCHEME, "Quality flag")
# The concept and the unit of each table column. A structure's columns start with its name.
_STRUCTURE_COLUMNS = {
    "ml": (Code("118565006", "SCT", "Volume"), _MILLILITRE),
    "ml_low": (Code("ml_low", PRIVATE_SCHEME, "Volume, lower limit of the 90% interval"), _MILLILITRE),
    "ml_high": (Code("ml_high", PRIVATE_SCHEME, "Volume, upper limit of the 90% interval"), _MILLILITRE),
}
_GLAND_COLUMNS = {
    column: (Code(column, PRIVATE_SCHEME, meaning), unit)
    for column, meaning, unit in (
        ("width_mm", "Transverse diameter", _MILLIMETRE),
        ("front_to_back_mm", "Anteroposterior diameter", _MILLIMETRE),
        ("length_mm", "Craniocaudal diameter", _MILLIMETRE),
        ("ellipsoid_ml", "Ellipsoid volume", _MILLILITRE),
        ("tz_fraction", "TZ fraction of the gland volume", _NO_UNIT),
        ("confidence", "Model confidence", _NO_UNIT),
    )
}


@dataclass(frozen=True)
class ReportContent:
    """What a report states.

    Args:
        scheme: the structures, each of which becomes a measurement group.
        values: the rounded numbers by column of `measurements.csv`. An unknown number is absent.
        flag_codes: the code of each message in `MaskProvenance.flags`.
    """

    scheme: LabelScheme
    values: Mapping[str, float]
    flag_codes: Sequence[str] = ()


def write_sr(content: ReportContent, series: Series, path: Path, provenance: MaskProvenance) -> None:
    """Write an unverified Comprehensive SR with one TID 1501 measurement group for each structure.

    Args:
        content: the numbers and flag codes.
        series: the source images.
        path: the file to write.
        provenance: the model and the flag messages.
    """
    images = list({image.SOPInstanceUID: image for image in read_source_images(series)}.values())
    # highdicom rejects a patient with several IDs, so the patient is added afterwards.
    patient = {keyword: images[0].get(keyword) for keyword in ("PatientID", "PatientName")}
    with suppress_warnings():
        first_image = create_dataset(**dict.fromkeys(patient, ""))
        first_image.update({tag: element for tag, element in images[0].items() if tag not in first_image})
        structures = (content.scheme.gland, *content.scheme.structures[:-1])
        report = sr.MeasurementReport(
            observation_context=_create_observation_context(),
            procedure_reported=_PROSTATE_MRI,
            imaging_measurements=[_create_group(each, content, series, images, provenance) for each in structures],
        )
        document = sr.ComprehensiveSR(
            evidence=[first_image, *images[1:]],
            content=report[0],
            series_instance_uid=highdicom.UID(),
            series_number=get_derived_series_number(series, _SERIES_NUMBER_OFFSET),
            series_description=provenance.describe_output("Prostate volumes"),
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=SOFTWARE_NAME,
            manufacturer_model_name=SOFTWARE_NAME,
            software_versions=__version__,
            is_complete=True,
        )
        document.update(create_dataset(**patient, SpecificCharacterSet=UTF8_CHARACTER_SET))
        document.CodingSchemeIdentificationSequence = [
            create_dataset(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName=f"{SOFTWARE_NAME} table columns")
        ]
        with atomic_path(path) as temporary_path:
            document.save_as(temporary_path)


def _create_observation_context() -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=[SOFTWARE_NAME]), name=SOFTWARE_NAME)
    observer = sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device)
    return sr.ObservationContext(observer_device_context=observer)


def _create_group(
    structure: Structure, content: ReportContent, series: Series, images: Sequence[Dataset], provenance: MaskProvenance
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Return the group of `structure`. The gland's also holds the diameters, the flags and the image references."""
    is_gland = structure == content.scheme.gland
    columns = {f"{structure.name}_{suffix}": concept for suffix, concept in _STRUCTURE_COLUMNS.items()}
    measurements = [
        sr.Measurement(name, content.values[column], unit)
        for column, (name, unit) in (columns | _GLAND_COLUMNS if is_gland else columns).items()
        if column in content.values
    ]
    flags = [
        sr.QualitativeEvaluation(_QUALITY_FLAG, Code(code, PRIVATE_SCHEME, to_dicom_text(message, LONG_STRING_LENGTH)))
        for code, message in zip(content.flag_codes, provenance.flags, strict=True)
        if is_gland
    ]
    references = [
        sr.SourceImageForMeasurementGroup(each.SOPClassUID, each.SOPInstanceUID) for each in images if is_gland
    ]
    site = Code(structure.snomed[0], "SCT", structure.snomed[1]) if structure.snomed else None
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(highdicom.UID(), structure.title),
        finding_sites=[sr.FindingSite(site)] if site else None,
        measurements=measurements or None,
        qualitative_evaluations=flags or None,
        source_images=references or None,
    )
    sentences = [f"{describe_structure(structure)}."]
    if is_gland:
        sentences += [
            provenance.notice,
            f"Made by {provenance.algorithm} from {series.short_title}.",
            provenance.quality,
        ]
    if f"{structure.name}_ml" not in content.values:
        sentences.append("Not measured: the scan does not show the whole gland.")
    comment = " ".join(filter(None, sentences))
    group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, comment, sr.RelationshipTypeValues.CONTAINS))
    return group
