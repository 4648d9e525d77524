"""The record files under `.crfi/cases/`."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from crfi_monai.io.atomic import write_text
from crfi_monai.results.errors import DamagedRecordError
from crfi_monai.results.record_format import FORMAT_VERSION, decode_record, encode_record, is_relative_path
from crfi_monai.results.records import ResultRecord

METADATA_DIRECTORY = ".crfi"


@dataclass
class RecordListing:
    """The records of a directory, sorted by name, and the error of each damaged one by name."""

    records: list[ResultRecord] = field(default_factory=list)
    errors: dict[str, DamagedRecordError] = field(default_factory=dict)


class RecordFiles:
    """Reads and writes the records of the results directory `directory`. It takes no lock."""

    def __init__(self, directory: Path) -> None:
        self._root = directory / METADATA_DIRECTORY / "cases"
        self._cache: dict[str, tuple[tuple[int, ...], ResultRecord]] = {}

    def get_path(self, name: str) -> Path:
        return self._root / f"{name}.json"

    def read(self, name: str) -> ResultRecord | None:
        """Return the record `name` as it is on disk, or None if there is none."""
        if not is_relative_path(name):
            return None
        path = self.get_path(name)
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] <= FORMAT_VERSION:
                return decode_record(name, content)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedRecordError(f"{name}: its record {path} is damaged.") from error
        raise DamagedRecordError(f"{name}: its record {path} is from a newer release. Upgrade crfi-monai.")

    def write(self, record: ResultRecord) -> None:
        write_text(self.get_path(record.name), json.dumps(encode_record(record)) + "\n")
        self._cache.pop(record.name, None)

    def list(self) -> RecordListing:
        """Read every record. One whose file is unchanged since the last call is not parsed again."""
        listing = RecordListing()
        for name, version in sorted(_scan_directory(self._root, "")):
            cached = self._cache.get(name)
            try:
                record = cached[1] if cached and cached[0] == version else self.read(name)
            except DamagedRecordError as error:
                listing.errors[name] = error
                continue
            if record is not None:
                self._cache[name] = version, record
                listing.records.append(record)
        return listing


def _scan_directory(directory: str | Path, prefix: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield each record's name, and file attributes that change when it is replaced."""
    try:
        entries = [entry for entry in os.scandir(directory) if not entry.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _scan_directory(entry.path, f"{prefix}{entry.name}/")
        elif entry.name.endswith(".json"):
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            yield prefix + entry.name.removesuffix(".json"), (status.st_ino, status.st_size, status.st_mtime_ns)
