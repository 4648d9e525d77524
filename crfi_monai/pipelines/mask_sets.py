"""One side of an evaluation: a mask file, a directory of masks, or a results directory."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from crfi_monai.discovery.masks import MaskDirectory
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.dicom.detection import is_dicom
from crfi_monai.io.labels import Labels, read_labels
from crfi_monai.io.names import get_image_extension
from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.results.records import ResultRecord
from crfi_monai.results.store import ResultStore

_MASK_KINDS = ("nifti", "nrrd", "mha", "studies-label", "dicom-seg", "rtstruct")


class MaskSet:
    """`files` holds one mask for each case. A result's other outputs, such as crops and sector maps, are omitted.

    Args:
        path: a mask file or a directory.
        overrides: a mapping such as `1=tz,2=pz`, for the files that have no result record.
        classes: the classes to read the masks as. The default is those of the result records, or else PZ and TZ.
    """

    def __init__(self, path: Path, overrides: str | None = None, classes: Sequence[str] | None = None) -> None:
        self.overrides, self.is_single_file = overrides, path.is_file()
        self.store = ResultStore(path.parent if self.is_single_file else path)
        records = self.store.list_records()
        outputs = {self.store.directory / file.path: record for record in records for file in record.files}
        if self.is_single_file:
            self.records = {path: outputs[path]} if path in outputs else {}
        else:
            self.records = _index_by_mask_path(records, path)
        self.scheme = LabelScheme(tuple(classes)) if classes else _get_common_scheme(path, list(self.records.values()))
        self.directory = MaskDirectory(path, overrides, classes=self.scheme.classes)
        self.root = self.directory.root
        # In a MONAI Label studies directory, only the submitted labels below `root` count.
        self.records = {file: record for file, record in self.records.items() if file.is_relative_to(self.root)}
        self.files = sorted({*self.records, *(file for file in self.directory.files if file not in outputs)})

    @cached_property
    def is_gland_only(self) -> bool:
        """Whether the masks outline the gland alone. If any has classes, a class that another lacks was missed."""
        has_gland_only_mask = False
        for path in self.files:
            try:
                labels = self.read(path)
            except InputError:
                # The error is reported when its case is scored.
                continue
            if not labels.gland_only and labels.volume.array.any():
                return False
            has_gland_only_mask |= labels.gland_only
        return has_gland_only_mask

    def read(self, path: Path, grid: Volume | None = None, *, is_binary_gland: bool = True) -> Labels:
        """Read one of `files`.

        Args:
            path: the file.
            grid: the grid to rasterize an RTSTRUCT on. Other formats stay on their own grids.
            is_binary_gland: whether a mask whose only value is 1 is the gland, rather than the first class.
        """
        record = self.records.get(path)
        if record is not None and record.scheme == self.scheme and not self.is_single_file:
            return Labels(self.store.read_mask(record.name), annotated=self.scheme.classes)
        names = self.directory.get_value_names(path) if record is None else record.scheme.value_names
        return read_labels(
            path,
            self.scheme,
            names=names or (None if is_binary_gland else self.scheme.value_names),
            overrides=self.overrides if record is None else None,
            grid=grid if is_rtstruct(path) else None,
            check_anatomy=record is None,
        )


def is_rtstruct(path: Path) -> bool:
    """Return whether `path` holds contours, which have no grid of their own."""
    if get_image_extension(path) is not None or not is_dicom(path):
        return False
    from crfi_monai.io.dicom.label_objects import read_label_object

    return (label_object := read_label_object(path)) is not None and label_object.modality == "RTSTRUCT"


def _index_by_mask_path(records: Sequence[ResultRecord], directory: Path) -> dict[Path, ResultRecord]:
    """Return each record by the path of its first mask file that exists."""
    masks = {}
    for record in records:
        paths = [directory / file for kind in _MASK_KINDS if (file := record.get_file(kind))]
        if path := next(filter(Path.exists, paths), None):
            masks[path] = record
    return masks


def _get_common_scheme(path: Path, records: Sequence[ResultRecord]) -> LabelScheme:
    class_sets = {record.scheme.classes for record in records}
    if len(class_sets) > 1:
        listing = " and ".join(sorted(",".join(classes) for classes in class_sets))
        raise InputError(f"{path}: holds masks of both {listing}. Score one model's masks at a time.")
    return LabelScheme(class_sets.pop() if class_sets else ZONES)
