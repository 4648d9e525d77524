"""Writing to the terminal."""

import logging
import os
import sys
from typing import TextIO


class TqdmLoggingHandler(logging.Handler):
    """Writes log messages to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print_line(record.getMessage(), sys.stderr)


def print_line(text: str, stream: TextIO | None) -> None:
    """Print `text` above any progress bar. If the stream's reader has gone, as `head` does, the command goes on."""
    if stream is None:
        return
    try:
        # There can be no progress bar unless tqdm is imported, which takes a twentieth of a one-scan command.
        if "tqdm" in sys.modules:
            # Creating its lock would start a multiprocessing resource tracker, which is another Python process.
            sys.modules["tqdm"].tqdm.write(text, stream, nolock=True)
        else:
            stream.write(f"{text}\n")
        stream.flush()
    except BrokenPipeError:
        # Python flushes the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
