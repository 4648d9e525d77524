"""The structures that DICOM codes identify."""

from collections.abc import Sequence

from pydicom import Dataset

from crfi_monai.io.dicom.datasets import get_text
from crfi_monai.labels import SNOMED_CODES

_STRUCTURE_BY_CODE = {code: name for name, (code, _) in SNOMED_CODES.items()} | {
    # The retired SRT codes are still common.
    "T-D05E4": "pz",
    "T-D0823": "tz",
    "T-9200B": "gland",
    "T-92000": "gland",
    "T-75000": "urethra",
}


def get_coded_structure(code_sequence: Sequence[Dataset] | None) -> str:
    """Return the name of the structure that a code sequence identifies, or an empty string."""
    return _STRUCTURE_BY_CODE.get(get_text(code_sequence[0], "CodeValue"), "") if code_sequence else ""
