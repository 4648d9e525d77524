"""Keeping one primary series for each study of a results directory, whichever runs segmented its series."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from crfi_monai.discovery.identity import Identity
from crfi_monai.discovery.sources import Source
from crfi_monai.io.dicom.acquisition import Acquisition, find_primary
from crfi_monai.results.digests import compute_digest
from crfi_monai.results.errors import UnknownCaseError
from crfi_monai.results.store import ResultStore


def demote_sources(store: ResultStore, sources: Sequence[Source]) -> list[Source]:
    """Return `sources`, without `primary` for each series that a case in `store` outranks."""
    if all(source.series is None for source in sources):
        return list(sources)
    keys = [compute_digest(source.key) for source in sources]
    identities = {record.source.key: record.identity for record in store.list_cases().records}
    demoted = _find_outranked(identities | {key: source.identity for key, source in zip(keys, sources, strict=True)})
    return [
        replace(source, identity=replace(source.identity, primary=False)) if key in demoted else source
        for key, source in zip(keys, sources, strict=True)
    ]


def demote_records(store: ResultStore) -> None:
    """Clear `primary` in each record that another case outranks."""
    for name in _find_outranked({record.name: record.identity for record in store.list_cases().records}):
        # A concurrent job that is replacing the case calls this function afterwards.
        with suppress(UnknownCaseError), store.open_case(name) as case:
            case.update(replace(case.record, identity=replace(case.record.identity, primary=False)))


def _find_outranked(identities: Mapping[str, Identity]) -> set[str]:
    """Return the keys of all but the highest-ranking primary series of each study."""
    studies: dict[tuple[str, str], dict[str, Acquisition]] = defaultdict(dict)
    # Sorting makes every job break a tie in the same way.
    for key, identity in sorted(identities.items()):
        if identity.primary and identity.acquisition is not None:
            studies[identity.patient_id, identity.acquisition.study_key][key] = identity.acquisition
    return {key for study in studies.values() for key in study.keys() - {find_primary(study)}}
