"""Selecting the T2 series among DICOM files. Importing this module imports pydicom."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crfi_monai.discovery.file_search import FoundFile, describe_files
from crfi_monai.discovery.identity import identify_series
from crfi_monai.discovery.result_names import list_alternative_names
from crfi_monai.discovery.sources import Cause, Location, Omission, Plan, Source, compute_signature, compute_text_digest
from crfi_monai.errors import InputError
from crfi_monai.io.dicom.adc import find_adc_series
from crfi_monai.io.dicom.series import Series, find_series
from crfi_monai.io.dicom.series_selection import get_acquisition, select_series


def plan_dicom_files(files: Sequence[FoundFile], plan: Plan, series_number: int | None, *, adc: bool = False) -> None:
    """Add each series in `files` to `plan` as a source, a skip or a failure. `discover_inputs` has the arguments."""
    files_by_path = {file.path: file for file in files}
    damaged_files = defaultdict(list)

    def record_error(path: Path, error: InputError) -> None:
        display_path = files_by_path[path].display_path
        damaged_files[display_path.parent, str(error)].append(display_path)

    all_series = find_series(list(files_by_path), record_error)
    plan.failed += [Omission(describe_files(paths), Cause.DAMAGED, text) for (_, text), paths in damaged_files.items()]
    studies = defaultdict(list)
    for series in all_series:
        studies[series.study_uid].append(series)
    selection = select_series(all_series, series_number)
    plan.skipped += [Omission(entry.series.title, Cause.NOT_T2, f"{entry.reason}.") for entry in selection.skipped]
    plan.failed += [Omission(error.study_title, Cause.NO_T2, error.reason, error) for error in selection.errors]
    for selected in selection.selected:
        source = _create_series_source(selected.series, files_by_path)
        acquisition = get_acquisition(selected.series)
        plan.sources.append(
            replace(
                source,
                name=selected.name,
                identity=identify_series(selected.series, primary=selected.primary, acquisition=acquisition),
                reason=selected.reason,
                alternative_names=list_alternative_names(selected.name, source.key),
                adc=_find_adc(selected.series, studies[selected.series.study_uid], files_by_path) if adc else None,
            )
        )


def reopen_series(files: Sequence[FoundFile], location: Location) -> Source:
    """Return the series at `location`, whose `files` are readable. Raise `InputError` if they hold another now."""
    files_by_path = {file.path: file for file in files}
    for series in find_series(list(files_by_path)):
        if get_series_key(series) == location.series_key:
            return _create_series_source(series, files_by_path, is_adc=location.is_adc)
    raise InputError(f"{files[0].display_path}: now belongs to another DICOM series.")


def get_series_key(series: Series) -> str:
    return f"dicom:{compute_text_digest(series.key)}"


def _find_adc(t2: Series, study: Sequence[Series], files_by_path: Mapping[Path, FoundFile]) -> Source | Omission:
    try:
        adc_series = find_adc_series(t2, study)
    except InputError as error:
        return Omission(t2.title, Cause.NO_ADC, str(error))
    if adc_series is None:
        return Omission(t2.title, Cause.NO_ADC, "its study has no ADC series.")
    return _create_series_source(adc_series, files_by_path, is_adc=True)


def _create_series_source(series: Series, files_by_path: Mapping[Path, FoundFile], *, is_adc: bool = False) -> Source:
    key = get_series_key(series)
    addresses = tuple(sorted(files_by_path[path].address for path in series.paths))
    return Source(
        key=key,
        name=key.replace(":", "_"),
        description=series.title,
        identity=identify_series(series),
        location=Location(addresses, key, is_adc=is_adc),
        signature=compute_signature(addresses),
        series=series,
    )
