"""The inputs that were skipped or have failed, kept across runs in `.crfi/inputs.json`."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from crfi_monai.io.atomic import write_text
from crfi_monai.results.record_files import METADATA_DIRECTORY

_FORMAT_VERSION = 1


class InputStatus(StrEnum):
    RESULT = "result"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class InputEntry:
    """A row of `inputs.csv`.

    Args:
        description: the file, directory, series or study.
        status: what became of it.
        case: its case ID, if it has one.
        cause: an identifier, such as `not_t2` or `no_prostate`.
        detail: the message.
        run_key: the digest of the inputs and the shard of the run that met it.
    """

    description: str
    status: InputStatus
    case: str = ""
    cause: str = ""
    detail: str = ""
    run_key: str = ""


def read_input_log(directory: Path) -> list[InputEntry]:
    """Return the log. A damaged one is empty, since the next run over the same inputs restores it."""
    try:
        entries = json.loads(_get_path(directory).read_bytes())["entries"]
        return [InputEntry(**entry | {"status": InputStatus(entry["status"])}) for entry in entries]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def update_input_log(
    directory: Path, entries: Sequence[InputEntry], run_key: str, seen: Collection[str], *, is_complete: bool
) -> None:
    """Save the skips and failures of a run. The caller holds the lock of the tables.

    Args:
        directory: the results directory.
        entries: the run's skips and failures.
        run_key: identifies the runs of one command.
        seen: the descriptions of all inputs that the run met. Their earlier entries are dropped.
        is_complete: whether the run met all of its inputs. If so, all earlier entries of `run_key` are dropped.
    """
    previous = read_input_log(directory)
    log = [old for old in previous if old.description not in seen and not (is_complete and old.run_key == run_key)]
    log += [replace(entry, run_key=run_key) for entry in entries]
    if log != previous:
        content = {"format_version": _FORMAT_VERSION, "entries": [vars(entry) for entry in log]}
        write_text(_get_path(directory), json.dumps(content))


def _get_path(directory: Path) -> Path:
    return directory / METADATA_DIRECTORY / "inputs.json"
