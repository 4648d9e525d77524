"""A case's row in `measurements.csv`."""

from collections.abc import Mapping
from dataclasses import dataclass

from crfi_monai.analysis.adc import AdcStatistics
from crfi_monai.analysis.measurements import Measurements
from crfi_monai.results.records import EDIT_PROBLEMS, Intervals, Problem, ResultRecord, ReviewStatus

type Cell = str | int | float | bool | None

STANDARD_COLUMNS = (
    *("case", "patient_id", "study_date", "series_number", "series_description", "primary"),
    *("gland_ml", "pz_ml", "tz_ml", "tz_fraction", "width_mm", "front_to_back_mm", "length_mm", "ellipsoid_ml"),
    *("psa_ng_ml", "psa_density_ng_ml2", "confidence", "flags"),
    *("flag_codes", "model_id", "software_version", "corrected"),
    *("review_status", "reviewer", "reviewed_at", "review_comment"),
    *("visit", "psa_date", "psa_density_low", "psa_density_high"),
)
"""The columns of every table, in order. Each is an attribute of `CaseRow`. Those up to `flags` date from 0.1.0."""

_PROBLEM_MESSAGES = {
    Problem.SCAN_CHANGED: "the scan has changed since it was segmented",
    Problem.CONFLICTING_EDITS: "several mask files were edited, and differ",
    Problem.UNREADABLE_EDIT: "an edited mask file cannot be read",
    Problem.UNMEASURED_EDIT: "edited since it was measured",
    Problem.STALE_OUTPUTS: "some outputs are not up to date",
}
_DECIMALS = {"tz_fraction": 3, "psa_ng_ml": 3, "confidence": 3}
_DENSITY_DECIMALS = 4


@dataclass(frozen=True)
class CaseRow:
    """One case's results, unrounded. Attributes are named like the table's columns; an unknown number is None.

    Args:
        volumes_ml: the volume of every structure, by name.
        intervals_ml: the (low, high) volume of each structure that has an interval.
        adc: the ADC statistics of each structure, in 10⁻⁶ mm²/s.
        structure_names: the structures of the case's label scheme.
    """

    case: str
    patient_id: str
    study_date: str
    series_number: str
    series_description: str
    primary: bool | None
    gland_ml: float | None
    pz_ml: float | None
    tz_ml: float | None
    tz_fraction: float | None
    width_mm: float | None
    front_to_back_mm: float | None
    length_mm: float | None
    ellipsoid_ml: float | None
    psa_ng_ml: float | None
    psa_density_ng_ml2: float | None
    confidence: float | None
    flags: tuple[str, ...]
    flag_codes: tuple[str, ...]
    model_id: str
    software_version: str
    corrected: bool
    review_status: ReviewStatus
    reviewer: str
    reviewed_at: str
    review_comment: str
    visit: str
    psa_date: str
    psa_density_low: float | None
    psa_density_high: float | None
    volumes_ml: Mapping[str, float]
    intervals_ml: Intervals
    adc: Mapping[str, AdcStatistics] | None
    structure_names: tuple[str, ...]

    def to_columns(self) -> dict[str, Cell]:
        """Return the rounded cells by column: `STANDARD_COLUMNS`, then those that depend on the label scheme."""
        cells = {column: getattr(self, column) for column in STANDARD_COLUMNS}
        cells |= {"flags": "; ".join(self.flags), "flag_codes": ";".join(self.flag_codes)}
        cells |= {f"{name}_ml": self.volumes_ml.get(name) for name in self.structure_names}
        for name in self.structure_names:
            cells[f"{name}_ml_low"], cells[f"{name}_ml_high"] = self.intervals_ml.get(name, (None, None))
        for name in self.structure_names if self.adc is not None else ():
            cells |= get_adc_columns(f"{name}_", (self.adc or {}).get(name))
        return {
            column: round(cell, _get_decimals(column)) if isinstance(cell, float) else cell
            for column, cell in cells.items()
        }


def build_case_row(record: ResultRecord, *, show_problems: bool = True) -> CaseRow:
    """Return the row of `record`. With `show_problems`, its flags include the state of its files."""
    problems = [record.problem] if record.problem else []
    problems += [Problem.STALE_OUTPUTS] if record.has_stale_outputs else []
    problems = problems if show_problems else []
    is_measured = record.problem not in EDIT_PROBLEMS
    sizes = record.measurements if is_measured else Measurements()
    intervals = record.intervals if sizes.volumes_ml else {}
    gland_low, gland_high = intervals.get("gland", (None, None))
    identity, review, psa = record.identity, record.review, record.psa

    def compute_density(volume_ml: float | None) -> float | None:
        return psa.value / volume_ml if psa is not None and volume_ml else None

    return CaseRow(
        case=record.name,
        patient_id=identity.patient_id,
        study_date=identity.study_date,
        series_number=identity.series_number,
        series_description=identity.series_description,
        primary=identity.primary if identity.series_number or identity.series_description else None,
        gland_ml=sizes.gland_ml,
        pz_ml=sizes.pz_ml,
        tz_ml=sizes.tz_ml,
        tz_fraction=sizes.tz_fraction,
        width_mm=sizes.width_mm,
        front_to_back_mm=sizes.front_to_back_mm,
        length_mm=sizes.length_mm,
        ellipsoid_ml=sizes.ellipsoid_ml,
        psa_ng_ml=psa.value if psa else None,
        psa_density_ng_ml2=compute_density(sizes.gland_ml),
        confidence=record.confidence,
        flags=(*(flag.message for flag in record.flags), *(_PROBLEM_MESSAGES[problem] for problem in problems)),
        flag_codes=(*(flag.code.value for flag in record.flags), *(problem.value for problem in problems)),
        model_id=record.provenance.model_id,
        software_version=record.provenance.software_version,
        corrected=record.is_corrected,
        review_status=review.status,
        reviewer=review.reviewer,
        reviewed_at=review.reviewed_at,
        review_comment=review.comment,
        visit=identity.visit,
        psa_date=psa.date if psa else "",
        psa_density_low=compute_density(gland_high),
        psa_density_high=compute_density(gland_low),
        volumes_ml=sizes.volumes_ml,
        intervals_ml=intervals,
        adc=record.adc if is_measured else None,
        structure_names=tuple(structure.name for structure in record.scheme.structures),
    )


def get_adc_columns(prefix: str, statistics: AdcStatistics | None) -> dict[str, Cell]:
    values = (None,) * 3 if statistics is None else (statistics.mean, statistics.median, statistics.p10)
    return {
        f"{prefix}adc_{name}": None if value is None else round(value, 1)
        for name, value in zip(("mean", "median", "p10"), values, strict=True)
    }


def _get_decimals(column: str) -> int:
    return _DENSITY_DECIMALS if column.startswith("psa_density") else _DECIMALS.get(column, 1)
