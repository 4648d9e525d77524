"""Applying a PSA table to the cases of a results directory."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crfi_monai.discovery.psa import read_psa_table
from crfi_monai.discovery.psa_join import PsaMatch, PsaStatus, join_psa
from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError
from crfi_monai.pipelines.summary import Outcome
from crfi_monai.results.digests import compute_digest
from crfi_monai.results.errors import UnknownCaseError
from crfi_monai.results.locks import acquire_lock
from crfi_monai.results.records import Psa, ResultRecord
from crfi_monai.results.store import ResultStore

logger = logging.getLogger(__name__)


class AmbiguousPsaError(InputError):
    """A row of the PSA table could belong to several patients or visits."""


def describe_psa(name: str) -> str:
    """Return how `inputs.csv` names the PSA of the case `name`."""
    return f"The PSA of {name}"


class PsaAssigner:
    """Joins the table at `path` to all the cases of a directory, since any of them can make a row ambiguous."""

    def __init__(self, path: Path) -> None:
        self._table = read_psa_table(path)
        self._table_key = compute_digest(path.resolve())

    def predict_values(self, store: ResultStore, sources: Sequence[Source]) -> dict[tuple[str, str], Psa | None]:
        """Return each source's PSA by its key and name, so that a new case's report need not be written twice."""
        matches, names = self._join(store.list_cases().records, sources)
        return {(key, name): self._to_psa(matches[name]) for key, name in names.items()}

    def update_records(self, store: ResultStore, sources: Sequence[Source], names: Collection[str]) -> list[Outcome]:
        """Save the PSA of each case, and return a failure for each of `names` whose join is ambiguous.

        Args:
            store: the results directory.
            sources: the run's scans. One without a result still counts as a visit.
            names: the run's cases. Any other case changes only if it has no PSA, or has it from this table.
        """
        failures = []
        with acquire_lock(store.directory, "psa"):
            records = store.list_cases().records
            matches, _ = self._join(records, sources)
            for record in records:
                match = matches[record.name]
                if record.name in names and match.status is PsaStatus.AMBIGUOUS:
                    error = AmbiguousPsaError(f"{record.name}: gets no PSA. {match.message}")
                    failures.append(Outcome.from_errors(describe_psa(record.name), [error], record.name))
                elif record.name in names and match.status is not PsaStatus.MATCHED:
                    logger.warning("%s: gets no PSA. %s", record.name, match.message)
                is_affected = record.name in names or record.psa is None or record.psa.table_key == self._table_key
                if is_affected and record.psa != (psa := self._to_psa(match)):
                    # A concurrent job that is replacing the case applies its own table.
                    with suppress(UnknownCaseError), store.open_case(record.name) as case:
                        case.update(replace(case.record, psa=psa))
        return failures

    def _join(
        self, records: Sequence[ResultRecord], sources: Sequence[Source]
    ) -> tuple[dict[str, PsaMatch], dict[str, str]]:
        """Return the matches by name, and the name under which each source was joined, by its key."""
        identities = {record.name: record.identity for record in records}
        recorded_names = {record.source.key: record.name for record in records}
        names = {}
        for source in sources:
            name = recorded_names.get(compute_digest(source.key))
            if name is None:
                candidates = (source.name, *source.alternative_names)
                name = next((candidate for candidate in candidates if candidate not in identities), source.key)
                identities[name] = source.identity
            names[source.key] = name
        return join_psa(self._table, identities), names

    def _to_psa(self, match: PsaMatch) -> Psa | None:
        return None if match.value is None else Psa(match.value, match.date, self._table_key)
