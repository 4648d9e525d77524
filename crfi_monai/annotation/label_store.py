"""What both datastores share: validating a submitted label, and keeping every earlier one."""

import shutil
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

from monailabel.datastore.local import LocalDatastore

from crfi_monai.discovery.label_names import parse_label_info
from crfi_monai.errors import InputError
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.errors import LabelError
from crfi_monai.io.labels import Labels, read_labels
from crfi_monai.labels import LabelScheme

FINAL_TAG = "final"
ORIGINAL_TAG = "original"
_SUBMITTED_TAG = "submitted"
_HISTORY_DIRECTORY = "previous"
_MAX_NAME_BYTES = 200
_RESERVED_CHARACTERS = str.maketrans(dict.fromkeys('/\\:*?"<>|' + "".join(map(chr, range(32))), "_"))


class LabelStore(LocalDatastore):
    """Stores a final label with the values of `scheme` on its scan's grid, and the upload itself beside it."""

    scheme: LabelScheme

    def get_scan_path(self, image_id: str) -> Path:
        """Return the stored scan. Raise `InputError` if `image_id` is unknown."""
        if not (uri := LocalDatastore.get_image_uri(self, image_id)):
            raise InputError(f"There is no image with the id {image_id!r}. List the ids at /datastore/?output=all.")
        return Path(uri)

    def prepare_download(self, image_id: str) -> str:
        """Return the file that a client loads when it opens the image as its next sample."""
        return str(self.get_image_uri(image_id))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        if label_tag != to_file_name(label_tag) or label_tag == _HISTORY_DIRECTORY:
            raise InputError(f"The tag {label_tag!r} is reserved, or is not a valid directory name.")
        scan_path = self.get_scan_path(image_id)
        if label_tag != FINAL_TAG:
            return str(LocalDatastore.save_label(self, image_id, label_filename, label_tag, label_info))
        try:
            labels = self.read_usable_labels(
                Path(label_filename), read_volume(scan_path), parse_label_info(label_info.get("label_info"))
            )
        except LabelError as error:
            raise InputError(
                f"The label was not stored: {error.reason} The segments must be {', '.join(self.scheme.classes)}."
            ) from error
        self._archive_labels(image_id)
        LocalDatastore.save_label(self, image_id, label_filename, _SUBMITTED_TAG, dict(label_info))
        self.store_labels(image_id, labels, FINAL_TAG, label_info | self.publish_labels(image_id, labels))
        return image_id

    def read_usable_labels(self, path: Path, scan: Volume | None, names: dict[str, str] | None = None) -> Labels:
        """Read a label file, and raise `InputError` unless it can be stored as the classes of `scheme`.

        Args:
            path: the label file.
            scan: the grid of the result, or None for the file's own grid.
            names: the segment name of each value.
        """
        labels = read_labels(path, self.scheme, names=names, grid=scan)
        if labels.gland_only or not labels.volume.array.any():
            raise LabelError(str(path), "none of its segments outlines a class of the model.")
        if labels.ignored is not None:
            raise LabelError(str(path), "it has a segment named ignore.")
        return labels

    def publish_labels(self, image_id: str, labels: Labels) -> dict[str, Any]:
        """Send a final label to the store's origin, if it has one, and return further entries for its info."""
        return {}

    def store_labels(self, image_id: str, labels: Labels, tag: str, info: dict[str, Any]) -> None:
        """Write `labels` as NIfTI under `tag`, and name its values in `info`."""
        segments = [
            # Naming a class would declare that it is absent, so one that was not annotated gets a placeholder.
            {"name": structure.title if structure.name in labels.annotated else "ignore", "idx": structure.values[0]}
            for structure in self.scheme.class_structures
        ]
        with tempfile.TemporaryDirectory() as directory:
            write_volume(labels.volume, path := Path(directory, "label.nii.gz"))
            LocalDatastore.save_label(self, image_id, str(path), tag, info | {"label_info": segments})

    def _archive_labels(self, image_id: str) -> None:
        """Copy the current final label and its upload to `labels/previous/IMAGE_ID/`."""
        directory = Path(self._datastore.label_path(_HISTORY_DIRECTORY), image_id)
        timestamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        for tag in (FINAL_TAG, _SUBMITTED_TAG):
            path = Path(LocalDatastore.get_label_uri(self, image_id, tag))
            if path.is_file():
                extension = self._datastore.label(image_id, tag).ext
                with atomic_path(directory / f"{timestamp}-{tag}{extension}") as temporary_path:
                    shutil.copyfile(path, temporary_path)

    def _list_files(self, path: str, patterns: Any) -> dict[str, str]:
        files = super()._list_files(path, patterns)
        return {name: file for name, file in files.items() if not name.startswith(".") and Path(path, file).is_file()}


def to_file_name(name: str) -> str:
    """Return `name` with `_` in place of a leading dot and of each character that a file system reserves."""
    if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
        raise InputError(f"An id or a tag must have 1 to {_MAX_NAME_BYTES} bytes, got {name!r}.")
    return ("_" + name[1:] if name.startswith(".") else name).translate(_RESERVED_CHARACTERS)
