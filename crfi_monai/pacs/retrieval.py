"""Finding studies by QIDO-RS, and retrieving the series to segment by WADO-RS."""

import io
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import pydicom
from pydicom.datadict import tag_for_keyword

from crfi_monai.discovery.sources import Cause, Omission
from crfi_monai.errors import InputError
from crfi_monai.io.dicom.adc import find_adc_series
from crfi_monai.io.dicom.datasets import read_dataset
from crfi_monai.io.dicom.json_header import write_json_header
from crfi_monai.io.dicom.series import Series, find_series
from crfi_monai.io.dicom.series_selection import SelectedSeries, select_series
from crfi_monai.pacs.credentials import Credentials
from crfi_monai.pacs.image_store import InstanceKey, write_instance
from crfi_monai.pacs.web_client import convert_web_errors, create_client, split_url

MAX_UNFILTERED_STUDY_COUNT = 100
_PAGE_SIZE = 100
_STUDY_UID, _SERIES_UID, _MODALITY, _SERIES_COUNT = "0020000D", "0020000E", "00080060", "00201206"
_RESOURCE_PATH = re.compile(r"(?P<root>.*?)(?:/studies(?:/(?P<study_uid>.+?))?)?/*")
# A UID becomes part of a URL's path.
_UID = re.compile(r"\d[\d.]{0,127}")
# Any transfer syntax, so that the server need not transcode.
_MEDIA_TYPES = (("application/dicom", "*"),)

type JsonDataset = dict[str, Any]


@dataclass
class StudyPlan:
    """The series of one study to segment, and the omissions. `instances` lists what to retrieve by series UID."""

    study_uid: str
    selected: list[SelectedSeries] = field(default_factory=list)
    skipped: list[Omission] = field(default_factory=list)
    failed: list[Omission] = field(default_factory=list)
    instances: dict[str, set[InstanceKey]] = field(default_factory=dict)


