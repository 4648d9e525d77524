"""The JSON sidecar that dcm2niix and BIDS put beside a NIfTI file."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crfi_monai.errors import InputError
from crfi_monai.io.dataset_json import read_json_object
from crfi_monai.io.names import get_stem, split_words

_MIN_ECHO_TIME_MS = 60
_MIN_REPETITION_TIME_MS = 900
_DIFFUSION_TYPES = {"diffusion", "adc", "eadc", "trace", "tracew", "calc"}
_NON_ANATOMICAL_TYPES = {"localizer", "phase", "projection", "mip", "map", "water", "fat"}


@dataclass(frozen=True)
class Sidecar:
    """The acquisition parameters of an image file. Times are in milliseconds, and terms are lowercase words."""

    echo_time: float | None = None
    repetition_time: float | None = None
    image_type: frozenset[str] = frozenset()
    scanning_sequence: frozenset[str] = frozenset()
    scan_options: frozenset[str] = frozenset()
    study_date: str = ""

    def get_rejection_reason(self) -> str | None:
        """Return why these parameters are not those of a plain T2 image, or None."""
        if self.image_type & _DIFFUSION_TYPES or "ep" in self.scanning_sequence:
            return "diffusion"
        # Philips and Siemens write IN_PHASE for the plain Dixon image.
        if types := self.image_type & _NON_ANATOMICAL_TYPES - ({"phase"} if "in" in self.image_type else set()):
            return f"image type {min(types).upper()}"
        if self.echo_time and self.echo_time < _MIN_ECHO_TIME_MS:
            return f"TE {self.echo_time:g} ms"
        if self.repetition_time and self.repetition_time < _MIN_REPETITION_TIME_MS:
            return f"TR {self.repetition_time:g} ms"
        return "fat-suppressed" if "fs" in self.scan_options else None


def read_sidecar(image_path: Path) -> Sidecar:
    """Return the sidecar of `image_path`, or an empty one if it is absent or is not a JSON object."""
    content: dict[str, Any] = {}
    with suppress(InputError, OSError):
        content = read_json_object(image_path.with_name(f"{get_stem(image_path)}.json"))
    date = re.match(r"(\d{4})-?(\d\d)-?(\d\d)", str(content.get("AcquisitionDateTime") or content.get("StudyDate")))
    return Sidecar(
        _convert_to_milliseconds(content.get("EchoTime"), max_seconds=1),
        _convert_to_milliseconds(content.get("RepetitionTime"), max_seconds=50),
        image_type=frozenset(split_words(str(content.get("ImageType", "")))),
        scanning_sequence=frozenset(split_words(str(content.get("ScanningSequence", "")))),
        scan_options=frozenset(split_words(str(content.get("ScanOptions", "")))),
        study_date="".join(date.groups()) if date else "",
    )


def _convert_to_milliseconds(time: object, max_seconds: float) -> float | None:
    """BIDS specifies seconds. A value above `max_seconds` was copied from DICOM, and is in milliseconds."""
    if not isinstance(time, int | float):
        return None
    return time * 1000 if time <= max_seconds else time
