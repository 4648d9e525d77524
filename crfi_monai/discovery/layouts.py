"""Finding the labelled cases of a data set, in each of the supported layouts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from crfi_monai.discovery.identity import identify_path
from crfi_monai.discovery.label_names import is_superseded
from crfi_monai.discovery.pairing import describe_ambiguity, get_case_name, have_compatible_names, pair_by_name
from crfi_monai.discovery.sources import Location
from crfi_monai.errors import InputError
from crfi_monai.io.contrasts import DirectoryIndex
from crfi_monai.io.dicom.detection import is_dicom
from crfi_monai.io.labels import parse_region_name
from crfi_monai.io.names import (
    LABEL_WORDS,
    T2_WORD,
    get_image_extension,
    get_stem,
    has_label_name,
    has_lesion_name,
    list_visible_files,
    split_words,
)

_DIRECTORY_PAIRS = (("imagesTr", "labelsTr"), (".", "labels/final"), ("images", "labels"))
_READER_NUMBER = re.compile(r"(?i)_reader\d")


@dataclass(frozen=True)
class LabelledCase:
    """A scan and its labels.

    Args:
        name: unique within the data set.
        image: the scan's file, or the first file of its DICOM series.
        label: a label file, or one binary mask for each structure, by the structure's name.
        patient_id: the patient's ID, or an empty string if it is unknown.
        location: the location of a DICOM series.
    """

    name: str
    image: Path
    label: Path | Mapping[str, Path]
    patient_id: str = ""
    location: Location | None = None


@dataclass
class DatasetContents:
    """The cases of a data set, the `problems` that prevent training, and `notes` that do not."""

    cases: list[LabelledCase] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_unlabelled_scans(self, scans: Sequence[object]) -> None:
        self.notes += [f"{scan}: has no label, and is left out." for scan in scans]

    def add_orphan_labels(self, labels: Sequence[Path]) -> None:
        self.problems += [f"{path}: this label has no scan. Add the scan or remove it." for path in labels]


def find_cases(directory: Path) -> DatasetContents:
    """Return the cases in `directory`, sorted by name. `docs/datasets.md` lists the layouts. No voxel is read."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    contents = DatasetContents()

    def report_error(error: OSError) -> None:
        contents.problems.append(f"{error.filename}: cannot be read ({error.strerror}).")

    if pair := find_directory_pair(directory):
        image_root, label_root = pair
        label_files = list_visible_files(label_root, report_error)
        files = [
            path for path in list_visible_files(image_root, report_error) if directory / "labels" not in path.parents
        ]
        scans = [path for path in files if get_image_extension(path)]
    else:
        image_root = label_root = directory
        files = list_visible_files(directory, report_error)
        label_files = [path for path in files if is_zone_label(path) or _get_structure_name(path)]
        scans = sorted(
            {path for path in files if get_image_extension(path) and not has_lesion_name(path)} - {*label_files}
        )
    scans = _select_t2_scans(scans)
    labels = _select_first_readers(select_label_files(label_files), contents)
    labels, masks_by_case = _group_structure_masks(labels)
    labels, scans = _pair_files(scans, image_root, labels, label_root, contents)
    scans = _pair_structure_masks(scans, image_root, masks_by_case, contents)
    if labels and (dicom_files := [path for path in files if not get_image_extension(path) and is_dicom(path)]):
        from crfi_monai.discovery.dicom_datasets import pair_dicom_series

        labels = pair_dicom_series(dicom_files, labels, label_root, contents)
    contents.add_orphan_labels(labels)
    contents.add_unlabelled_scans(scans)
    contents.cases.sort(key=lambda case: case.name)
    return contents


def find_directory_pair(directory: Path) -> tuple[Path, Path] | None:
    """Return the directories of the scans and of the labels, if the layout keeps them apart."""
    for images, labels in _DIRECTORY_PAIRS:
        if (directory / images).is_dir() and (directory / labels).is_dir():
            return directory / images, directory / labels
    return None


def select_label_files(paths: Sequence[Path]) -> list[Path]:
    """Return those of `paths` that could hold a mask: images, DICOM SEGs and RTSTRUCTs."""
    return [path for path in paths if (get_image_extension(path) and not is_superseded(path)) or _is_label_object(path)]


def is_zone_label(path: Path) -> bool:
    """Whether a file among scans could be a label, judging by its name."""
    return (has_label_name(path) or not get_image_extension(path)) and not has_lesion_name(path)


def _is_label_object(path: Path) -> bool:
    if get_image_extension(path) or not is_dicom(path):
        return False
    from crfi_monai.io.dicom.label_objects import read_label_object

    return read_label_object(path) is not None


def _has_t2_name(path: Path) -> bool:
    return any(map(T2_WORD.fullmatch, split_words(path.name)))


def _select_t2_scans(paths: Sequence[Path]) -> list[Path]:
    get_index = cache(DirectoryIndex)
    # Prostate158 has a blank `empty.nii.gz` beside a scan, as the tumour mask of a patient without one.
    return [
        path for path in paths if get_stem(path) != "empty" and not get_index(path.parent).get_rejection_reason(path)
    ]


def _select_first_readers(labels: Sequence[Path], contents: DatasetContents) -> list[Path]:
    """Of labels whose names differ only in `_readerN`, as in Prostate158, keep the first."""
    first_labels: dict[Path, Path] = {}
    for path in labels:
        first = first_labels.setdefault(path.with_name(_READER_NUMBER.sub("_reader", path.name)), path)
        if first != path:
            contents.notes.append(f"{path}: is a further reading of {first.name}, and is left out.")
    return list(first_labels.values())


