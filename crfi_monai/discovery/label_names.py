"""The files beside a data set that say what its label values mean."""

from pathlib import Path
from typing import Any

from crfi_monai.errors import InputError
from crfi_monai.io.dataset_json import read_json_object
from crfi_monai.io.labels import resolve_dataset_labels
from crfi_monai.io.names import get_stem


def read_label_names(directory: Path) -> dict[str, str]:
    """Return the name of each value in the directory's `dataset.json`, or nothing if there is no such file."""
    path = directory / "dataset.json"
    labels = read_json_object(path).get("labels", {})
    if not isinstance(labels, dict):
        raise InputError(f'{path}: cannot read its labels. Write "labels": {{"1": "PZ", "2": "TZ"}}.')
    return resolve_dataset_labels(labels)


def read_submitted_names(label: Path) -> dict[str, str]:
    """Return the name of each value as it was submitted to MONAI Label, or nothing for a file outside `labels/TAG`."""
    return parse_label_info(_read_submission(label).get("info", {}).get("label_info"))


def is_superseded(label: Path) -> bool:
    """Whether MONAI Label left `label` behind when a later one was submitted in another format."""
    if not (submission := _read_submission(label)):
        return False
    latest = label.with_name(get_stem(label) + submission.get("ext", ""))
    return latest != label and latest.is_file()


def _read_submission(label: Path) -> dict[str, Any]:
    tag_directory = label.absolute().parent
    if tag_directory.parent.name != "labels":
        return {}
    datastore = read_json_object(tag_directory.parent.parent / "datastore_v2.json")
    entry = datastore.get("objects", {}).get(get_stem(label), {})
    return dict(entry.get("labels", {}).get(tag_directory.name, {}))


def parse_label_info(label_info: Any) -> dict[str, str]:
    """Return the name of each value. Slicer numbers voxels by the order of this list, and its `idx` can differ."""
    if not label_info:
        return {}
    if not isinstance(label_info, list) or not all(isinstance(entry, dict) and "name" in entry for entry in label_info):
        raise InputError('label_info must list the segments in order, as in [{"name": "pz"}, {"name": "tz"}].')
    names = [str(entry["name"]) for entry in label_info if entry["name"] != "background"]
    return {str(value): name for value, name in enumerate(names, 1)}
