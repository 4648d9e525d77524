"""Changes in volume between the visits of a patient."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby

DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class Visit:
    """One measured scan.

    Args:
        case: the result's name.
        patient_id: visits are compared within a patient.
        study_date: the date of the scan.
        volumes_ml: by structure name. Empty if the scan must not serve as a baseline, as when it is cut off.
        intervals_ml: the (low, high) uncertainty interval of each volume that has one.
    """

    case: str
    patient_id: str
    study_date: date
    volumes_ml: Mapping[str, float]
    intervals_ml: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class VolumeChange:
    """The change of one structure. `within_uncertainty` is None unless both visits have an interval."""

    change_ml: float
    change_ml_per_year: float
    within_uncertainty: bool | None


@dataclass(frozen=True)
class VisitChange:
    """A visit, compared with the latest one on an earlier date that has volumes.

    Args:
        visit: the later visit.
        visit_number: counts a patient's study dates from 1.
        previous: the visit that it is compared with, or None.
        changes: by structure name, for the structures that both visits measure.
    """

    visit: Visit
    visit_number: int
    previous: Visit | None
    changes: Mapping[str, VolumeChange]

    @property
    def interval_days(self) -> int | None:
        return None if self.previous is None else (self.visit.study_date - self.previous.study_date).days


def compare_visits(visits: Iterable[Visit]) -> list[VisitChange]:
    """Return a row for each visit of each patient with several study dates, ordered by patient and date.

    Visits on one date share a number and keep their order. The last of them with volumes is the next baseline.
    """
    rows = []
    ordered = sorted(visits, key=lambda visit: (visit.patient_id, visit.study_date))
    for _, patient_visits in groupby(ordered, key=lambda visit: visit.patient_id):
        by_date = [list(group) for _, group in groupby(patient_visits, key=lambda visit: visit.study_date)]
        if len(by_date) < 2:
            continue
        previous = None
        for number, same_date in enumerate(by_date, 1):
            rows += [VisitChange(visit, number, previous, _compute_changes(previous, visit)) for visit in same_date]
            previous = next((visit for visit in reversed(same_date) if visit.volumes_ml), previous)
    return rows


def _compute_changes(previous: Visit | None, visit: Visit) -> dict[str, VolumeChange]:
    if previous is None:
        return {}
    years = (visit.study_date - previous.study_date).days / DAYS_PER_YEAR
    changes = {}
    for name, volume_ml in visit.volumes_ml.items():
        if name in previous.volumes_ml:
            change_ml = volume_ml - previous.volumes_ml[name]
            changes[name] = VolumeChange(change_ml, change_ml / years, _is_within_uncertainty(previous, visit, name))
    return changes


def _is_within_uncertainty(first: Visit, second: Visit, name: str) -> bool | None:
    """Return whether the interval of the difference contains zero, for independent errors of the two volumes."""
    if name not in first.intervals_ml or name not in second.intervals_ml:
        return None
    smaller, larger = sorted((first, second), key=lambda visit: visit.volumes_ml[name])
    upward_ml = max(0.0, smaller.intervals_ml[name][1] - smaller.volumes_ml[name])
    downward_ml = max(0.0, larger.volumes_ml[name] - larger.intervals_ml[name][0])
    return larger.volumes_ml[name] - smaller.volumes_ml[name] <= math.hypot(upward_ml, downward_ml)
