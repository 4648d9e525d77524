"""Grouping DICOM files into series, from their headers alone."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import EnhancedMRImageStorage, MediaStorageDirectoryStorage, MRImageStorage

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import FUNCTIONAL_GROUP_KEYWORDS, PARSING_ERRORS, get_number, get_text, read_dataset
from crfi_monai.io.dicom.frames import Frame, group_by_position, iterate_frames, select_stack
from crfi_monai.io.dicom.privacy import redact_name, suppress_warnings
from crfi_monai.io.volume import DicomReference

logger = logging.getLogger(__name__)

_TAGS = [
    Tag(keyword)
    for keyword in (
        *("SpecificCharacterSet", "PatientID", "PatientName", "StudyInstanceUID", "StudyDate", "StudyTime"),
        *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SeriesNumber"),
        *("SeriesTime", "SeriesDate", "SeriesDescription", "ProtocolName", "Manufacturer", "Modality", "ImageType"),
        *("ScanningSequence", "ScanOptions", "EchoTime", "RepetitionTime", "InversionTime", "DiffusionBValue"),
        *("EchoPlanarPulseSequence", "SpectrallySelectedSuppression", "AcquisitionContrast", "ComplexImageComponent"),
        *("Rows", "Columns", "SamplesPerPixel", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
        *FUNCTIONAL_GROUP_KEYWORDS,
    )
]
# One SeriesInstanceUID may cover several images of the same slices. These values of ImageType tell them apart.
_COMPONENT_BY_IMAGE_TYPE = {
    "LOCALIZER": "localizer",
    **dict.fromkeys(["P", "PHASE", "PHASE MAP", "PHASE_MAP"], "phase"),
    **dict.fromkeys(["R", "REAL"], "real"),
    **dict.fromkeys(["I", "IMAGINARY"], "imaginary"),
    **dict.fromkeys(["W", "WATER"], "water"),
    **dict.fromkeys(["F", "FAT"], "fat"),
    **dict.fromkeys(["OP", "OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE"], "opposed-phase"),
    **dict.fromkeys(["ADC", "ADC_UNSPECIFIED"], "adc"),
    "EADC": "exponential adc",
}
_MIN_FILES_FOR_PROGRESS_BAR = 500
_ECHO_TOLERANCE_MS = 0.5
_ECHO_RELATIVE_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Series:
    """The frames that share a patient, a SeriesInstanceUID, an echo time and an image component.

    Args:
        header: selected attributes of one representative file.
        header_frame_index: the index of a representative frame in that file, or None if it is a classic image.
        echo_time: TE in whole milliseconds, if stated.
        component: `phase`, `water`, `adc` and so on, or an empty string for an ordinary magnitude image.
        frames: every frame that has a position.
        stack: the largest set of parallel `frames`, sorted along their normal. It omits a scanner's locator frame.
        paths: the files, without duplicates of an image.
    """

    header: Dataset
    header_frame_index: int | None
    echo_time: int | None
    component: str
    frames: list[Frame]
    stack: list[Frame]
    paths: list[Path]

    def __repr__(self) -> str:
        return f"Series({self.title})"

    def get_text(self, keyword: str) -> str:
        """Return an attribute as text, or an empty string if it is absent."""
        with suppress_warnings():
            return get_text(self.header, keyword, self.header_frame_index)

    def get_number(self, keyword: str) -> float | None:
        with suppress_warnings():
            return get_number(self.header, keyword, self.header_frame_index)

    @cached_property
    def patient_id(self) -> str:
        return self.get_text("PatientID")

    @cached_property
    def study_uid(self) -> str:
        return self.get_text("StudyInstanceUID")

    @cached_property
    def study_date(self) -> str:
        return self.get_text("StudyDate")

    @cached_property
    def series_uid(self) -> str:
        return self.get_text("SeriesInstanceUID")

    @cached_property
    def modality(self) -> str:
        return self.get_text("Modality")

    @cached_property
    def number(self) -> int | None:
        text = self.get_text("SeriesNumber")
        return int(text) if text.isdecimal() else None

    @cached_property
    def reference(self) -> DicomReference:
        return DicomReference(self.patient_id, self.get_text("FrameOfReferenceUID"))

    @property
    def key(self) -> str:
        """Identifies the series, wherever its files are stored."""
        return "|".join([self.patient_id, self.study_uid, self.series_uid, str(self.echo_time or ""), self.component])

    @cached_property
    def description(self) -> str:
        """The series description or protocol name, without the patient's name."""
        description = self.get_text("SeriesDescription") or self.get_text("ProtocolName")
        name = self.get_text("PatientName")
        return description if name == self.patient_id else redact_name(description, name)

    @property
    def study_title(self) -> str:
        return f"patient {self.patient_id or '(no ID)'}, study of {self.study_date or '(no date)'}"

    @property
    def short_title(self) -> str:
        return f"series {self.get_text('SeriesNumber') or '(no number)'} ({self.description or self.modality})"

    @property
    def title(self) -> str:
        return f"{self.study_title}, {self.short_title}"

    @cached_property
    def slices(self) -> list[Frame]:
        """One frame for each slice of the volume, in its order."""
        return [group[0] for group in group_by_position(self.stack)]


