"""Loading labelled cases, and validating whole data sets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from crfi_monai.data.datasets import assign_dataset_names, list_cases, split_label_option
from crfi_monai.data.duplicates import compute_descriptor, find_duplicates
from crfi_monai.data.reviewed_results import read_reviewed_case
from crfi_monai.discovery.inputs import open_source
from crfi_monai.discovery.label_names import read_submitted_names
from crfi_monai.discovery.sources import Location
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.contrasts import read_contrasts, read_t2_volume
from crfi_monai.io.errors import SwappedZonesError, UnknownLabelsError
from crfi_monai.io.labels import Labels, is_label_map, parse_label_overrides, read_labels
from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.segmentation.working_grid import WorkingGrid

Case = Mapping[str, Any]
"""A MONAI data dictionary. Only `image` and `label` are required.

`image` is a path. `label` is a path, or a path for each structure. `label_names` and `label_option` say what the label
values mean. A DICOM series is read from `location`, and a reviewed result from `results_directory`.
`check_dataset` adds `name`, `dataset`, `patient_id`, `annotated`, `gland_only`, `fingerprint`, `label_fingerprint` and
`duplicates`, the fingerprints of the same scan in other data sets.
"""


def load_case_labels(case: Case, classes: Sequence[str] = ZONES) -> tuple[Volume, Labels]:
    """Return the scan of `case` and its labels on the scan's grid, which may annotate only some of `classes`."""
    scheme = LabelScheme(tuple(classes))
    if case.get("results_directory"):
        scan, labels = read_reviewed_case(Path(case["results_directory"]), case["name"], scheme)
    else:
        scan, labels = _read_case_files(case, scheme)
    if not labels.volume.array.any():
        raise InputError(f"{_describe_label(case)}: is empty. Label the case or remove it.")
    return scan, replace(labels, annotated=tuple(case.get("annotated", labels.annotated)))


def _read_case_files(case: Case, scheme: LabelScheme) -> tuple[Volume, Labels]:
    if case.get("location"):
        with open_source(Location.from_json(case["location"])) as source:
            scan = source.read()
    else:
        scan = read_t2_volume(Path(case["image"]))
    if is_label_map(scan):
        raise InputError(f"{scan.source}: is blank or a label map, not a scan. Remove it from the scans.")
    WorkingGrid(scan, spacing=1.0)  # Refuses a scan that is not an axial stack.
    label = case["label"]
    path: Path | dict[str, Path]
    if isinstance(label, Mapping):
        path, names = {name: Path(file) for name, file in label.items()}, None
    else:
        path, names = Path(label), read_submitted_names(Path(label)) or case.get("label_names")
    return scan, read_labels(path, scheme, names=names, overrides=case.get("label_option"), grid=scan)


def load_case(case: Case, classes: Sequence[str] = ZONES) -> tuple[Volume, Volume]:
    """Return the scan of `case` and its label map. Use `load_case_labels` if the labels can be partial."""
    scan, labels = load_case_labels(case, classes)
    return scan, labels.volume


def load_zonal_case(case: Case) -> tuple[Volume, Volume]:
    """Return the scan of `case` and its label map. Raise `InputError` unless it annotates both zones."""
    scan, labels = load_case_labels(case)
    if labels.gland_only or set(labels.annotated) != set(ZONES):
        raise InputError(f"{_describe_label(case)}: has only one label value. Label both PZ and TZ.")
    return scan, labels.volume


def _describe_label(case: Case) -> str:
    return ", ".join(case["label"].values()) if isinstance(case["label"], Mapping) else str(case["label"])


