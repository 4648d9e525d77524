"""Recognizing DICOM files by their content, without importing pydicom."""

import struct
from pathlib import Path

PREAMBLE_LENGTH = 128
MAGIC = b"DICM"
# A data set starts with its file meta group or its identifying group, at a low element number.
_FIRST_GROUPS = (0x0002, 0x0008)
_MAX_FIRST_ELEMENT = 0x0060
_MAX_FIRST_LENGTH = 256
_FIRST_VRS = (b"UL", b"OB", b"UI", b"CS", b"DA", b"TM", b"SH")


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a DICOM file, with or without a preamble. Raises `OSError` if it is unreadable."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        prefix = file.read(PREAMBLE_LENGTH + len(MAGIC))
    if prefix[PREAMBLE_LENGTH:] == MAGIC:
        return True
    first_element = prefix.removeprefix(MAGIC)[:8]
    if len(first_element) < 8:
        return False
    group, element, implicit_length = struct.unpack("<HHI", first_element)
    has_plausible_value = first_element[4:6] in _FIRST_VRS or implicit_length <= _MAX_FIRST_LENGTH
    return group in _FIRST_GROUPS and element <= _MAX_FIRST_ELEMENT and has_plausible_value
