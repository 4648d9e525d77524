"""Which patient and visit a scan belongs to, from its DICOM header or from its path."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from datetime import date
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from crfi_monai.io.dicom.acquisition import Acquisition
from crfi_monai.io.names import LABEL_WORDS, LESION_WORDS, SEQUENCE_WORD, escape_undecodable, split_words

if TYPE_CHECKING:
    from crfi_monai.io.dicom.series import Series

_WORD_START, _WORD_END = r"(?<![^\W_])", r"(?![^\W_])"
_BIDS_SUBJECT = re.compile(rf"{_WORD_START}sub-[A-Za-z0-9]+")
_PICAI_NAME = re.compile(r"(\d{5})_(\d{7})(?:_.*)?")
# nnU-Net appends a channel to a name that ends in the case's number.
_CHANNEL_SUFFIX = re.compile(r"(?i)(?<=\d)(?<!t2)_000\d$")
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_VISIT = re.compile(
    rf"(?i){_WORD_START}(?:ses-[a-z0-9]+|(?:ses|session|visit|tp|timepoint)[ _-]?\d+"
    rf"|(?:baseline|follow[ _-]?up)(?:[ _-]?\d+)?){_WORD_END}"
)
# As the name of a directory these are visits. Within a file name they can be part of the patient's ID.
_VISIT_DIRECTORY = re.compile(r"(?i)(?:v|fu|mri?|year|month)[ _-]?\d{1,2}|pre|post")
_SUBDIRECTORY_VISIT = re.compile(r"(?i)(?:study|exam|scan)[ _-]?\d{1,2}|(?:19|20)\d\d")
_CASE_NUMBER = re.compile(r"(?i)(?:case|patient|pat|subject|id|p)[ _-]?\d+|0\d+|(?!19|20)\d{4,}")
_SERIES_NUMBER = re.compile(r"(?i)(?:(?:scan|image|img|series|mri?|volume)[ _-]?)?[1-9]\d{0,3}")
_PREFIXED_NUMBER = re.compile(r"(?i)[a-z]+[_-]?(?!(?:19|20)\d\d$)\d{3,}")
_FORMAT_WORD = re.compile(r"anat|nii|nifti|nrrd|mha|mri?|mpmri|img|image|scan|volume|prostate|pelvis|converted|wip")
_COLLECTION_WORD = re.compile(
    r"(?:cohort|batch|site|cent(?:er|re)|hospital|dataset|task|fold)\w*|images(?:tr|ts)?|labels(?:tr|ts)?|masks|scans"
    r"|data|rawdata|studies|cases|patients|inputs?|train|training|test|valid|tmp|desktop|downloads|documents"
)


@dataclass(frozen=True)
class Identity:
    """The patient and visit of a scan. An unknown field is empty.

    Args:
        patient_id: the DICOM `PatientID`, or the ID in the file's name or directory.
        visit: a label that tells the patient's studies apart, such as `ses-2`.
        study_date: YYYYMMDD.
        site: for an ID from a path, the directory that holds the patient. Equal IDs of two sites are two patients.
        series_number: the DICOM `SeriesNumber`.
        series_description: the DICOM description, without the patient's name.
        primary: False for an axial T2 series that was repeated later in its study.
        acquisition: what ranks a DICOM series against those that other runs have segmented.
    """

    patient_id: str = ""
    visit: str = ""
    study_date: str = ""
    site: str = ""
    series_number: str = ""
    series_description: str = ""
    primary: bool = True
    acquisition: Acquisition | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Identity":
        values = {field.name: content[field.name] for field in fields(cls) if field.name in content}
        acquisition = content.get("acquisition")
        values["acquisition"] = Acquisition(**acquisition) if acquisition else None
        return cls(**values)


def identify_series(series: "Series", *, primary: bool = True, acquisition: Acquisition | None = None) -> Identity:
    """Return the identity in a DICOM header. An undated study's visit is a digest of its `StudyInstanceUID`."""
    study_date = find_date(series.get_text("StudyDate"))
    study_digest = hashlib.sha256(series.get_text("StudyInstanceUID").encode()).hexdigest()[:8]
    return Identity(
        patient_id=series.get_text("PatientID"),
        visit="" if study_date else f"study-{study_digest}",
        study_date=study_date,
        series_number=series.get_text("SeriesNumber"),
        series_description=series.description,
        primary=primary,
        acquisition=acquisition,
    )


