"""Joining a PSA table to the cases of a results directory. An ambiguous join gives no value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from pathlib import Path

from crfi_monai.discovery.identity import Identity
from crfi_monai.discovery.psa import PsaEntry, PsaTable
from crfi_monai.io.names import get_image_extension, get_stem


class PsaStatus(StrEnum):
    MATCHED = "matched"
    MISSING = "missing"
    AMBIGUOUS = "ambiguous"
    UNUSABLE = "unusable"


@dataclass(frozen=True)
class PsaMatch:
    """The `value` of one case in ng/mL, with its `date` as YYYYMMDD, or a `message` that says why it has none."""

    status: PsaStatus
    value: float | None = None
    date: str = ""
    message: str = ""


class _Scope(IntEnum):
    """What an ID in the table denotes. A row of a narrower scope takes precedence."""

    CASE = 0
    VISIT = 1
    PATIENT = 2


@dataclass(frozen=True)
class _Claim:
    """A row that applies to a case. `cases` holds every case that the row applies to."""

    entry: PsaEntry
    scope: _Scope
    cases: frozenset[str]
    conflict: str = ""


def join_psa(table: PsaTable, identities: Mapping[str, Identity]) -> dict[str, PsaMatch]:
    """Return the match of every case.

    Args:
        table: the PSA values.
        identities: the identity of each case by name. It must hold all the cases of the results directory, since
            whether a row is ambiguous depends on the other visits and patients that it could denote.
    """
    case_column = _IdResolver(identities, [entry.case for entry in table.entries], list(_Scope))
    patient_column = _IdResolver(identities, [entry.patient_id for entry in table.entries], list(_Scope)[::-1])
    has_known_patients = any(patient_column.resolve(entry.patient_id)[1] for entry in table.entries)
    claims = defaultdict(list)
    for entry in table.entries:
        if not entry.text:
            continue
        # Beside a patient column, the case column can be a row counter, so `1` must not be taken for case `001`.
        scope, cases = case_column.resolve(entry.case, exact=bool(entry.patient_id))
        patient_scope, patient_cases = patient_column.resolve(entry.patient_id)
        conflict = ""
        if not cases:
            scope, cases = patient_scope, patient_cases
        elif (
            entry.patient_id
            and not cases <= patient_cases
            and (has_known_patients or _has_same_format(entry.patient_id, identities[min(cases)].patient_id))
        ):
            conflict = f"case {entry.case!r} and patient {entry.patient_id!r} disagree"
            cases |= patient_cases
        if scope is not _Scope.CASE and not conflict:
            scope, cases = _select_visit(entry, scope, cases, identities)
        for name in cases:
            claims[name].append(_Claim(entry, scope, cases, conflict))
    return {name: _select_value(name, claims[name], identities, table.path) for name in identities}


class _IdResolver:
    """Maps the IDs of one column to cases.

    Args:
        identities: the identity of each case by name.
        column: all the IDs in the column.
        scopes: the order in which the interpretations of an ID are tried.
    """

    def __init__(self, identities: Mapping[str, Identity], column: Iterable[str], scopes: Sequence[_Scope]) -> None:
        self._scopes = scopes
        self._cases: dict[tuple[_Scope, str], set[str]] = defaultdict(set)
        for name, identity in identities.items():
            self._cases[_Scope.CASE, _normalize_id(name)].add(name)
            for label in filter(None, (identity.study_date, identity.visit)):
                self._cases[_Scope.VISIT, _normalize_id(f"{identity.patient_id}_{label}")].add(name)
            directory = name.split("/")[0] if "/" in name else ""
            for patient_id in filter(None, (identity.patient_id, directory)):
                self._cases[_Scope.PATIENT, _normalize_id(patient_id)].add(name)
            if identity.site:
                self._cases[_Scope.PATIENT, _normalize_id(f"{identity.site}/{identity.patient_id}")].add(name)
        self._known_spellings = _group_spellings(key for _, key in self._cases)
        self._column_spellings = _group_spellings(map(_normalize_id, column))

    def resolve(self, cell: str, *, exact: bool = False) -> tuple[_Scope, frozenset[str]]:
        """Return the cases that `cell` denotes. Unless `exact`, leading zeros may differ if that merges no two IDs."""
        key = _normalize_id(cell)
        spellings = self._known_spellings.get(_simplify_id(key), set())
        if key not in spellings and not exact and len(self._column_spellings[_simplify_id(key)]) == 1:
            keys = spellings
        else:
            keys = {key}
        for scope in self._scopes:
            if cases := frozenset(name for key in keys for name in self._cases.get((scope, key), ())):
                return scope, cases
        return _Scope.PATIENT, frozenset()


def _normalize_id(text: str) -> str:
    """Remove what never distinguishes two IDs: letter case, a file's extension, and a spreadsheet's `.0`."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("\\", "/")
    if get_image_extension(path := Path(text)):
        return path.with_name(get_stem(path) or path.name).as_posix()
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _simplify_id(key: str) -> str:
    """Remove the BIDS prefix and the leading zeros, which people and spreadsheets omit."""
    key = re.sub(r"^(?:sub|ses)-", "", key)
    return key.lstrip("0") or "0" if key.isdecimal() else key