class StudySource:
    """The studies that `url` names: `ROOT`, `ROOT/studies/UID` or `ROOT/studies?KEYWORD=VALUE`.

    `name` is the URL without its query, which may hold a patient's name.
    """

    def __init__(self, url: str) -> None:
        self._credentials = Credentials.from_environment("CRFI_SOURCE")
        parts = split_url(url, self._credentials)
        path = _RESOURCE_PATH.fullmatch(parts.path)
        assert path is not None
        self.name = f"{parts.scheme}://{parts.netloc}{path['root']}"
        self._filters = dict(filters := parse_qsl(parts.query, keep_blank_values=True))
        if len(filters) > len(self._filters) or not all(tag_for_keyword(key) and value for key, value in filters):
            raise InputError(
                f"{self.name}: its query is invalid. Expected distinct DICOM keywords with values, "
                "as in ?PatientID=P1&StudyDate=20240101-20241231."
            )
        if path["study_uid"]:
            if not _UID.fullmatch(path["study_uid"]):
                raise InputError(f"{self.name}: expected only a StudyInstanceUID after /studies/.")
            self._filters["StudyInstanceUID"] = path["study_uid"]
        self._series_counts: dict[str, str] = {}
        self._client = create_client(self.name, self._credentials)

    def search_studies(self) -> list[str]:
        """Return the UIDs of the matching studies. Raises `InputError` if there is none."""
        with convert_web_errors(self.name, self._credentials):
            search = partial(self._client.search_for_studies, search_filters=self._filters)
            limit = None if self._filters else MAX_UNFILTERED_STUDY_COUNT + 1
            matches = islice(self._iterate_matches(search, _STUDY_UID), limit)
            self._series_counts = {uid: _get_first_value(match, _SERIES_COUNT) for uid, match in matches}
        study_uids = list(self._series_counts)
        if len(study_uids) == limit:
            raise InputError(
                f"{self.name}: holds over {MAX_UNFILTERED_STUDY_COUNT} studies. "
                "Select some, as in /studies?StudyDate=20240101-20241231."
            )
        if not study_uids:
            raise InputError(f"{self.name}: no study matches.")
        return study_uids

    def plan_study(self, study_uid: str, series_number: int | None, *, adc: bool) -> StudyPlan:
        """Select series from their metadata, as discovery does from files. No pixel data is retrieved.

        Args:
            study_uid: a result of `search_studies`.
            series_number: the series to take instead of each axial T2.
            adc: whether to retrieve each scan's ADC map too.
        """
        plan = StudyPlan(study_uid)
        with self._convert_errors(study_uid), tempfile.TemporaryDirectory() as directory:
            headers = self._retrieve_headers(plan)
            paths = [write_json_header(header, Path(directory, str(index))) for index, header in enumerate(headers)]
            found = find_series(paths, partial(self._record_damage, plan))
            selection = select_series(found, series_number)
            plan.selected = selection.selected
            plan.failed += [Omission(error.study_title, Cause.NO_T2, error.reason, error) for error in selection.errors]
            if not paths:
                plan.failed.append(Omission(self.describe_study(study_uid), Cause.NO_T2, "has no MR series."))
            needed = [each.series for each in plan.selected]
            if adc:
                needed += [adc_series for t2 in needed for adc_series in _list_adc_series(t2, found)]
            if needed:
                # Without the primary series, the one that `series_number` names would pass for it.
                needed += [each.series for each in select_series(found).selected if each.primary]
            for series in needed:
                keys = {InstanceKey.from_dataset(read_dataset(path)) for path in series.paths}
                plan.instances.setdefault(series.series_uid, set()).update(keys)
            # The pipeline reports the series that are retrieved.
            skipped = [each for each in selection.skipped if each.series.series_uid not in plan.instances]
            plan.skipped += [Omission(each.series.title, Cause.NOT_T2, f"{each.reason}.") for each in skipped]
        return plan

    def retrieve_study(self, plan: StudyPlan, directory: Path) -> list[Path]:
        """Retrieve the series of `plan` that `directory` lacks, and return the directories of all of them."""
        series_directories = []
        for series_uid, keys in plan.instances.items():
            paths = {key.get_path(directory) for key in keys}
            if not all(path.exists() for path in paths):
                with self._convert_errors(plan.study_uid):
                    for dataset in self._client.iter_series(plan.study_uid, _check_uid(series_uid), _MEDIA_TYPES):
                        pydicom.dcmwrite(content := io.BytesIO(), dataset)
                        write_instance(InstanceKey.from_dataset(dataset).get_path(directory), content.getvalue())
            if missing_count := sum(not path.exists() for path in paths):
                raise InputError(
                    f"{self.describe_study(plan.study_uid)}: the server omitted {missing_count} instances of a series."
                )
            series_directories.append(min(paths).parent)
        return series_directories

    def describe_study(self, study_uid: str) -> str:
        return f"{self.name}/studies/{''.join(filter(str.isprintable, study_uid))}"

    def _retrieve_headers(self, plan: StudyPlan) -> Iterator[JsonDataset]:
        study_uid = _check_uid(plan.study_uid)
        matches = dict(self._iterate_matches(partial(self._client.search_for_series, study_uid), _SERIES_UID))
        # Orthanc's LimitFindResults truncates a search without a warning, and paging does not get past it.
        if len(matches) < int(expected_count := self._series_counts.get(study_uid) or 0):
            detail = f"the server lists {len(matches)} of its {expected_count} series. Raise its limit on results."
            plan.failed.append(Omission(self.describe_study(study_uid), Cause.UNREADABLE, detail))
        for series_uid, match in matches.items():
            if _get_first_value(match, _MODALITY) in ("MR", ""):
                yield from self._client.retrieve_series_metadata(study_uid, _check_uid(series_uid))

    def _iterate_matches(
        self, search: Callable[..., list[JsonDataset]], uid_tag: str
    ) -> Iterator[tuple[str, JsonDataset]]:
        """Yield each match once, with its UID. A server may cap its pages below `limit`, or ignore `offset`."""
        seen_uids: set[str] = set()
        offset = 0
        while page := search(limit=_PAGE_SIZE, offset=offset):
            matches = {uid: match for match in page if (uid := _get_first_value(match, uid_tag)) not in seen_uids}
            if not matches:
                if len(page) == _PAGE_SIZE:
                    raise InputError(f"{self.name}: repeats a page of results, so some may be missing. Select fewer.")
                return
            yield from matches.items()
            seen_uids.update(matches)
            offset += len(page)

    def _record_damage(self, plan: StudyPlan, _path: Path, error: InputError) -> None:
        omission = Omission(self.describe_study(plan.study_uid), Cause.DAMAGED, f"one instance {error}")
        if omission not in plan.failed:
            plan.failed.append(omission)

    @contextmanager
    def _convert_errors(self, study_uid: str) -> Iterator[None]:
        with convert_web_errors(self.describe_study(study_uid), self._credentials):
            yield


def _list_adc_series(t2: Series, found: list[Series]) -> list[Series]:
    """Return the ADC map of `t2`, if it has a usable one. The pipeline reports its absence."""
    try:
        return [series] if (series := find_adc_series(t2, found)) else []
    except InputError:
        return []


def _get_first_value(dataset: JsonDataset, tag: str) -> str:
    return str((dataset.get(tag, {}).get("Value") or [""])[0])


def _check_uid(uid: str) -> str:
    if not _UID.fullmatch(uid):
        raise ValueError("The server lists a malformed UID.")
    return uid