class _Image(NamedTuple):
    """A frame, or a file without geometry, with the attributes that assign it to a series."""

    path: Path
    header: Dataset
    header_frame_index: int | None
    frame: Frame | None
    echo_time: float
    component: str


def find_series(files: Sequence[Path], on_error: Callable[[Path, InputError], None] | None = None) -> list[Series]:
    """Group DICOM files into series. Copies of an image count once, and a DICOMDIR is ignored.

    Args:
        files: the DICOM files.
        on_error: called with each file that cannot be parsed and the cause, whose message does not contain the path.
            By default the cause is logged.
    """
    images_by_series: dict[tuple[str, ...], dict[object, _Image]] = defaultdict(dict)
    representatives: dict[object, _Image] = {}
    for path in _show_progress(files):
        try:
            with suppress_warnings():
                series_key, images = _read_images(path)
        except InputError as error:
            (on_error or _log_error)(path, error)
            continue
        for image in images:
            frame = image.frame
            # Similar images share one header, so that memory grows by about a kilobyte for each further file.
            plane = (frame.shape, *(round(cosine, 1) for cosine in frame.orientation)) if frame else None
            similar = representatives.setdefault((series_key, image.component, round(image.echo_time), plane), image)
            image = image._replace(header=similar.header, header_frame_index=similar.header_frame_index)
            identity = (frame.instance_uid or path, frame.index_in_file, frame.position) if frame else path
            images_by_series[*series_key, image.component].setdefault(identity, image)
    return [
        _build_series(echo) for images in images_by_series.values() for echo in _split_echoes(list(images.values()))
    ]


def _show_progress(files: Sequence[Path]) -> Iterable[Path]:
    # Creating a progress bar starts a multiprocessing resource tracker, which is another Python process.
    if len(files) < _MIN_FILES_FOR_PROGRESS_BAR:
        return files
    from tqdm import tqdm

    return tqdm(files, "Reading DICOM headers", unit="file", disable=None, leave=False)


def _log_error(path: Path, error: InputError) -> None:
    logger.warning("%s: %s", path.name, error)


def _read_images(path: Path) -> tuple[tuple[str, ...], list[_Image]]:
    try:
        header = read_dataset(path, tags=_TAGS)
        if header.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
            return (), []
        key = tuple(get_text(header, keyword) for keyword in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID"))
        frames: list[Frame | None] = list(iterate_frames(header, path))
        is_mr_image = header.get("SOPClassUID") in (MRImageStorage, EnhancedMRImageStorage)
        # pydicom reads a truncated header without an error, up to its last complete attribute.
        is_truncated = is_mr_image and not frames and ("ImagePositionPatient" in header or "Rows" not in header)
    except PermissionError as error:
        raise InputError("is a DICOM file without read permission.") from error
    except PARSING_ERRORS as error:
        raise InputError("is a DICOM file whose header is damaged. Export it again.") from error
    if not key[-1] or is_truncated:
        missing = "its image geometry" if key[-1] else "a SeriesInstanceUID"
        raise InputError(f"is a DICOM file without {missing}, so its header is truncated or damaged. Export it again.")
    images = []
    for frame in frames or [None]:
        index = frame.index_in_file if frame else None
        echo_time = get_number(header, "EchoTime", index) or 0.0
        images.append(
            _Image(path, header, index, frame, echo_time if 0 < echo_time < 1e6 else 0.0, _get_component(header, index))
        )
    return key, images


def _get_component(header: Dataset, frame_index: int | None) -> str:
    values = get_text(header, "ImageType", frame_index).upper().split("\\")[2:]
    values.append(get_text(header, "ComplexImageComponent", frame_index))
    return next((_COMPONENT_BY_IMAGE_TYPE[value] for value in values if value in _COMPONENT_BY_IMAGE_TYPE), "")


def _split_echoes(images: list[_Image]) -> list[list[_Image]]:
    """Split `images` at each step in echo time that exceeds its variation between the slices of one echo."""
    echoes: list[list[_Image]] = []
    for image in sorted(images, key=lambda image: image.echo_time):
        tolerance = max(_ECHO_TOLERANCE_MS, _ECHO_RELATIVE_TOLERANCE * image.echo_time)
        if echoes and image.echo_time - echoes[-1][-1].echo_time <= tolerance:
            echoes[-1].append(image)
        else:
            echoes.append([image])
    return echoes


def _build_series(images: list[_Image]) -> Series:
    frames = [image.frame for image in images if image.frame]
    stack = select_stack(frames)
    first_frame = stack[0] if stack else None
    representative = next(image for image in images if image.frame is first_frame)
    return Series(
        header=representative.header,
        header_frame_index=representative.header_frame_index,
        echo_time=round(statistics.median(image.echo_time for image in images)) or None,
        component=representative.component,
        frames=frames,
        stack=stack,
        paths=sorted({image.path for image in images}),
    )