def _get_structure_name(path: Path) -> str | None:
    """Return the structure that a binary mask is named after, as in `case_pz` or `mask_pz/case`, or None."""
    if not get_image_extension(path):
        return None
    directory_words = split_words(path.parent.name)
    words = [word for word in split_words(get_stem(path)) if word not in LABEL_WORDS][-1:]
    if len(directory_words) == 2 and directory_words[0] in LABEL_WORDS | {"masks"}:
        words = directory_words[1:]
    elif words == ["prostate"] and not has_label_name(path):
        return None
    name = (parse_region_name(words[0]) or words[0]) if words else None
    return name if name in ("pz", "tz", "gland", "urethra") else None


def _group_structure_masks(labels: Sequence[Path]) -> tuple[list[Path], dict[tuple[str, str], list[Path]]]:
    """Split `labels` into label maps and, by patient and visit, the masks of cases with a file for each structure."""
    candidates = defaultdict(list)
    for path in labels:
        if _get_structure_name(path):
            candidates[_get_case_key(path)].append(path)
    # A lone mask in a file such as case_gland_seg is an ordinary label map.
    masks_by_case = {
        key: paths
        for key, paths in candidates.items()
        if len(paths) > 1 or _get_structure_name(paths[0]) != "gland" or not has_label_name(paths[0])
    }
    grouped = {path for paths in masks_by_case.values() for path in paths}
    return [path for path in labels if path not in grouped], masks_by_case


def _get_case_key(path: Path) -> tuple[str, str]:
    """Return the patient and visit of a scan or mask. PROSTATEx pads its IDs with zeros inconsistently."""
    stem = get_stem(path)
    if _get_structure_name(path):
        words = list(re.finditer(r"[^\W_]+", stem))
        starts = [word.start() for word in words if word[0].lower() not in LABEL_WORDS][-1:]
        if starts and _get_structure_name(Path(path.name)):
            stem = stem[: starts[0]].rstrip("_- .")
    identity = identify_path(path.absolute().with_name(stem or "mask"))
    return re.sub(r"(?<!\d)0+(?=\d)", "", identity.patient_id.casefold()), identity.study_date or identity.visit


def _create_case(scan: Path, root: Path, label: Path | Mapping[str, Path]) -> LabelledCase:
    return LabelledCase(
        get_case_name(scan, root), scan, label, identify_path(scan.absolute().with_name(get_stem(scan))).patient_id
    )


def _pair_files(
    scans: Sequence[Path], root: Path, labels: Sequence[Path], label_root: Path, contents: DatasetContents
) -> tuple[list[Path], list[Path]]:
    """Add the pairs to `contents`, and return the labels and the scans that remain."""
    pairing = pair_by_name(scans, root, labels, label_root, channel=DirectoryIndex(root).t2_channel)
    contents.problems += pairing.ambiguous
    pairs = list(pairing.pairs.values())
    # A scan's name can continue with its sequence, as in ProstateX-0005_t2_tse_tra_4.
    groups: dict[tuple[str, str], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((pairing.without_label, pairing.orphan_labels)):
        for path in paths:
            groups[_get_case_key(path)][side].append(path)
    for (patient_id, _), (own_scans, own_labels) in groups.items():
        is_unique = patient_id and len(own_scans) == len(own_labels) == 1
        if is_unique and have_compatible_names(own_scans[0], own_labels[0]):
            scan_directory, label_directory = (
                own_scans[0].parent.relative_to(root),
                own_labels[0].parent.relative_to(label_root),
            )
            if scan_directory == label_directory:
                pairs.append((own_scans[0], own_labels[0]))
    contents.cases += [_create_case(scan, root, label) for scan, label in pairs]
    paired = {path for pair in pairs for path in pair}
    return (
        [path for path in pairing.orphan_labels if path not in paired],
        [path for path in pairing.without_label if path not in paired],
    )


def _pair_structure_masks(
    scans: Sequence[Path], root: Path, masks_by_case: Mapping[tuple[str, str], list[Path]], contents: DatasetContents
) -> list[Path]:
    """Add the cases with a file for each structure to `contents`, and return the scans that remain."""
    scans_by_case = defaultdict(list)
    for scan in scans if masks_by_case else ():
        scans_by_case[_get_case_key(scan)].append(scan)
    used: set[Path] = set()
    read_image_list = cache(_read_image_list)
    for key, paths in masks_by_case.items():
        # PROSTATEx has several T2 series of some patients, and lists those that the masks were drawn on.
        listed_stems = read_image_list(paths[0].parent.parent / "image_list.csv")
        candidates = [scan for scan in scans_by_case[key] if not listed_stems or get_stem(scan) in listed_stems]
        candidates = list({scan.name: scan for scan in candidates}.values()) if listed_stems else candidates
        candidates = list(filter(_has_t2_name, candidates)) or candidates
        masks = {name: path for path in paths if (name := _get_structure_name(path))}
        if not candidates:
            contents.notes.append(f"{paths[0]}: has no scan in {root}, so the case is left out.")
        elif len(candidates) > 1 or len(masks) < len(paths):
            contents.problems.append(describe_ambiguity(candidates + paths))
        else:
            contents.cases.append(_create_case(candidates[0], root, masks))
        used.update(scans_by_case[key])
    return [scan for scan in scans if scan not in used]


def _read_image_list(path: Path) -> set[str]:
    return set(path.read_text(encoding="utf-8-sig", errors="replace").split()) if path.is_file() else set()
