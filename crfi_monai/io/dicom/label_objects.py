"""SEG and RTSTRUCT files: which series they annotate, and their segments."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.tag import Tag

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import PARSING_ERRORS, get_text, read_dataset
from crfi_monai.io.dicom.privacy import suppress_warnings
from crfi_monai.io.dicom.rtstruct_reader import read_rtstruct_segments
from crfi_monai.io.dicom.seg_reader import read_seg_segments
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.errors import LabelError, LabelMismatchError
from crfi_monai.io.segment import SegmentSet
from crfi_monai.io.volume import DicomReference, Volume

_READERS = {"SEG": read_seg_segments, "RTSTRUCT": read_rtstruct_segments}
_TAGS = [
    Tag(keyword)
    for keyword in (
        *("SpecificCharacterSet", "Modality", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"),
        *("ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence"),
    )
]


@dataclass(frozen=True)
class LabelObject:
    """The identifiers in the header of a SEG or RTSTRUCT. One that the header lacks is empty."""

    path: Path
    modality: str
    patient_id: str
    study_uid: str
    frame_of_reference_uid: str
    referenced_series_uids: frozenset[str]

    def refers_to(self, series: Series) -> bool:
        """Return whether it names `series`, or names none and has the patient and frame of reference of `series`."""
        if self.referenced_series_uids:
            return series.series_uid in self.referenced_series_uids
        return series.reference == DicomReference(self.patient_id, self.frame_of_reference_uid)


def read_label_object(path: Path) -> LabelObject | None:
    """Return the identifiers of the DICOM file `path`, or None unless it is a parsable SEG or RTSTRUCT."""
    try:
        with suppress_warnings():
            header = read_dataset(path, tags=_TAGS)
            return _parse_identifiers(header, path) if get_text(header, "Modality") in _READERS else None
    except PARSING_ERRORS:
        return None


def read_dicom_segments(path: Path, grid: Volume | None) -> SegmentSet:
    """Read a SEG or RTSTRUCT. If `grid` comes from DICOM, its patient and frame of reference must match."""
    try:
        with suppress_warnings():
            dataset = read_dataset(path, pixels=True)
            identifiers = _parse_identifiers(dataset, path)
            if identifiers.modality not in _READERS:
                raise LabelError(
                    str(path),
                    f"is DICOM {identifiers.modality or 'without a modality'}, not a segmentation. "
                    "Give a SEG, an RTSTRUCT or a label map.",
                )
            reference = DicomReference(identifiers.patient_id, identifiers.frame_of_reference_uid)
            if grid is not None and grid.dicom is not None:
                _check_reference(reference, grid.dicom, path, grid.source)
            return _READERS[identifiers.modality](dataset, path, reference, grid)
    except InputError:
        raise
    except PARSING_ERRORS as error:
        raise LabelError(str(path), "is a truncated or damaged DICOM segmentation. Export it again.") from error


def _parse_identifiers(header: Dataset, path: Path) -> LabelObject:
    frames_of_reference = list(header.get("ReferencedFrameOfReferenceSequence", []))
    referenced_series = list(header.get("ReferencedSeriesSequence", []))
    for frame_of_reference in frames_of_reference:
        for study in frame_of_reference.get("RTReferencedStudySequence", []):
            referenced_series += study.get("RTReferencedSeriesSequence", [])
    uids = (get_text(item, "FrameOfReferenceUID") for item in (*frames_of_reference, header))
    return LabelObject(
        path=path,
        modality=get_text(header, "Modality"),
        patient_id=get_text(header, "PatientID"),
        study_uid=get_text(header, "StudyInstanceUID"),
        frame_of_reference_uid=next(filter(None, uids), ""),
        referenced_series_uids=frozenset(get_text(item, "SeriesInstanceUID") for item in referenced_series) - {""},
    )


def _check_reference(actual: DicomReference, expected: DicomReference, path: Path, scan_name: str) -> None:
    for keyword, actual_value, expected_value in (
        ("PatientID", actual.patient_id, expected.patient_id),
        ("FrameOfReferenceUID", actual.frame_of_reference_uid, expected.frame_of_reference_uid),
    ):
        if actual_value and expected_value and actual_value != expected_value:
            raise LabelMismatchError(
                str(path), f"has another {keyword} than {scan_name}. Give the series that it was drawn on."
            )
