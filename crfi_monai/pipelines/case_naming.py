"""Which case of a results directory a scan is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from crfi_monai.discovery.identity import Identity
from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError
from crfi_monai.results.case_ids import sanitize_name
from crfi_monai.results.digests import compute_digest
from crfi_monai.results.locations import decode_location
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.records import ResultRecord
from crfi_monai.results.store import ResultStore


class CaseNamer:
    """Gives each of a run's `sources` its case ID in `store`: by its key, else by its content, else a new one."""

    def __init__(self, store: ResultStore, request: OutputRequest, sources: Sequence[Source]) -> None:
        self._ids, self._request = store.ids, request
        self._run_keys = {compute_digest(source.key) for source in sources}
        listing = store.record_files.list()
        self._ids.load(listing.records, listing.errors)
        self._records_by_scan = defaultdict(list)
        for record in listing.records:
            self._records_by_scan[record.scan_digest].append(record)

    def find_name(self, source: Source) -> str | None:
        """Return the ID that `source` had in an earlier run, or the one that the request fixes."""
        if self._request.fixed_name is not None:
            return sanitize_name(self._request.fixed_name)
        return self._ids.find_name(compute_digest(source.key))

    def adopt_name(self, source: Source, scan_digest: str) -> str | None:
        """Return the ID of a case that is this scan under another key: moved, copied, or from a version 1 record."""
        key, preferred_name = compute_digest(source.key), next(self._list_candidates(source))
        records = sorted(self._records_by_scan.get(scan_digest, ()), key=lambda record: record.name != preferred_name)
        for record in records:
            if self._is_same_case(record, source) and self._ids.assign(
                key, record.name, expected_key=record.source.key
            ):
                return record.name
        # A version 1 record or a damaged one has no key. Its name is all that tells whether it is an earlier state
        # of this scan, and taking it for one means that it is not replaced or duplicated unasked.
        return preferred_name if self._ids.get_key(preferred_name) == "" else None

    def reserve_name(self, source: Source) -> str:
        return self._ids.reserve(compute_digest(source.key), self._list_candidates(source))

    def claim_name(self, source: Source, name: str) -> None:
        """Record that the keyless ID `name` now belongs to `source`."""
        if self._ids.get_key(name) == "" and self._request.fixed_name is None:
            self._ids.assign(compute_digest(source.key), name, expected_key="")

    def _list_candidates(self, source: Source) -> Iterator[str]:
        for name in (source.name, *source.alternative_names):
            yield sanitize_name(name.replace("/", "_") if self._request.is_flat else name)
        for number in count(2):
            yield f"{sanitize_name(source.name.replace('/', '_'))}_{number}"

    def _is_same_case(self, record: ResultRecord, source: Source) -> bool:
        """Equal voxels are two cases if the run has both files, or if both exist and name different patients."""
        if record.source.key in self._run_keys:
            return False
        return _get_visit(record.identity) == _get_visit(source.identity) or not _has_source_file(record)


def _get_visit(identity: Identity) -> tuple[str, ...]:
    return identity.patient_id, identity.visit, identity.study_date, identity.series_number


def _has_source_file(record: ResultRecord) -> bool:
    try:
        return any(Path(address[0]).exists() for address in decode_location(record.source.location).files[:1])
    except (InputError, OSError):
        return False
