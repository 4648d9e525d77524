"""The journal of case IDs, `.crfi/ids.jsonl`. A key keeps the ID that it reserved for the life of the directory."""

import json
import os
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crfi_monai.results.locks import acquire_lock
from crfi_monai.results.output_kinds import list_base_names
from crfi_monai.results.record_files import METADATA_DIRECTORY
from crfi_monai.results.record_format import is_relative_path
from crfi_monai.results.records import ResultRecord

# Surrogates stand for the undecodable bytes of a file name. A leading dot would hide a file.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\ud800-\udfff\\]|(?<![^/])\.")


class CaseIds:
    """Maps the keys of sources to case IDs, for any number of threads and processes.

    Each line of the journal is `[ID, key]`. Records hold their keys too, so either survives damage to the other.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path = directory / METADATA_DIRECTORY / "ids.jsonl"
        self._thread_lock = threading.Lock()
        self._offset = 0
        self._name_by_key: dict[str, str] = {}
        self._key_by_name: dict[str, str] = {}
        self._folded_names: set[str] = set()
        self._folded_base_names: set[str] = set()

    def load(self, records: Iterable[ResultRecord], damaged_names: Iterable[str]) -> None:
        """Read the journal, and add the IDs that only the record files hold."""
        with self._thread_lock:
            self._read_new_lines()
            keys = {record.name: record.source.key for record in records} | dict.fromkeys(damaged_names, "")
            for name, key in keys.items():
                if name not in self._key_by_name or (key and not self._key_by_name[name]):
                    self._add(name, key)

    def find_name(self, key: str) -> str | None:
        """Return the ID of `key`, as far as the journal has been read."""
        return self._name_by_key.get(key)

    def get_key(self, name: str) -> str | None:
        """Return the key of the ID `name`: None if the ID is free, and empty if its key is unknown."""
        return self._key_by_name.get(name)

    def reserve(self, key: str, candidates: Iterable[str]) -> str:
        """Return the ID of `key`. A new key takes the first of `candidates` whose files no other case can have."""
        with self._lock():
            if key not in self._name_by_key:
                self._append(next(name for name in map(sanitize_name, candidates) if self._is_free(name)), key)
            return self._name_by_key[key]

    def assign(self, key: str, name: str, *, expected_key: str | None) -> bool:
        """Give the ID `name` to `key`, unless its key is no longer `expected_key`. Return whether `key` has it."""
        with self._lock():
            if self._key_by_name.get(name) == expected_key != key:
                self._append(name, key)
            return self._key_by_name.get(name) == key

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with self._thread_lock, acquire_lock(self._directory, "ids"):
            self._read_new_lines()
            yield

    def _is_free(self, name: str) -> bool:
        """`a_gland` is not free beside `a`, nor `a` beside `a_gland`. File systems may ignore case."""
        folded = _fold(name)
        return folded not in self._folded_base_names and self._folded_names.isdisjoint(list_base_names(folded))

    def _add(self, name: str, key: str) -> None:
        if self._name_by_key.get(previous_key := self._key_by_name.get(name, "")) == name:
            del self._name_by_key[previous_key]
        self._key_by_name[name] = key
        if key:
            self._name_by_key[key] = name
        self._folded_names.add(_fold(name))
        self._folded_base_names.update(list_base_names(_fold(name)))

    def _append(self, name: str, key: str) -> None:
        with self._path.open("ab") as journal:
            # The leading newline ends a line that a killed process left incomplete.
            journal.write(f"\n{json.dumps([name, key])}\n".encode())
            journal.flush()
            os.fsync(journal.fileno())
        self._add(name, key)

    def _read_new_lines(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as journal:
            journal.seek(self._offset)
            complete_lines = journal.read().rpartition(b"\n")[0]
            self._offset += len(complete_lines)
            for line in filter(None, complete_lines.split(b"\n")):
                with suppress(ValueError, TypeError):
                    name, key = json.loads(line)
                    if name == sanitize_name(name) and is_relative_path(name):
                        self._add(name, str(key))


def sanitize_name(name: str) -> str:
    return _UNSAFE_CHARACTER.sub("_", name)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
