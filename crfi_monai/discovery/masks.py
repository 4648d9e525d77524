"""A mask file or a directory of them, as `evaluate` and `export` take it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crfi_monai.discovery.label_names import read_label_names, read_submitted_names
from crfi_monai.discovery.layouts import is_zone_label, select_label_files
from crfi_monai.errors import InputError
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.labels import Labels, is_label_map, parse_label_overrides, read_labels
from crfi_monai.io.names import get_stem, has_lesion_name, list_visible_files
from crfi_monai.labels import ZONES, LabelScheme

# The further files that `crfi segment` writes for a case.
_DERIVED_STEM = re.compile(r"(.+?)_(?:gland|sectors|t2_crop|mask_crop|mask_adc_space|[^\W_]+_probability)")


class MaskDirectory:
    """The masks at `path`. `files` holds one for each case, and `root` is the directory that cases are named from.

    Args:
        path: a mask, a directory of masks, or a MONAI Label studies directory, of which `labels/final` is read.
        option: what the label values mean, as in `1=tz,2=pz`.
        own_values: whether the values count `classes`, whatever a `dataset.json` says.
        classes: the classes to read the masks as.
    """

    def __init__(
        self, path: Path, option: str | None = None, *, own_values: bool = False, classes: Sequence[str] = ZONES
    ) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
        self.option, self.classes, self.scheme = option, classes, LabelScheme(tuple(classes))
        parse_label_overrides(option, self.scheme)
        self.is_single_file = path.is_file()
        if any((path / "labels" / tag).is_dir() for tag in ("final", "original")):
            path = path / "labels" / "final"
        self.root = path.parent if self.is_single_file else path
        self.files = [path] if self.is_single_file else _list_masks(path)
        if not self.files:
            raise InputError(f"{path}: holds no mask (NIfTI, NRRD, MetaImage, DICOM SEG or RTSTRUCT).")
        in_dataset = self.root.resolve().name.startswith("labels")
        names = read_label_names(self.root) or (read_label_names(self.root.resolve().parent) if in_dataset else {})
        self.names = self.scheme.value_names if own_values else names

    def get_value_names(self, path: Path) -> dict[str, str]:
        """Return the name of each value of the mask at `path`, if anything beside the file states it."""
        return read_submitted_names(path) or self.names

    def read(self, path: Path, *, grid: Volume | None = None, check_anatomy: bool = True) -> Labels:
        """Read one of `files`. See `read_labels` for the arguments."""
        names = self.get_value_names(path)
        return read_labels(
            path, self.scheme, names=names, overrides=self.option, grid=grid, check_anatomy=check_anatomy
        )


def _list_masks(directory: Path) -> list[Path]:
    """Return one mask for each case, without the scans beside them and the files derived from them."""
    try:
        files = select_label_files(list_visible_files(directory)) if directory.is_dir() else []
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}).") from error
    files_by_case = defaultdict(list)
    for path in files:
        files_by_case[path.with_name(get_stem(path).removesuffix(".rtstruct"))].append(path)
    for case in list(files_by_case):
        if (derived := _DERIVED_STEM.fullmatch(case.name)) and case.with_name(derived[1]) in files_by_case:
            del files_by_case[case]
    is_mixed = any(is_zone_label(path) for paths in files_by_case.values() for path in paths)
    masks = []
    for paths in files_by_case.values():
        if is_mixed:
            paths = [path for path in paths if is_zone_label(path) or not (has_lesion_name(path) or _is_scan(path))]
        # An RTSTRUCT only approximates a mask.
        masks += sorted(paths, key=lambda path: (".nii" not in path.name, ".rtstruct" in path.name, path))[:1]
    return sorted(masks)


def _is_scan(path: Path) -> bool:
    try:
        return not is_label_map(read_volume(path))
    except InputError:
        # A damaged file counts as a mask, so that the damage is reported with its case.
        return False