@dataclass
class DatasetValidationReport:
    """The usable `cases`, the `problems` that prevent training, and `notes` that do not."""

    cases: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_dataset(
    directory: str | Path | Sequence[str | Path],
    label_option: str | None = None,
    classes: Sequence[str] = ZONES,
    contrasts: Sequence[str] = (),
) -> DatasetValidationReport:
    """Read every case of one or several data sets, and report all problems at once.

    Args:
        directory: a data set, or a list of them.
        label_option: what label values mean, as in `1=tz,2=pz`. `NAME:1=tz,2=pz` applies to the data set NAME only,
            and semicolons separate such parts.
        classes: the classes of the model. Each must be annotated in at least one data set.
        contrasts: the further contrasts that each case needs.
    """
    directories = [directory] if isinstance(directory, str | os.PathLike) else list(directory)
    datasets = assign_dataset_names([Path(path).expanduser() for path in directories])
    shared_option, options = split_label_option(label_option, list(datasets))
    report = DatasetValidationReport()
    descriptors: list[np.ndarray] = []
    for name, path in datasets.items():
        option = options.get(name, shared_option)
        parse_label_overrides(option, LabelScheme(tuple(classes)))
        candidates = list_cases(path, option, report.problems, report.notes)
        cases, by_name = _read_cases(candidates, classes, contrasts, report, compare=len(datasets) > 1)
        cases = _settle_annotations([{**case, "dataset": name} for case in cases], classes, report)
        own_descriptors = [by_name[case["name"]] for case in cases if by_name]
        if len(datasets) > 1 and option and name not in options and _has_one_zone_only(cases):
            report.problems.append(
                f"{path}: --labels {option} makes every mask a single zone. "
                f"Name the data set that it is meant for, as in --labels NAME:{option}."
            )
        for index, other_index in find_duplicates(own_descriptors, descriptors):
            case, other = cases[index], report.cases[other_index]
            case["duplicates"] = [*case["duplicates"], other["fingerprint"]]
            report.notes.append(f"{case['image']}: is the same scan as {other['image']}; they share a fold.")
        descriptors += own_descriptors
        report.cases += cases
    annotated = {name for case in report.cases for name in case["annotated"]}
    report.problems += [
        f"{', '.join(map(str, datasets.values()))}: no label shows {name}. "
        "Add a data set that does, or leave it out of --classes (--classes gland trains on whole glands)."
        for name in classes
        if report.cases and name not in annotated
    ]
    return report


def _read_cases(
    candidates: Sequence[Case],
    classes: Sequence[str],
    contrasts: Sequence[str],
    report: DatasetValidationReport,
    *,
    compare: bool,
) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """Return the readable cases of one data set and, if `compare`, the descriptor of each by name."""
    cases, descriptors = [], {}
    first_names: dict[str, str] = {}
    for case in tqdm(candidates, "Checking", unit="case", disable=None, leave=False):
        try:
            scan, labels = load_case_labels(case, classes)
            for volume in read_contrasts(scan, contrasts):
                WorkingGrid(scan, spacing=4.0).resample_contrast(volume)
        except (InputError, OSError) as error:
            report.problems.append(f"{error}{_get_label_hint(error)}")
            continue
        if first_names.setdefault(scan.fingerprint, case["name"]) != case["name"]:
            report.notes.append(
                f"{case['image']}: is the same scan as {first_names[scan.fingerprint]}; they share a fold."
            )
        if compare:
            descriptors[case["name"]] = compute_descriptor(scan, labels.volume)
        cases.append(
            {
                **case,
                "annotated": [
                    name for name in labels.annotated if (labels.volume.array == classes.index(name) + 1).any()
                ],
                "gland_only": labels.gland_only,
                "fingerprint": scan.fingerprint,
                "label_fingerprint": labels.volume.fingerprint,
                "duplicates": [],
            }
        )
    return cases, descriptors


def _get_label_hint(error: Exception) -> str:
    if isinstance(error, SwappedZonesError):
        meanings = ",".join(f"{value}={name}" for value, name in error.corrected_names.items())
        return f" If all labels of the data set are like this one, use --labels {meanings}."
    if isinstance(error, UnknownLabelsError):
        return " Say what each value is with --labels, as in --labels 1=pz,2=tz,3=background."
    return ""


def _count_zones(case: Case) -> int:
    return 0 if case["gland_only"] else len(set(ZONES) & set(case["annotated"]))


def _has_one_zone_only(cases: Sequence[Case]) -> bool:
    return {_count_zones(case) for case in cases} == {1}


def _settle_annotations(
    cases: list[dict[str, Any]], classes: Sequence[str], report: DatasetValidationReport
) -> list[dict[str, Any]]:
    """Decide what each case of one data set annotates, by what the other cases do."""
    if 2 in map(_count_zones, cases):
        # The single value is often the whole gland, as in two cases of the Decathlon.
        report.notes += [
            f"{_describe_label(case)}: has only one zone, unlike the other labels of its data set, and is left out."
            for case in cases
            if _count_zones(case) == 1
        ]
        cases = [case for case in cases if _count_zones(case) != 1]
    # A class other than a zone can be absent from a case whose data set outlines it.
    shared = {name for case in cases for name in case["annotated"]} - set(ZONES)
    for case in cases:
        if not case["gland_only"]:
            case["annotated"] = [name for name in classes if name in shared or name in case["annotated"]]
    return cases
