"""Ranking the T2 series of one study. This module does not import pydicom, since records store an `Acquisition`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

# A series is superseded by another whose field of view or pixel size is smaller by this factor.
_SUPERSEDING_RATIO = 1.35
_MAX_PROSTATE_FIELD_OF_VIEW_MM = 280
_MAX_PROSTATE_PIXEL_MM = 0.8


@dataclass(frozen=True)
class Acquisition:
    """The attributes by which a series is ranked within its study.

    Args:
        study_key: a digest of the `StudyInstanceUID`.
        date: the `SeriesDate`.
        time: the `SeriesTime`.
        number: the `SeriesNumber`, or 0.
        field_of_view_mm: the longer side of a slice.
        pixel_mm: the longer side of a pixel.
        is_derived: whether `ImageType` contains `DERIVED`.
        is_plain_t2: False for a series that is selected only by its number.
    """

    study_key: str
    date: str
    time: str
    number: int
    field_of_view_mm: float
    pixel_mm: float
    is_derived: bool
    is_plain_t2: bool


def find_superseded[Key](study: Mapping[Key, Acquisition]) -> dict[Key, str]:
    """Return the reason for each series of `study` that a more suitable one supersedes."""
    reasons = {}
    min_field_of_view = min((each.field_of_view_mm for each in study.values()), default=math.inf)
    for key, each in study.items():
        if each.field_of_view_mm > max(_MAX_PROSTATE_FIELD_OF_VIEW_MM, _SUPERSEDING_RATIO * min_field_of_view):
            reasons[key] = f"a wider field of view ({each.field_of_view_mm:.0f} mm) than the study's other axial T2"

    # Scanners mark both reformats and deep-learning reconstructions DERIVED, so only an adequate original supersedes.
    pixel_sizes = {key: each.pixel_mm for key, each in study.items() if key not in reasons}
    derived = [key for key in pixel_sizes if study[key].is_derived]
    finest_original = min((size for key, size in pixel_sizes.items() if key not in derived), default=math.inf)
    for key in derived:
        if finest_original <= max(_MAX_PROSTATE_PIXEL_MM, _SUPERSEDING_RATIO * pixel_sizes[key]):
            reasons[key] = "a reformat, beside an original axial T2"
            del pixel_sizes[key]

    for key, size in pixel_sizes.items():
        if size > _SUPERSEDING_RATIO * min(pixel_sizes.values()):
            reasons[key] = f"coarser ({size:.2f} mm) than the study's other axial T2"
    return reasons


def find_primary[Key](study: Mapping[Key, Acquisition]) -> Key:
    """Return the latest series of the nonempty `study` that no other one supersedes."""
    candidates = {key: each for key, each in study.items() if each.is_plain_t2} or study
    superseded = find_superseded(candidates)
    remaining = [key for key in candidates if key not in superseded]
    return max(remaining, key=lambda key: (study[key].date, study[key].time, study[key].number))
