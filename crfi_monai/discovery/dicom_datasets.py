"""Pairing DICOM series with their SEG, RTSTRUCT or mask files. Importing this module imports pydicom."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crfi_monai.discovery.dicom_series import get_series_key
from crfi_monai.discovery.layouts import DatasetContents, LabelledCase
from crfi_monai.discovery.pairing import describe_ambiguity, pair_by_name
from crfi_monai.discovery.sources import Location
from crfi_monai.io.dicom.label_objects import read_label_object
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.dicom.series_selection import get_rejection_reason, select_series
from crfi_monai.io.names import get_image_extension


def pair_dicom_series(
    files: Sequence[Path], labels: Sequence[Path], label_root: Path, contents: DatasetContents
) -> list[Path]:
    """Add each labelled axial T2 series to `contents`, and return the labels that belong to no series.

    Args:
        files: the DICOM files of the data set.
        labels: SEGs and RTSTRUCTs, which name their series, and mask files named like a result or a patient.
        label_root: the directory relative to which mask files are named.
        contents: receives the cases, problems and notes.
    """
    all_series = find_series(files, lambda path, error: contents.problems.append(f"{path}: {error}"))
    t2_series = {selected.name: selected.series for selected in select_series(all_series).selected}
    names = {series.key: name for name, series in t2_series.items()}
    series_by_patient = defaultdict(list)
    for series in all_series:
        series_by_patient[series.patient_id].append(series)
    labels_by_name, orphans = defaultdict(list), []
    for path in labels:
        label_object = None if get_image_extension(path) else read_label_object(path)
        candidates = series_by_patient[label_object.patient_id] if label_object else []
        referenced = [
            series for series in candidates if label_object and series.frames and label_object.refers_to(series)
        ]
        referenced_names = [names[series.key] for series in referenced if series.key in names]
        if len(referenced_names) > 1:
            contents.problems.append(describe_ambiguity([path, *referenced_names]))
        elif referenced_names:
            labels_by_name[referenced_names[0]].append(path)
        elif referenced:
            reason = get_rejection_reason(referenced[0]) or "not the study's best axial T2"
            contents.notes.append(f"{path}: is drawn on {referenced[0].title} ({reason}), and is left out.")
        else:
            orphans.append(path)
    patient_aliases = defaultdict(list)
    for name, series in t2_series.items():
        patient_aliases[series.patient_id.replace("/", "-")].append(name)
    aliases = {alias: own[0] for alias, own in patient_aliases.items() if alias and len(own) == 1}
    aliases |= {name: name for name in t2_series}
    mask_files = [path for path in orphans if get_image_extension(path)]
    pairing = pair_by_name([Path(f"{alias}.nii") for alias in aliases], Path(), mask_files, label_root)
    for alias, (_, path) in pairing.pairs.items():
        labels_by_name[aliases[alias]].append(path)
        orphans.remove(path)
    for name, series in t2_series.items():
        own_labels = labels_by_name[name]
        if not own_labels:
            contents.add_unlabelled_scans([series.title])
        elif len(own_labels) > 1:
            contents.problems.append(describe_ambiguity([series.title, *own_labels]))
        else:
            location = Location(tuple((os.path.abspath(path),) for path in series.paths), get_series_key(series))
            contents.cases.append(LabelledCase(name, series.paths[0], own_labels[0], series.patient_id, location))
    return orphans
