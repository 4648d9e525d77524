"""An index of a DICOMweb store: which series are axial T2, and which SEGs annotate them."""

import json
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dicomweb_client import DICOMwebClient
from monailabel.config import settings
from monailabel.datastore.utils.dicom import dicom_web_download_series
from pydicom import Dataset

from crfi_monai import __version__
from crfi_monai.annotation.label_store import to_file_name
from crfi_monai.errors import InputError
from crfi_monai.io.atomic import PARTIAL_PREFIX, write_json
from crfi_monai.io.dicom.datasets import get_text, read_dataset
from crfi_monai.io.dicom.json_header import write_json_header
from crfi_monai.io.dicom.label_objects import read_label_object
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.dicom.series_selection import get_rejection_reason

logger = logging.getLogger(__name__)

_MAX_AGE_SECONDS = 30
_MAX_NEW_SERIES_PER_SEARCH = 100
# MONAI Label's stock datastore marks a submitted label as automatic, with this algorithm name.
_STOCK_ALGORITHM_NAME = "MONAILABEL"


class SeriesListing(NamedTuple):
    """One result of a QIDO-RS search for series. `instance_count` is empty if the server does not state it."""

    study_uid: str
    series_uid: str
    instance_count: str


@dataclass(frozen=True, order=True)
class SegEntry:
    """A SEG that holds the model's classes. Entries sort by creation time.

    Args:
        created: the content date and time, as in DICOM.
        series_uid: the SEG's own series.
        referenced_uids: the series that it annotates.
        is_reviewed: whether a person drew, corrected or submitted it.
    """

    created: str
    series_uid: str
    referenced_uids: list[str]
    is_reviewed: bool


class DicomWebCatalog:
    """Classifies each series once, and caches the outcome in `directory`.

    Args:
        client: the connection to the store.
        directory: holds the cache and the downloaded SEGs.
        check_labels: raises `InputError` for a SEG file that does not hold the model's classes.
    """

    def __init__(self, client: DICOMwebClient, directory: Path, check_labels: Callable[[Path], object]) -> None:
        self._client, self._directory, self._check_labels = client, directory, check_labels
        self._cache_path = directory / f"catalog-{__version__}.json"
        self._cache: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError):
            self._cache = json.loads(self._cache_path.read_bytes())
        self._segs_by_scan: dict[str, list[SegEntry]] = {}
        self._expires_at = 0.0

    def list_scans(self) -> dict[str, list[SegEntry]]:
        """Return the series UID of each axial T2, with its SEGs from the oldest to the newest."""
        if time.monotonic() >= self._expires_at:
            self._segs_by_scan = self._search_scans()
            write_json(self._cache_path, self._cache)
            self._expires_at = time.monotonic() + _MAX_AGE_SECONDS
        return self._segs_by_scan

    def invalidate(self) -> None:
        self._expires_at = 0.0

    def search_series(self, search_filter: dict[str, str]) -> list[SeriesListing]:
        keywords = ("StudyInstanceUID", "SeriesInstanceUID", "NumberOfSeriesRelatedInstances")
        matches = map(Dataset.from_json, self._client.search_for_series(search_filters=search_filter))
        return [SeriesListing(*(get_text(match, keyword) for keyword in keywords)) for match in matches]

    def download_series(self, series_uid: str, parent_directory: Path) -> list[Path]:
        """Return the files of a series, which is downloaded atomically into `parent_directory` at first use."""
        directory = parent_directory / to_file_name(series_uid)
        if not (directory.is_dir() and any(directory.iterdir())):
            matches = self.search_series({"SeriesInstanceUID": series_uid})
            study_uid = next((match.study_uid for match in matches if match.series_uid == series_uid), None)
            if study_uid is None:
                raise InputError(f"The DICOMweb store has no series {series_uid!r}.")
            parent_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=parent_directory) as temporary_directory:
                download = Path(temporary_directory, "series")
                by_frame = settings.MONAI_LABEL_DICOMWEB_FETCH_BY_FRAME
                dicom_web_download_series(study_uid, series_uid, str(download), self._client, by_frame)
                download.replace(directory)
        return sorted(directory.iterdir())

    def download_seg(self, series_uid: str) -> Path:
        return self.download_series(series_uid, self._directory / "segs")[0]

    def _search_scans(self) -> dict[str, list[SegEntry]]:
        candidates = self.search_series(settings.MONAI_LABEL_DICOMWEB_SEARCH_FILTER)
        study_uids = {candidate.study_uid for candidate in candidates}
        segs_by_scan: dict[str, list[SegEntry]] = {}
        for listing in self.search_series({"Modality": "SEG"}):
            if listing.study_uid in study_uids and (fields := self._classify(listing, self._describe_seg)):
                for series_uid in fields["referenced_uids"]:
                    segs_by_scan.setdefault(series_uid, []).append(SegEntry(**fields))
        # A large store is classified over several calls. A series with a SEG is not deferred: training needs it.
        new_uids = [listing.series_uid for listing in candidates if " ".join(listing) not in self._cache]
        deferred_uids = set(new_uids[_MAX_NEW_SERIES_PER_SEARCH:]) - segs_by_scan.keys()
        return {
            listing.series_uid: sorted(segs_by_scan.get(listing.series_uid, []))
            for listing in candidates
            if listing.series_uid not in deferred_uids and self._classify(listing, self._is_axial_t2)
        }

    def _classify(self, listing: SeriesListing, classify: Callable[[SeriesListing], Any]) -> Any:
        """Return the cached outcome of `classify`, which is None for a series that cannot be used."""
        key = " ".join(listing)
        if key not in self._cache:
            try:
                self._cache[key] = classify(listing)
            except InputError as error:
                logger.warning("Series %s is ignored: %s", listing.series_uid, error)
                self._cache[key] = None
        return self._cache[key]

    def _is_axial_t2(self, listing: SeriesListing) -> bool:
        instances = self._client.retrieve_series_metadata(listing.study_uid, listing.series_uid)
        with tempfile.TemporaryDirectory() as directory:
            paths = [
                write_json_header(instance, Path(directory, str(index))) for index, instance in enumerate(instances)
            ]
            return any(get_rejection_reason(series) is None for series in find_series(paths))

    def _describe_seg(self, listing: SeriesListing) -> dict[str, Any]:
        path = self.download_seg(listing.series_uid)
        self._check_labels(path)
        header, identifiers = read_dataset(path), read_label_object(path)
        is_reviewed = any(
            get_text(segment, "SegmentAlgorithmType") != "AUTOMATIC"
            or get_text(segment, "SegmentAlgorithmName") == _STOCK_ALGORITHM_NAME
            for segment in header.SegmentSequence
        )
        created = f"{get_text(header, 'ContentDate')} {get_text(header, 'ContentTime')}"
        referenced_uids = sorted(identifiers.referenced_series_uids) if identifiers else []
        return vars(SegEntry(created, listing.series_uid, referenced_uids, is_reviewed))