def _has_same_format(first_id: str, second_id: str) -> bool:
    """Whether two IDs differ only in their digits. IDs of another format, such as record numbers, cannot conflict."""
    return re.sub(r"\d", "0", _normalize_id(first_id)) == re.sub(r"\d", "0", _normalize_id(second_id))


def _group_spellings(keys: Iterable[str]) -> dict[str, set[str]]:
    spellings = defaultdict(set)
    for key in keys:
        spellings[_simplify_id(key)].add(key)
    return spellings


def _select_visit(
    entry: PsaEntry, scope: _Scope, cases: frozenset[str], identities: Mapping[str, Identity]
) -> tuple[_Scope, frozenset[str]]:
    """Narrow a patient's `cases` to the visit that `entry` names, where the cases have such labels or dates."""
    visit = _simplify_visit(entry.visit)
    if entry.study_date and any(identities[name].study_date for name in cases):
        return _Scope.VISIT, frozenset(name for name in cases if identities[name].study_date == entry.study_date)
    if visit and any(identities[name].visit and not identities[name].series_number for name in cases):
        return _Scope.VISIT, frozenset(name for name in cases if _simplify_visit(identities[name].visit) == visit)
    return scope, cases


def _simplify_visit(label: str) -> str:
    return _simplify_id(re.sub(r"^(?:session|ses|visit|timepoint|tp|v)(?=[\W_\d])|[\W_]", "", label.casefold()))


def _select_value(name: str, claims: Sequence[_Claim], identities: Mapping[str, Identity], path: Path) -> PsaMatch:
    identity = identities[name]
    if not claims:
        keys = " or ".join(dict.fromkeys(filter(None, (identity.patient_id, name))))
        return PsaMatch(PsaStatus.MISSING, message=f"{path} has no PSA for {keys}.")
    if conflicts := [claim for claim in claims if claim.conflict]:
        return _refuse_join(path, conflicts, f"{conflicts[0].conflict}. Keep one of the two columns")
    scope = min(claim.scope for claim in claims)
    claims = [claim for claim in claims if claim.scope is scope]
    cases = frozenset().union(*(claim.cases for claim in claims))
    patients = {(identities[case].site, identities[case].patient_id) for case in cases}
    if len(patients) > 1:
        return _refuse_join(path, claims, f"the ID fits {len(patients)} patients. Name each in a `case` column")
    if identity.study_date and all(claim.entry.date for claim in claims):
        earlier_dates = [claim.entry.date for claim in claims if claim.entry.date <= identity.study_date]
        if not earlier_dates:
            return PsaMatch(
                PsaStatus.MISSING, message=f"{path} has no PSA up to the scan's date, {identity.study_date}."
            )
        claims = [claim for claim in claims if claim.entry.date == max(earlier_dates)]
    elif len(visits := {identities[case].study_date or identities[case].visit or case for case in cases}) > 1:
        return _refuse_join(
            path, claims, f"the patient has {len(visits)} visits. Date the values, or name each scan in a `case` column"
        )
    if len({claim.entry.text if claim.entry.value is None else claim.entry.value for claim in claims}) > 1:
        return _refuse_join(path, claims, "there are several PSA values, and no date decides between them. Keep one")
    entry = claims[0].entry
    if entry.value is None:
        return PsaMatch(
            PsaStatus.UNUSABLE, message=f"{path}, line {entry.line}: {entry.text!r} is a bound, not a value."
        )
    return PsaMatch(PsaStatus.MATCHED, entry.value, entry.date)


def _refuse_join(path: Path, claims: Sequence[_Claim], reason: str) -> PsaMatch:
    lines = ", ".join(str(claim.entry.line) for claim in claims[:5])
    return PsaMatch(PsaStatus.AMBIGUOUS, message=f"{path}, line {lines}: {reason}.")
