"""Keeping patient names out of warnings, logs and descriptions."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations

# Warning filters and logger levels are global, so a thread that left the block would restore them for one inside it.
_GLOBAL_STATE_LOCK = threading.RLock()
_LIBRARY_LOGGERS = (logging.getLogger("pydicom"), logging.getLogger("highdicom"))
_SILENT_LEVEL = logging.CRITICAL + 1
_LETTER = r"[^\W\d_]"
_LETTER_OR_DIGIT = r"[^\W_]"
_MAX_NAME_PARTS = 16


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Discard warnings, and the logs of pydicom and highdicom. They quote invalid values, which may hold a name."""
    with _GLOBAL_STATE_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        levels = [logger.level for logger in _LIBRARY_LOGGERS]
        for logger in _LIBRARY_LOGGERS:
            logger.setLevel(_SILENT_LEVEL)
        try:
            yield
        finally:
            for logger, level in zip(_LIBRARY_LOGGERS, levels, strict=True):
                logger.setLevel(level)


def silence_dicom_libraries() -> None:
    """Discard them for the rest of the process. A server calls this, because its framework also parses DICOM."""
    # Importing pydicom resets the level of its logger.
    import pydicom  # noqa: F401

    with _GLOBAL_STATE_LOCK:
        warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)(\..*)?")
        for logger in _LIBRARY_LOGGERS:
            logger.setLevel(_SILENT_LEVEL)


def redact_name(text: str, person_name: str) -> str:
    """Return `text` with each part of `person_name` replaced by an ellipsis."""
    parts = re.findall(f"{_LETTER}+", person_name)[:_MAX_NAME_PARTS]
    # Two parts may be written without a separator, as in LiBo.
    for part in sorted({*parts, *map("".join, permutations(parts, 2))}, key=lambda part: (-len(part), part)):
        if part.lower() == part.upper():
            # Scripts without case, such as Chinese and Japanese, do not separate words.
            text = text.replace(part, "…")
        else:
            # An initial must stand alone, so that the T of T2 is kept.
            neighbour = _LETTER if len(part) > 1 else _LETTER_OR_DIGIT
            text = re.sub(f"(?i)(?<!{neighbour}){part}(?!{neighbour})", "…", text)
    return text
