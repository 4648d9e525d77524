"""The durable queue of the instances to send, and the ledger of those that were sent."""

import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from crfi_monai.errors import InputError

_FORMAT_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 60
_MAX_RETRY_SECONDS = 3600
# `content` is NULL once the instance is sent.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS instances (
    destination TEXT NOT NULL, digest TEXT NOT NULL, case_name TEXT NOT NULL, file_name TEXT NOT NULL,
    sop_class TEXT NOT NULL, due_time REAL NOT NULL, failure_count INTEGER NOT NULL, content BLOB,
    UNIQUE (destination, digest)
);
CREATE INDEX IF NOT EXISTS unsent ON instances (destination, due_time) WHERE content IS NOT NULL;
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_UNSENT = "destination = ? AND content IS NOT NULL"


class QueuedInstance(NamedTuple):
    """A result file. `digest` identifies its content."""

    digest: str
    file_name: str
    sop_class: str
    failure_count: int = 0


class Outbox:
    """The queue for `destination` in the SQLite database `path`, for any number of threads and processes.

    It holds a copy of each file, so every attempt sends the same SOP instance, which a PACS stores once.
    Every method raises `OSError` if the disk fails.
    """

    def __init__(self, path: Path, destination: str) -> None:
        self._path, self._destination = path, destination
        with self._open_transaction() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > _FORMAT_VERSION:
                raise InputError(f"{path}: is from a newer release. Upgrade crfi-monai.")
            if version == 0:
                database.executescript(_SCHEMA)

    def add_instances(self, case_name: str, files: Sequence[tuple[QueuedInstance, bytes]], delay: float) -> None:
        """Queue the `files` of a case, to be sent in `delay` s. One that is queued or was sent is ignored."""
        due_time = time.time() + delay if delay else 0
        rows = [
            (self._destination, each.digest, case_name, each.file_name, each.sop_class, due_time, content)
            for each, content in files
        ]
        with self._open_transaction() as database:
            database.executemany("INSERT OR IGNORE INTO instances VALUES (?, ?, ?, ?, ?, ?, 0, ?)", rows)

    def discard_outdated(self, case_name: str, current_digests: Collection[str]) -> None:
        """Delete the unsent instances of a case that are not among `current_digests`."""
        placeholders = ", ".join("?" * len(current_digests))
        self._execute(
            f"DELETE FROM instances WHERE {_UNSENT} AND case_name = ? AND digest NOT IN ({placeholders})",
            case_name,
            *current_digests,
        )

    def adopt_unsent(self) -> None:
        """Redirect the unsent instances of other destinations to this one."""
        self._execute("UPDATE OR IGNORE instances SET destination = ?1 WHERE destination != ?1 AND content IS NOT NULL")

    def list_unsent(self, due_time: float = float("inf")) -> list[QueuedInstance]:
        """Return the unsent instances that are due by the Unix time `due_time`, first attempts first."""
        columns = ", ".join(QueuedInstance._fields)
        query = f"SELECT {columns} FROM instances WHERE {_UNSENT} AND due_time <= ? ORDER BY due_time, rowid"
        return [QueuedInstance(*row) for row in self._execute(query, due_time)]

    def read_content(self, instance: QueuedInstance) -> bytes | None:
        """Return the file, or None if it has been sent or discarded since it was listed."""
        rows = self._execute(f"SELECT content FROM instances WHERE {_UNSENT} AND digest = ?", instance.digest)
        return rows[0][0] if rows else None

    def mark_sent(self, instance: QueuedInstance) -> None:
        self._execute(f"UPDATE instances SET content = NULL WHERE {_UNSENT} AND digest = ?", instance.digest)

    def postpone_instance(self, instance: QueuedInstance) -> float:
        """Schedule another attempt with exponential backoff, and return its delay in seconds."""
        delay: float = min(2**instance.failure_count, _MAX_RETRY_SECONDS)
        self._execute(
            "UPDATE instances SET failure_count = failure_count + 1, due_time = ?3 "
            "WHERE destination = ?1 AND digest = ?2",
            instance.digest,
            time.time() + delay,
        )
        return delay

    def _execute(self, statement: str, *parameters: object) -> list[tuple]:
        """Run `statement`, whose first parameter is the destination."""
        with self._open_transaction() as database:
            return database.execute(statement, (self._destination, *parameters)).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise OSError(f"{self._path}: {error}") from error
