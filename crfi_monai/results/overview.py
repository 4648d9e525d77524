"""The files that cover a whole results directory: the tables, `methods.txt` and `index.html`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crfi_monai.results.input_log import InputEntry, InputStatus, read_input_log
from crfi_monai.results.methods import format_methods
from crfi_monai.results.own_files import delete_own_file, replace_own_file
from crfi_monai.results.record_files import RecordListing
from crfi_monai.results.records import ResultRecord
from crfi_monai.results.rows import STANDARD_COLUMNS, CaseRow, Cell, build_case_row
from crfi_monai.results.tables import (
    LESION_COLUMNS,
    build_lesion_rows,
    build_longitudinal_rows,
    format_csv,
    format_csv_line,
    list_columns,
)

_INPUT_COLUMNS = ("input", "status", "case", "cause", "detail")


@dataclass
class _CachedRow:
    record: ResultRecord
    row: CaseRow
    cells: dict[str, Cell]
    input_line: str
    columns: tuple[str, ...] = ()
    line: str = ""

    def format_line(self, columns: tuple[str, ...]) -> str:
        if columns != self.columns:
            self.columns, self.line = columns, format_csv_line(map(self.cells.get, columns))
        return self.line


class OverviewWriter:
    """Writes the overview of `directory`. It formats a row again only if its record has changed since the last call."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._rows: dict[str, _CachedRow] = {}

    def write(self, listing: RecordListing) -> None:
        """Write every overview file, and delete those that no longer apply. The caller holds the lock of the tables."""
        records = listing.records
        rows = [self._get_row(record) for record in records]
        log = read_input_log(self.directory)
        logged_cases = {entry.case for entry in log}
        log += [
            InputEntry(name, InputStatus.FAILED, name, "damaged_record", str(error))
            for name, error in listing.errors.items()
            if name not in logged_cases
        ]
        failures = [entry for entry in log if entry.status is InputStatus.FAILED]
        names = {record.name for record in records}
        methods = format_methods(records, sum(entry.case not in names for entry in failures)) if records else None
        texts = {
            "measurements.csv": _format_measurements(rows),
            "inputs.csv": _format_inputs(rows, log),
            "lesions.csv": _format_lesions(records),
            "longitudinal.csv": _format_visits(rows),
            "methods.txt": methods,
            "index.html": _format_index(rows, failures),
        }
        for file_name, text in texts.items():
            if text is None:
                delete_own_file(self.directory / file_name)
            else:
                replace_own_file(self.directory / file_name, text)

    def _get_row(self, record: ResultRecord) -> _CachedRow:
        cached = self._rows.get(record.name)
        if cached is None or cached.record is not record:
            row = build_case_row(record)
            input_line = _format_input(InputEntry(record.source.description, InputStatus.RESULT, record.name))
            cached = self._rows[record.name] = _CachedRow(record, row, row.to_columns(), input_line)
        return cached


def _format_measurements(rows: Sequence[_CachedRow]) -> str:
    columns = list_columns((row.cells for row in rows), STANDARD_COLUMNS)
    return format_csv_line(columns) + "".join(row.format_line(columns) for row in rows)


def _format_inputs(rows: Sequence[_CachedRow], log: Sequence[InputEntry]) -> str:
    logged = {(entry.description, entry.case) for entry in log}
    results = [row.input_line for row in rows if (row.record.source.description, row.record.name) not in logged]
    others = map(_format_input, sorted(log, key=lambda entry: (entry.status, entry.description)))
    return "".join([format_csv_line(_INPUT_COLUMNS), *others, *results])


def _format_input(entry: InputEntry) -> str:
    return format_csv_line((entry.description, entry.status, entry.case, entry.cause, entry.detail))


def _format_lesions(records: Sequence[ResultRecord]) -> str | None:
    if not any(record.analysis_inputs.lesions for record in records):
        return None
    return format_csv([row for record in records for row in build_lesion_rows(record)], LESION_COLUMNS)


def _format_visits(rows: Sequence[_CachedRow]) -> str | None:
    visits = build_longitudinal_rows([(row.record, row.row) for row in rows])
    return format_csv(visits) if visits else None


def _format_index(rows: Sequence[_CachedRow], failures: Sequence[InputEntry]) -> str | None:
    reports = {row.record.name: path for row in rows if (path := row.record.get_file("report"))}
    if not reports:
        return None
    from crfi_monai.results.pages import render_index_page

    messages = [f"{entry.description}: {entry.detail}" for entry in failures]
    return render_index_page([row.cells for row in rows], rows[0].record.scheme, reports, messages)