def identify_path(stem: PurePath) -> Identity:
    """Return the identity in a path without its extension. It does not depend on which other files exist.

    The patient is the BIDS subject, the PI-CAI patient, the ID that starts the file name, or else the nearest
    directory that is not named after a visit, a sequence or a file format.
    """
    name, *directories = (
        unicodedata.normalize("NFC", escape_undecodable(part)) for part in reversed(stem.parts) if part != stem.anchor
    )
    if picai := _PICAI_NAME.fullmatch(name):
        return Identity(patient_id=picai[1], visit=picai[2])
    patient_id = _find_patient_id(name)
    levels = [index for index in range(len(directories)) if not _is_below_patient(directories[index:])]
    level = levels[0] if levels else len(directories)
    directory = directories[level] if levels else ""
    directory_id = "" if _is_collection(directory) else _strip_visit(directory)
    is_series_number = _SERIES_NUMBER.fullmatch(patient_id) and is_patient_directory(directory_id)
    if directory_id and (
        not patient_id or is_series_number or (_has_digit(directory_id) and not _has_digit(patient_id))
    ):
        patient_id = directory_id
    in_patient_directory = bool(directory_id) and directory_id.casefold() in patient_id.casefold()
    site = directories[levels[1]] if in_patient_directory and len(levels) > 1 else directory
    # A visit can be above the patient (baseline/102/t2), but a date there is that of an export or a batch.
    own_parts = [name, *directories[: level + 1]] if in_patient_directory else [name]
    visit_parts = directories[:level]
    if in_patient_directory and len(levels) > 1:
        visit_parts += directories[level + 1 : levels[1]]
    visits = [match[0] for part in (name, *own_parts, *visit_parts) if (match := _VISIT.search(part))]
    visits += [part for part in visit_parts if _VISIT_DIRECTORY.fullmatch(part) or _SUBDIRECTORY_VISIT.fullmatch(part)]
    dates = [found for part in own_parts if (found := find_date(part.replace(patient_id, "", 1)))]
    return Identity(patient_id, visits[0] if visits else "", dates[0] if dates else "", site if patient_id else "")


def find_date(text: str) -> str:
    """Return the first valid year-month-day date in `text` as YYYYMMDD, or an empty string."""
    for match in _DATE.finditer(text):
        try:
            return date(int(match[1]), int(match[3]), int(match[4])).strftime("%Y%m%d")
        except ValueError:
            continue
    return ""


def _find_patient_id(name: str) -> str:
    """Return the part of a file name that precedes its visit and sequence, or an empty string."""
    if subject := _BIDS_SUBJECT.search(name):
        return subject[0]
    name = _CHANNEL_SUFFIX.sub("", name)
    for word in re.finditer(r"[^\W_]+", name):
        lowercase = word[0].casefold()
        if (
            SEQUENCE_WORD.fullmatch(lowercase)
            or lowercase in LABEL_WORDS
            or (word.start() and lowercase in LESION_WORDS)
        ):
            prefix, suffix = name[: word.start()], name[word.end() + 1 :]
            if not prefix and _CASE_NUMBER.fullmatch(suffix) and not find_date(suffix):
                return name if suffix.isdecimal() else suffix
            name = prefix
            break
    name = _strip_visit(name)
    is_generic = all(_FORMAT_WORD.fullmatch(word) or word in LESION_WORDS for word in split_words(name))
    return "" if is_generic or (_DATE.fullmatch(name) and find_date(name)) else name


def _strip_visit(name: str) -> str:
    """Return the part of `name` that precedes a visit label or a date."""
    starts = [match.start() for match in _VISIT.finditer(name)]
    starts += [match.start() for match in _DATE.finditer(name) if match.start() and find_date(match[0])]
    return name[: min(starts, default=len(name))].strip(" _-.")


def _is_below_patient(directories: list[str]) -> bool:
    """Whether the first of `directories`, which run from the file to the root, names a visit, sequence or format."""
    name, parent = directories[0], directories[1] if len(directories) > 1 else ""
    words = split_words(name)
    if _VISIT.fullmatch(name) or _VISIT_DIRECTORY.fullmatch(name) or (_DATE.match(name) and find_date(name)):
        return True
    if _SUBDIRECTORY_VISIT.fullmatch(name):
        return _has_digit(parent) and not _is_collection(parent)
    # A series directory is named like `t2_tse_tra` or `5-t2_tse_tra`.
    words = words[1:] if len(words) > 2 and words[0].isdecimal() and len(words[0]) < 3 else words
    return bool(words) and (SEQUENCE_WORD.fullmatch(words[0]) is not None or all(map(_FORMAT_WORD.fullmatch, words)))


def _is_collection(name: str) -> bool:
    """Whether a directory's name denotes a group of patients, such as `cohort_2024` or `imagesTr`."""
    words = split_words(name)
    return bool(words) and _COLLECTION_WORD.fullmatch(words[0]) is not None and not re.search(r"[_-]0\d+$", name)


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


def is_patient_directory(name: str) -> bool:
    """Whether `name` is unmistakably a patient's ID, such as `102`, `p7` or `sub-01`, and not a site or a year."""
    if name.isdecimal():
        return not _SUBDIRECTORY_VISIT.fullmatch(name)
    patterns = (_CASE_NUMBER, _BIDS_SUBJECT, _PREFIXED_NUMBER)
    return any(pattern.fullmatch(name) for pattern in patterns) and not _is_collection(name)
