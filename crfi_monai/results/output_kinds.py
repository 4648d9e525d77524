"""The registry of output kinds: their names, file suffixes, writers and dependencies.

Writers import their libraries when they are called, since most runs need one of them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crfi_monai.results.case_data import CaseData


class Dependency(Enum):
    """What an output shows. It is written again when that changes. Each member includes those before it."""

    SCAN = auto()
    MASK = auto()
    FLAGS = auto()
    ROW = auto()


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a case can have.

    Args:
        name: stored in records. For a format, it is also the value of `--format`.
        suffix: follows the case ID. If it contains `{structure}`, the kind has one file for each structure.
        write: writes the file to the given path.
        is_format: whether `--format` offers it.
        is_mask: whether an edit of the file is a correction of the mask.
        is_lossy: whether reading the file can give another mask than the one that was written.
        needs_dicom: whether it refers to the scan's DICOM images.
        uses_probabilities: whether it is derived from the model's probabilities where they are available.
        dependency: what it shows.
        prefix: precedes the case ID.
    """

    name: str
    suffix: str
    write: Callable[["CaseData", Path], None]
    is_format: bool = False
    is_mask: bool = False
    is_lossy: bool = False
    needs_dicom: bool = False
    uses_probabilities: bool = False
    dependency: Dependency = Dependency.MASK
    prefix: str = ""

    @property
    def is_per_structure(self) -> bool:
        return "{structure}" in self.suffix

    def get_path(self, case_name: str, structure_name: str = "") -> str:
        """Return the file's path relative to the results directory."""
        return self.prefix + case_name + self.suffix.format(structure=structure_name)


def _import_writer(name: str) -> Callable[["CaseData", Path], None]:
    """Return the function `name` of `writers`, which is imported at the first call, so that `crfi --help` is quick."""

    def write(case: "CaseData", path: Path) -> None:
        from crfi_monai.results import writers

        getattr(writers, name)(case, path)

    return write


_write_mask = _import_writer("write_mask")

# A version 1 result's mask is read from the first of its kinds in this order.
OUTPUT_KINDS = {
    kind.name: kind
    for kind in (
        OutputKind("nifti", ".nii.gz", _write_mask, is_format=True, is_mask=True),
        OutputKind("nrrd", ".seg.nrrd", _write_mask, is_format=True, is_mask=True),
        OutputKind("mha", ".mha", _write_mask, is_format=True, is_mask=True),
        OutputKind("studies-scan", ".nii.gz", _import_writer("write_scan"), dependency=Dependency.SCAN),
        OutputKind("studies-label", ".nii.gz", _write_mask, is_mask=True, prefix="labels/original/"),
        OutputKind(
            "dicom-seg",
            ".seg.dcm",
            _import_writer("write_dicom_seg"),
            is_format=True,
            is_mask=True,
            needs_dicom=True,
            dependency=Dependency.FLAGS,
        ),
        OutputKind(
            "rtstruct",
            ".rtstruct.dcm",
            _import_writer("write_dicom_rtstruct"),
            is_format=True,
            is_mask=True,
            is_lossy=True,
            needs_dicom=True,
            uses_probabilities=True,
            dependency=Dependency.FLAGS,
        ),
        OutputKind(
            "dicom-sr",
            ".sr.dcm",
            _import_writer("write_dicom_sr"),
            is_format=True,
            needs_dicom=True,
            dependency=Dependency.FLAGS,
        ),
        OutputKind(
            "dicom-sc",
            ".sc.dcm",
            _import_writer("write_dicom_sc"),
            is_format=True,
            needs_dicom=True,
            dependency=Dependency.FLAGS,
        ),
        OutputKind("stl", "_{structure}.stl", _import_writer("write_surface"), is_format=True, uses_probabilities=True),
        OutputKind("gland", "_gland.nii.gz", _import_writer("write_gland"), is_mask=True),
        OutputKind(
            "probability",
            "_{structure}_probability.nii.gz",
            _import_writer("write_probability"),
            uses_probabilities=True,
            dependency=Dependency.SCAN,
        ),
        OutputKind("sectors", "_sectors.nii.gz", _import_writer("write_sectors")),
        OutputKind("scan-crop", "_t2_crop.nii.gz", _import_writer("write_scan_crop")),
        OutputKind("mask-crop", "_mask_crop.nii.gz", _import_writer("write_mask_crop")),
        OutputKind("adc-mask", "_mask_adc_space.nii.gz", _import_writer("write_adc_mask")),
        OutputKind("report", ".report.html", _import_writer("write_report"), dependency=Dependency.ROW),
    )
}


def list_formats() -> list[str]:
    """Return the values of `--format`."""
    return [kind.name for kind in OUTPUT_KINDS.values() if kind.is_format]


def list_base_names(name: str) -> list[str]:
    """Return `name`, and any case ID that has an output named like the mask of `name`, as `a` for `a_gland`."""
    match = _compile_derived_name_pattern().fullmatch(name)
    return [name, match[1]] if match else [name]


@cache
def _compile_derived_name_pattern() -> re.Pattern[str]:
    extension = OUTPUT_KINDS["nifti"].suffix
    stems = [kind.suffix.removesuffix(extension) for kind in OUTPUT_KINDS.values() if kind.suffix.endswith(extension)]
    return re.compile(f"(.+)(?:{'|'.join(stem.format(structure='[^_]+') for stem in stems if stem)})")
