"""What became of each input of a run."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self, overload

from crfi_monai.discovery.sources import Omission
from crfi_monai.errors import InputError
from crfi_monai.results.input_log import InputEntry, InputStatus
from crfi_monai.results.records import ResultRecord
from crfi_monai.results.rows import CaseRow

logger = logging.getLogger(__name__)


class OutcomeStatus(StrEnum):
    WRITTEN = "written"
    KEPT = "kept"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    """What became of one input.

    Args:
        status: `written` for a new mask or a new file, and `kept` for a case that was done before.
        description: the file, series or study.
        name: its case ID, if it has one.
        record: its record, if it has a current one. A failed input has one if only some of its outputs failed.
        files: the requested outputs that are up to date.
        errors: why it was skipped or has failed.
        cause: an identifier of the first error's kind, such as `not_t2` or `no_prostate`.
    """

    status: OutcomeStatus
    description: str
    name: str = ""
    record: ResultRecord | None = field(default=None, repr=False)
    files: Sequence[Path] = ()
    errors: Sequence[InputError] = ()
    cause: str = ""

    @classmethod
    def from_omission(cls, status: OutcomeStatus, omission: Omission) -> Self:
        error = omission.error or InputError(omission.description)
        return cls(status, omission.subject, errors=[error], cause=omission.cause.value)

    @classmethod
    def from_errors(
        cls,
        description: str,
        errors: Sequence[Exception],
        name: str = "",
        record: ResultRecord | None = None,
        files: Sequence[Path] = (),
    ) -> Self:
        """Return a failure. Errors other than `InputError`, such as a full disk, are wrapped to name the input."""
        wrapped = {str(error): _wrap_error(description, error) for error in errors}
        words = re.findall(r"[A-Z][a-z]+|[A-Z]+(?![a-z])", type(errors[0]).__name__.removesuffix("Error"))
        cause = "invalid_input" if type(errors[0]) is InputError else "_".join(words).lower()
        return cls(OutcomeStatus.FAILED, description, name, record, files, list(wrapped.values()), cause)

    @property
    def error(self) -> InputError | None:
        return self.errors[0] if self.errors else None

    def to_input_entry(self) -> InputEntry:
        """Return the entry of a skip or a failure in `inputs.csv`."""
        detail = " ".join(str(error).removeprefix(f"{self.description}: ") for error in self.errors)
        return InputEntry(self.description, InputStatus(self.status.value), self.name, self.cause, detail)


@dataclass
class CohortResult(Sequence[CaseRow]):
    """The rows of a run's cases, by case ID.

    Args:
        rows: one for each scan of the run that has a result.
        outcomes: one for each input, including those that were skipped or have failed.
        other_shard_count: the number of scans that are left to other workers.
    """

    rows: list[CaseRow] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    other_shard_count: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> CaseRow: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[CaseRow]: ...

    def __getitem__(self, index: int | slice) -> CaseRow | Sequence[CaseRow]:
        return self.rows[index]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status is OutcomeStatus.FAILED]

    @property
    def succeeded(self) -> bool:
        """Whether there was a scan, and nothing failed."""
        return not self.failures and len(self.rows) + self.other_shard_count > 0

    def format_summary(self) -> str:
        written, kept, skipped, failed = (
            sum(outcome.status is status for outcome in self.outcomes) for status in OutcomeStatus
        )
        text = f"{written} written, {kept} done before, {skipped} skipped, {failed} failed"
        text += f", {self.other_shard_count} left to other workers" if self.other_shard_count else ""
        flagged_count = sum(bool(row.flags) for row in self.rows)
        return f"{text}; {flagged_count} to look at." if flagged_count else f"{text}."


def log_outcome(outcome: Outcome, format_error: Callable[[InputError], str] = str) -> None:
    """Log the causes of a skip or a failure, and the flags of a result."""
    for error in outcome.errors:
        if outcome.status is OutcomeStatus.SKIPPED:
            logger.info("skipped %s", error)
        else:
            logger.error("error: %s", format_error(error))
    if outcome.record is not None and outcome.record.flags:
        logger.warning("look at %s: %s.", outcome.name, "; ".join(flag.message for flag in outcome.record.flags))


def _wrap_error(description: str, error: Exception) -> InputError:
    if isinstance(error, InputError):
        # The traceback would keep the case's arrays in memory until the run ends.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    logger.debug("%s: unexpected error", description, exc_info=error)
    return InputError(f"{description}: {type(error).__name__}: {error}")
