"""Reading a table of PSA values from a CSV file or an Excel workbook."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crfi_monai.discovery.psa_values import DateOrder, infer_date_order, parse_concentration, parse_date
from crfi_monai.errors import InputError
from crfi_monai.io.files import check_is_content

MAX_TABLE_BYTES = 50 * 2**20

# Headers are compared in lowercase and without punctuation. Each tuple is in order of preference.
_CASE_HEADERS = ("case", "caseid", "casename", "filename", "file")
_PATIENT_HEADERS = (
    *("patientid", "patid", "patient", "subjectid", "subject", "participantid", "participant", "mrn", "pid", "id"),
)
_VISIT_HEADERS = ("visit", "visitid", "session", "sessionid", "timepoint", "studyid")
_PSA_DATE_HEADERS = (
    *("psadate", "dateofpsa", "datepsa", "testdate", "sampledate", "collectiondate", "drawdate", "labdate"),
    *("resultdate", "measurementdate", "collected", "date", "datum"),
)
_STUDY_DATE_HEADERS = ("studydate", "mridate", "scandate", "examdate", "dateofmri", "visitdate")
_UNIT_HEADERS = ("psaunit", "psaunits", "unit", "units")
_PSA_HEADER = re.compile(
    r"(?:total|serum|t)?[\W_]*psa[\W_]*(?:total|value|level|result)?[\W_]*(?:in\b)?[\W_]*"
    r"(?P<unit>(?:[mnpuμ]|mc)(?:g|mol)[\W_]*(?:per)?[\W_]*[md]?l)?[\W_]*"
)
_MISSING_VALUES = {"", "na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", "?", ".", "#n/a", "unknown"}

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class PsaEntry:
    """One row of the table. An absent cell is empty, and dates are YYYYMMDD.

    Args:
        value: the PSA in ng/mL, or None if `text` is blank or is a bound such as `<0.1`.
        text: the PSA cell, or an empty string if it is blank.
        date: when the PSA was measured.
        study_date: the date of the scan that the row belongs to.
    """

    line: int
    case: str
    patient_id: str
    visit: str
    value: float | None
    text: str
    date: str
    study_date: str


@dataclass(frozen=True)
class PsaTable:
    path: Path
    entries: tuple[PsaEntry, ...]


@dataclass(frozen=True)
class _Columns:
    """The index of each column, or None if the table lacks it."""

    psa: int
    header_unit: str
    case: int | None
    patient_id: int | None
    visit: int | None
    date: int | None
    study_date: int | None
    unit: int | None


def read_psa_table(path: Path) -> PsaTable:
    """Read a UTF-8 CSV or an .xlsx workbook. Raise `InputError`, naming the line, for a cell that is unclear."""
    check_is_content(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_TABLE_BYTES // 2**20} MiB. Keep only the PSA columns.")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    tables = []
    for rows in _read_worksheets(path) if is_workbook else _read_delimited_rows(path):
        for index, (_, header) in enumerate(rows):
            if columns := _find_columns(header, path):
                tables.append(
                    _parse_rows([row for row in rows[index:] if row[1] != header], columns, len(header), path)
                )
                break
        if tables and not is_workbook:
            break
    if not tables:
        raise InputError(f"{path}: has no header row with `patient_id` or `case`, and `psa` (in ng/mL). Add one.")
    return PsaTable(path, tuple(entry for entries in tables for entry in entries))


def _read_delimited_rows(path: Path) -> Iterator[list[Row]]:
    """Yield the rows as each possible delimiter splits them."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            yield [(reader.line_num, list(map(_normalize_cell, cells))) for cells in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as CSV UTF-8 or as .xlsx.") from error


def _read_worksheets(path: Path) -> Iterator[list[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 4 * MAX_TABLE_BYTES:
                raise ValueError(f"it extracts to over {4 * MAX_TABLE_BYTES // 2**20} MiB")
        workbook = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # openpyxl passes on the errors of its zip and XML parsers.
        raise InputError(f"{path}: cannot be read as a workbook ({error}). Save it as CSV UTF-8.") from error
    for worksheet in workbook.worksheets:
        rows = worksheet.iter_rows(values_only=True)
        yield [(line, list(map(_normalize_cell, cells))) for line, cells in enumerate(rows, 1)]


def _normalize_cell(value: object) -> str:
    """Return the text of a cell, without invisible characters or the quoting that spreadsheets use for text."""
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return re.sub(r'^="(.*)"$|^\'', r"\1", " ".join(text.split()))


def _find_columns(header: Sequence[str], path: Path) -> _Columns | None:
    psa_columns = {
        index: match for index, cell in enumerate(header) if (match := _PSA_HEADER.fullmatch(cell.casefold()))
    }
    if not psa_columns:
        return None
    titles = [re.sub(r"\(.*\)|[\W_]", "", cell.casefold()) for cell in header]

    def find_column(candidates: Sequence[str]) -> int | None:
        return next((titles.index(title) for title in candidates if title in titles), None)

    case, patient_id = find_column(_CASE_HEADERS), find_column(_PATIENT_HEADERS)
    if case is None and patient_id is None:
        return None
    if len(psa_columns) > 1:
        raise InputError(f"{path}: has {len(psa_columns)} PSA columns. Keep one.")
    ((psa, match),) = psa_columns.items()
    date = find_column(_PSA_DATE_HEADERS)
    return _Columns(
        psa,
        match["unit"] or "",
        case,
        patient_id,
        find_column(_VISIT_HEADERS),
        date,
        find_column(_STUDY_DATE_HEADERS),
        find_column(_UNIT_HEADERS),
    )


def _parse_rows(rows: Sequence[Row], columns: _Columns, column_count: int, path: Path) -> list[PsaEntry]:
    date_order = infer_date_order(
        _get_cell(cells, column) for _, cells in rows for column in (columns.date, columns.study_date)
    )
    has_decimal_commas = any(re.search(r",\d\d?\b", _get_cell(cells, columns.psa)) for _, cells in rows)
    entries = []
    for line, cells in rows:
        if not _get_cell(cells, columns.case) and not _get_cell(cells, columns.patient_id):
            continue
        try:
            if _get_cell(cells, columns.psa) and any(cells[column_count:]):
                raise InputError("has more cells than the header. Write decimals with a point.")
            entries.append(_parse_row(line, cells, columns, date_order, has_decimal_commas))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
    return entries


def _parse_row(
    line: int, cells: Sequence[str], columns: _Columns, date_order: DateOrder | None, has_decimal_commas: bool
) -> PsaEntry:
    text = _get_cell(cells, columns.psa)
    units = [columns.header_unit, _get_cell(cells, columns.unit)]
    value = parse_concentration(text, units, has_decimal_commas=has_decimal_commas) if text else None
    date, study_date = (
        parse_date(cell, date_order) if text and (cell := _get_cell(cells, column)) else ""
        for column in (columns.date, columns.study_date)
    )
    case, patient_id, visit = (_get_cell(cells, column) for column in (columns.case, columns.patient_id, columns.visit))
    return PsaEntry(line, case, patient_id, visit, value, text, date, study_date)


def _get_cell(cells: Sequence[str], index: int | None) -> str:
    """Return the cell at `index`, or an empty string if it is absent or marks a missing value."""
    cell = cells[index] if index is not None and index < len(cells) else ""
    return "" if cell.casefold() in _MISSING_VALUES else cell
