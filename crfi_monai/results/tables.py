"""CSV text, and the rows of `lesions.csv` and `longitudinal.csv`."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from crfi_monai.analysis.longitudinal import Visit, VisitChange, compare_visits
from crfi_monai.discovery.identity import find_date
from crfi_monai.results.records import ResultRecord, ReviewStatus
from crfi_monai.results.rows import CaseRow, Cell, get_adc_columns

LESION_COLUMNS = (
    *("case", "lesion_id", "volume_ml", "max_diameter_mm", "laterality", "level", "zone", "sectors"),
    *("label_value", "review_status"),
)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv(rows: Sequence[Mapping[str, Cell]], first_columns: Sequence[str] = ()) -> str:
    """Return `rows` as CSV with `first_columns`, then any other column in the order of its first appearance."""
    columns = list_columns(rows, first_columns)
    return "".join(map(format_csv_line, [columns, *(map(row.get, columns) for row in rows)]))


def list_columns(rows: Iterable[Mapping[str, Cell]], first_columns: Sequence[str] = ()) -> tuple[str, ...]:
    distinct_layouts = dict.fromkeys(map(tuple, rows))
    return tuple(dict.fromkeys([*first_columns, *(column for layout in distinct_layouts for column in layout)]))


def format_csv_line(cells: Iterable[Cell]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(escape_cell(format_cell(cell)) for cell in cells)
    return text.getvalue()


def format_cell(cell: Cell) -> str | int | float:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return "" if cell is None else cell


def escape_cell[Value](value: Value) -> Value | str:
    """Prefix text with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value


def build_lesion_rows(record: ResultRecord) -> list[dict[str, Cell]]:
    return [
        {
            "case": record.name,
            "lesion_id": lesion.lesion_id,
            "volume_ml": round(lesion.volume_ml, 3),
            "max_diameter_mm": round(lesion.max_diameter_mm, 1),
            "laterality": lesion.laterality,
            "level": lesion.level,
            "zone": lesion.zone,
            "sectors": ";".join(lesion.sectors),
            "label_value": lesion.label_value,
            "review_status": record.review.status,
            **({} if record.adc is None else get_adc_columns("", lesion.adc)),
        }
        for lesion in record.lesions or ()
    ]


def build_longitudinal_rows(cases: Sequence[tuple[ResultRecord, CaseRow]]) -> list[dict[str, Cell]]:
    """Return a row for each dated scan of each patient who has several study dates."""
    rows = {row.case: row for _, row in cases}
    visits = [
        Visit(
            row.case,
            f"{row.patient_id}\0{record.identity.site}",
            date.fromisoformat(row.study_date),
            {} if row.review_status is ReviewStatus.REJECTED else row.volumes_ml,
            row.intervals_ml,
        )
        # The last scan of a date is the next baseline, so the primary series comes last.
        for record, row in sorted(cases, key=lambda case: case[0].identity.primary)
        if row.patient_id and row.study_date and find_date(row.study_date) == row.study_date
    ]
    return [_build_longitudinal_row(change, rows[change.visit.case]) for change in compare_visits(visits)]


def _build_longitudinal_row(visit: VisitChange, row: CaseRow) -> dict[str, Cell]:
    columns = row.to_columns()
    cells = {
        **{column: columns[column] for column in ("patient_id", "case", "study_date", "primary")},
        "visit_number": visit.visit_number,
        "previous_case": visit.previous.case if visit.previous else None,
        "interval_days": visit.interval_days,
    }
    for name in sorted(row.structure_names, key=lambda name: name != "gland"):
        change = visit.changes.get(name)
        cells[f"{name}_ml"] = columns[f"{name}_ml"]
        cells[f"{name}_change_ml"] = round(change.change_ml, 1) if change else None
        cells[f"{name}_change_ml_per_year"] = round(change.change_ml_per_year, 2) if change else None
        cells[f"{name}_within_uncertainty"] = change.within_uncertainty if change else None
    last_columns = ("psa_ng_ml", "psa_density_ng_ml2", "flag_codes", "model_id", "corrected", "review_status")
    return cells | {column: columns[column] for column in last_columns}
