"""Naming data sets, and listing their cases as MONAI data dictionaries."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crfi_monai.data.reviewed_results import list_reviewed_cases
from crfi_monai.discovery.label_names import read_label_names
from crfi_monai.discovery.layouts import find_cases, find_directory_pair
from crfi_monai.errors import InputError


def assign_dataset_names(directories: Sequence[Path]) -> dict[str, Path]:
    """Return each directory by its name, preceded by as many of its parents as distinguish equal names."""
    parts = [Path(os.path.abspath(directory)).parts[1:] for directory in directories]
    if len({directory.resolve() for directory in directories}) < len(directories):
        raise InputError(f"A data set is named twice in {', '.join(map(str, directories))}. Name each once.")
    datasets = {}
    for own_parts, directory in zip(parts, directories, strict=True):
        depth = 1
        while depth < len(own_parts) and sum(other[-depth:] == own_parts[-depth:] for other in parts) > 1:
            depth += 1
        datasets["-".join(own_parts[-depth:])] = directory
    return datasets


def split_label_option(option: str | None, dataset_names: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """Split `3=background;NAME:1=tz,2=pz` into the part for all other data sets and the parts by data set."""
    shared_option, options = None, {}
    for part in str(option).split(";") if option else []:
        name, colon, meanings = (text.strip() for text in part.partition(":"))
        if colon and name in dataset_names:
            options[name] = meanings
        elif colon and "=" not in name and len(dataset_names) > 1:
            raise InputError(f"--labels: {name!r} is not a data set. Expected one of: {', '.join(dataset_names)}.")
        else:
            shared_option = ",".join(filter(None, (shared_option, part)))
    return shared_option, options


def list_cases(
    directory: Path, label_option: str | None, problems: list[str], notes: list[str]
) -> list[dict[str, Any]]:
    """Return the cases of one data set without reading them, and append to `problems` and `notes`."""
    pair = find_directory_pair(directory)
    # `crfi segment --monai-label` makes a results directory whose labels are submitted to labels/final.
    has_label_files = pair is not None and any(pair[1].iterdir())
    if not has_label_files and (cases := list_reviewed_cases(directory, problems, notes)) is not None:
        return cases
    try:
        label_names = read_label_names(directory)
        contents = find_cases(directory)
    except InputError as error:
        problems.append(str(error))
        return []
    problems += contents.problems
    notes += contents.notes
    if not contents.cases:
        problems.append(
            f"{directory}: holds no labelled scan. Put scans in images/ and label files of the same names in labels/."
        )
    return [
        {
            "name": case.name,
            "image": str(case.image),
            "label": str(case.label) if isinstance(case.label, Path) else {n: str(p) for n, p in case.label.items()},
            "label_names": label_names,
            "label_option": label_option,
            "patient_id": case.patient_id,
            **({"location": case.location.to_json()} if case.location else {}),
        }
        for case in contents.cases
    ]
