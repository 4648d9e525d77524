"""The text headers of NRRD and MetaImage files, for what ITK replaces with a default instead of reporting."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from crfi_monai.errors import InputError

_MAX_LINE_BYTES = 1 << 16
_MAX_LINE_COUNT = 10_000
_FIELD_PATTERN = re.compile(r"([^#:=][^:=]*?)\s*(?::=|:|=)\s*(.*)")
_ANATOMICAL_SPACE_PATTERN = re.compile(
    r"(?i)(ras|las|lps|(right|left)[- ](anterior|posterior)[- ]superior)([- ]?t(ime)?)?"
)
_MILLIMETRES_PER_UNIT = {
    "": 1.0,
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1.0),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["m", "meter", "metre"], 1000.0),
    **dict.fromkeys(["um", "µm", "micron", "micrometer", "micrometre"], 0.001),
}


def read_text_header(path: Path) -> dict[str, str]:
    """Return the fields of a NRRD or MetaImage header, with keys in lower case."""
    fields = {}
    with path.open("rb") as file:
        is_nrrd = file.read(4) == b"NRRD"
        file.seek(0)
        for _ in range(_MAX_LINE_COUNT):
            line = file.readline(_MAX_LINE_BYTES).decode(errors="replace").strip()
            if match := _FIELD_PATTERN.fullmatch(line):
                fields[match[1].lower()] = match[2]
            # An empty line ends a NRRD header, and this field ends a MetaImage header.
            if (is_nrrd and not line) or "elementdatafile" in fields:
                break
    return fields


def get_millimetres_per_unit(fields: Mapping[str, str], source: str) -> np.ndarray:
    """Return the length unit of each of the three world axes, in millimetres.

    Raises:
        InputError: the header `fields` state no orientation or spacing, or an unknown unit.
    """
    if "elementdatafile" in fields:
        has_geometry = not fields.keys().isdisjoint(["elementspacing", "elementsize"]) and (
            not fields.keys().isdisjoint(["transformmatrix", "orientation", "rotation"])
            # ITK ignores this field, and assumes the orientation that MetaImage calls RAI.
            or fields.get("anatomicalorientation") == "RAI"
        )
        units = [fields.get("distanceunits", "")] * 3
    else:
        # ITK writes a 4D image in LPS coordinates without naming its space.
        has_space = _ANATOMICAL_SPACE_PATTERN.fullmatch(fields.get("space", "")) or fields.get("space dimension") == "4"
        has_geometry = bool(has_space) and "space directions" in fields
        units = [*re.findall(r'"([^"]*)"', fields.get("space units", "")), "", "", ""][:3]
    if not has_geometry:
        raise InputError(
            f"{source}: its header states no patient orientation or no voxel spacing. Convert it again from DICOM."
        )
    try:
        return np.array([_MILLIMETRES_PER_UNIT[unit.lower().removesuffix("s")] for unit in units])
    except KeyError as error:
        raise InputError(f"{source}: has the unknown length unit {error}. Expected mm, cm, m or um.") from error
