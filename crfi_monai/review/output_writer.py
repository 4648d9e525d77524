"""Rewriting output files and tables in the background, so that saving an edit does not wait for them."""

import logging
import threading
from types import TracebackType
from typing import Self

from crfi_monai.errors import InputError
from crfi_monai.results.store import ResultStore

DEBOUNCE_SECONDS = 1.0
RETRY_SECONDS = 10.0

logger = logging.getLogger(__name__)


class OutputWriter:
    """A context manager whose thread brings the files of `store` up to date with its records.

    It writes on entry, which completes the work of a killed server, then `DEBOUNCE_SECONDS` after the last call of
    `schedule_write`, and on exit. `error` describes the last failure, such as a table that Excel has locked.
    """

    def __init__(self, store: ResultStore) -> None:
        self.store = store
        self.error: str | None = None
        self._is_scheduled = threading.Event()
        self._is_stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="output-writer", daemon=True)

    def __enter__(self) -> Self:
        self.schedule_write()
        self._thread.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._is_stopping.set()
        self.schedule_write()
        self._thread.join()

    def schedule_write(self) -> None:
        self._is_scheduled.set()

    def _run_loop(self) -> None:
        is_last_write = False
        while not is_last_write:
            self._is_scheduled.wait(RETRY_SECONDS if self.error else None)
            while self._is_scheduled.is_set():
                self._is_scheduled.clear()
                self._is_stopping.wait(DEBOUNCE_SECONDS)
            is_last_write = self._is_stopping.is_set()
            error = " ".join(self._write_outputs()) or None
            if error and error != self.error:
                logger.warning(error)
            self.error = error

    def _write_outputs(self) -> list[str]:
        """Return a message for each failure. One failed case must not block the others or the tables."""
        messages = []
        for record in self.store.list_records():
            try:
                if record.has_stale_outputs:
                    self.store.rewrite_outputs(record.name)
            except Exception as error:
                messages.append(f"The output files of {record.name} are outdated: {error}")
        try:
            self.store.write_tables()
        except (InputError, OSError) as error:
            messages.append(f"The tables are outdated: {error}")
        return messages
