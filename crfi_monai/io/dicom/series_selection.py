"""Selecting the axial T2 series of each study, by geometry, acquisition attributes and description."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from crfi_monai.io.dicom.acquisition import Acquisition, find_superseded
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.errors import NoSeriesError

_MIN_SLICE_COUNT = 6
_MIN_STACK_FRACTION = 0.8
_MIN_ECHO_MS = 60
_MIN_REPETITION_MS = 900
_NON_IMAGE_MODALITIES = {"SEG", "RTSTRUCT", "RTPLAN", "RTDOSE", "SR", "PR", "KO", "REG", "DOC"}


def compile_word_pattern(alternatives: str) -> re.Pattern[str]:
    """Return a case-insensitive pattern that matches `alternatives` where no letter is adjacent."""
    return re.compile(rf"(?i)(?<![a-z])(?:{alternatives})(?![a-z])")


_LOCALIZER = compile_word_pattern("loc|locali[sz]er|scout|survey|3.?pl(?:ane)?")
_DIFFUSION = compile_word_pattern("[de]?adc|dwi|diff|diffusion|trace|tracew|ep2d")
# GE's FSA_GEMS and FSI_GEMS give the frequency encoding direction, and do not match.
_FAT_SUPPRESSED = compile_word_pattern("s?fs|fat.?sat|fat.?sup[a-z]*|spair|spir|stir|tirm|water")
_NOT_SUPPRESSED = compile_word_pattern("(?:no|non|wo|w/o|without)[ _-]?(?:fs|fat.?sat)")
_DIXON_COMPONENT = re.compile(r"(?i)^(?:fat|out.?phase):|dixon.*[ _](?:w|f|fat|opp)$")
_MAP_OR_PROJECTION = compile_word_pattern("t2.?map|projection|mip")


@dataclass
class SelectedSeries:
    """A series to segment, with its case `name`, the `reason` for selecting it, and whether it is the latest."""

    series: Series
    name: str
    reason: str
    primary: bool


@dataclass(frozen=True)
class SkippedSeries:
    series: Series
    reason: str


@dataclass
class SeriesSelection:
    """The outcome for every series: `errors` has one entry for each study in which none was selected."""

    selected: list[SelectedSeries] = field(default_factory=list)
    skipped: list[SkippedSeries] = field(default_factory=list)
    errors: list[NoSeriesError] = field(default_factory=list)


def get_plane(series: Series) -> str:
    """Return `sagittal`, `coronal` or `axial` for a `series` whose stack is not empty."""
    return ("sagittal", "coronal", "axial")[int(np.abs(series.stack[0].normal).argmax())]


def get_rejection_reason(series: Series) -> str | None:
    """Return why `series` is not an axial T2 without fat suppression, or None if it is one."""
    if series.modality != "MR":
        return f"{series.modality or 'no modality'}, not MR"
    image_type = f"{series.get_text('ImageType')} {series.get_text('AcquisitionContrast')}"
    text = f"{image_type} {series.description}"
    sequence = re.findall(r"[A-Z]+", series.get_text("ScanningSequence"))
    if _LOCALIZER.search(text) or len(series.stack) < _MIN_STACK_FRACTION * len(series.frames):
        return "a localizer"
    if len(series.stack) < _MIN_SLICE_COUNT:
        return f"only {len(series.stack)} slices"
    is_echo_planar = "EP" in sequence or series.get_text("EchoPlanarPulseSequence") == "YES"
    if is_echo_planar or _DIFFUSION.search(text) or any(frame.b_value > 0 for frame in series.stack):
        return "diffusion"
    if (plane := get_plane(series)) != "axial":
        return plane
    if series.component:
        return f"the {series.component} image"
    if _DIXON_COMPONENT.search(series.description):
        return "a Dixon water, fat or opposed-phase image"
    if _MAP_OR_PROJECTION.search(image_type) or re.search(r"(?i)t2.?map", series.description):
        return "a map or projection"
    if series.echo_time is None:
        if "t2" not in text.lower():
            return "no echo time, and no T2 in its name"
    elif series.echo_time < _MIN_ECHO_MS:
        return f"not T2-weighted (TE {series.echo_time} ms)"
    # A repetition time of 0 means that it is not stated.
    elif 0 < (repetition_time := series.get_number("RepetitionTime") or 0) < _MIN_REPETITION_MS:
        return f"not T2-weighted (TR {repetition_time:g} ms)"
    if (
        _FAT_SUPPRESSED.search(f"{series.get_text('ScanOptions')} {_NOT_SUPPRESSED.sub('', text)}")
        or "FAT" in series.get_text("SpectrallySelectedSuppression")
        or series.get_text("InversionRecovery") == "YES"
        or ("IR" in sequence and (series.get_number("InversionTime") or 0) > 0)
    ):
        return "fat-suppressed"
    return None


def select_series(found: Sequence[Series], number: int | None = None) -> SeriesSelection:
    """Select the series to segment in each study.

    Args:
        found: the series of any number of studies.
        number: the SeriesNumber to select. By default, every axial T2 that no better one supersedes is selected.
    """
    studies = defaultdict(list)
    for series in sorted(found, key=lambda series: (series.study_title, series.number or 0)):
        studies[series.patient_id, series.study_uid].append(series)
    selection = SeriesSelection()
    for study in studies.values():
        automatic_reasons = _get_skip_reasons(study)
        reasons = automatic_reasons if number is None else _get_skip_reasons_by_number(study, number)
        selected = [series for series in study if series not in reasons]
        if not selected and any(series.modality not in _NON_IMAGE_MODALITIES for series in study):
            expected = "axial T2" if number is None else f"usable series {number}"
            listing = "; ".join(
                f"{series.short_title}: {get_rejection_reason(series) or 'axial T2'}" for series in study
            )
            selection.errors.append(NoSeriesError(study[0].study_title, f"has no {expected}. Found {listing}."))
            continue
        selection.skipped += [SkippedSeries(series, reasons[series]) for series in study if series in reasons]
        # Selecting a series by number does not change which repeat is the primary one.
        repeats = [series for series in study if series not in automatic_reasons] or selected
        latest = max(repeats, key=get_acquisition_order, default=None)
        selection.selected += [
            SelectedSeries(series, _build_case_name(series), _describe_selection(series, number), series is latest)
            for series in selected
        ]
    name_counts = Counter(entry.name.casefold() for entry in selection.selected)
    for entry in selection.selected:
        if name_counts[entry.name.casefold()] > 1 or not entry.series.patient_id:
            identity = f"{entry.series.series_uid} {entry.series.echo_time}{entry.series.component}"
            entry.name += f"_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
    return selection


def get_acquisition_order(series: Series) -> tuple[str, str, int]:
    """Return a sort key that puts the series of a study in chronological order."""
    return series.get_text("SeriesDate"), series.get_text("SeriesTime"), series.number or 0


def get_acquisition(series: Series) -> Acquisition:
    """Return the attributes that rank a `series` whose stack is not empty."""
    frame = series.stack[0]
    return Acquisition(
        hashlib.sha256(series.study_uid.encode()).hexdigest()[:16],
        *get_acquisition_order(series),
        field_of_view_mm=float(np.multiply(frame.shape, frame.pixel_spacing).max()),
        pixel_mm=float(max(frame.pixel_spacing)),
        is_derived="DERIVED" in series.get_text("ImageType"),
        is_plain_t2=get_rejection_reason(series) is None,
    )


def _get_skip_reasons_by_number(study: Sequence[Series], number: int) -> dict[Series, str]:
    reasons = {series: f"not series {number}" for series in study if series.number != number or not series.frames}
    # A locator frame or a phase image may share the number of the T2.
    numbered = [series for series in study if series not in reasons]
    rejected = {series: reason for series in numbered if (reason := get_rejection_reason(series))}
    if len(rejected) == len(numbered):
        slice_count = max((len(series.stack) for series in numbered), default=0)
        rejected = {series: reason for series, reason in rejected.items() if len(series.stack) < slice_count}
    return reasons | rejected


def _get_skip_reasons(study: Sequence[Series]) -> dict[Series, str]:
    """Return the reason for each series of `study` that is not an axial T2, or that a better one supersedes."""
    reasons = {series: reason for series in study if (reason := get_rejection_reason(series))}
    return reasons | find_superseded({series: get_acquisition(series) for series in study if series not in reasons})


def _build_case_name(series: Series) -> str:
    parts = [series.patient_id or "unknown", series.study_date or "undated", series.get_text("SeriesNumber") or "0"]
    # The ID is untrusted text that becomes a file name.
    return re.sub(r"[^\w-]", "-", "_".join(parts))


def _describe_selection(series: Series, number: int | None) -> str:
    if number is not None:
        return "selected by its number"
    weighting = "T2 by its name" if series.echo_time is None else f"TE {series.echo_time} ms"
    return f"axial, {weighting}, not fat-suppressed, {len(series.stack)} slices"
