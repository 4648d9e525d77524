"""Finding and reading the mask files that a user has edited. Nothing here writes."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.labels import Labels, read_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.digests import compute_file_digest, get_file_signature
from crfi_monai.results.errors import ConflictingEditsError
from crfi_monai.results.output_kinds import OUTPUT_KINDS
from crfi_monai.results.records import OutputFile, ResultRecord
from crfi_monai.results.stored_masks import StoredMasks, compute_mask_digest


@dataclass(frozen=True)
class Correction:
    """An edited mask, and the files that hold it."""

    mask: Volume
    files: tuple[OutputFile, ...]


@dataclass(frozen=True)
class MaskFiles:
    """The state of a case's mask files on disk.

    Args:
        directory: the results directory.
        record: the case's record.
        files: `record.files`, with the present digest and signature of each mask file.
        edited: those of `files` whose content `record` does not account for.
    """

    directory: Path
    record: ResultRecord
    files: tuple[OutputFile, ...]
    edited: tuple[OutputFile, ...]

    def read_recorded_mask(self, scan: Volume | None = None) -> Volume | None:
        """Return the mask that the record describes, or None for a version 1 result with no unedited mask file."""
        if self.record.mask_digest:
            mask = StoredMasks(self.directory, self.record.name).read(self.record.mask_digest)
            return mask if scan is None else align_labels(mask, scan)
        for kind in OUTPUT_KINDS.values():
            for file in self.files:
                is_unedited_mask = file.kind == kind.name != "gland" and kind.is_mask and file not in self.edited
                if is_unedited_mask and (self.directory / file.path).is_file():
                    return self._read_labels(file, scan).volume
        return None

    def read_correction(self, recorded: Volume | None, scan: Volume | None = None) -> Correction | None:
        """Return the edited mask, or None if no edited file differs from `recorded`.

        Args:
            recorded: the result of `read_recorded_mask`.
            scan: the scan, if it is available.

        Raises:
            ConflictingEditsError: if two files hold different corrections.
            InputError: if a file cannot be read as a mask of this case.
        """
        labels = {file: self._read_labels(file, recorded if scan is None else scan) for file in self.edited}
        correction = None
        # A gland-only file takes its classes from the others, so it comes last.
        for file in sorted(labels, key=lambda file: labels[file].gland_only):
            mask, latest = labels[file].volume, correction.mask if correction else recorded
            if file.decoded_digest and compute_mask_digest(mask) == file.decoded_digest:
                continue
            if labels[file].gland_only and latest is not None:
                if recorded is not None and np.array_equal(mask.array > 0, recorded.array > 0):
                    continue
                mask = _assign_nearest_classes(mask, latest)
            if recorded is not None and np.array_equal(mask.array, recorded.array):
                continue
            if correction and not np.array_equal(mask.array, correction.mask.array):
                raise ConflictingEditsError(
                    f"{self.directory / correction.files[0].path} and {file.path} were both edited, and differ. "
                    "Move the one that you do not want out of the directory."
                )
            correction = Correction(mask, (*(correction.files if correction else ()), file))
        return correction

    def _read_labels(self, file: OutputFile, grid: Volume | None) -> Labels:
        scheme = self.record.scheme
        names = {"1": "gland"} if file.kind == "gland" else scheme.value_names
        return read_labels(
            self.directory / file.path, scheme, names=names, grid=grid, check_anatomy=file in self.edited
        )


def inspect_mask_files(directory: Path, record: ResultRecord) -> MaskFiles:
    """Compare the mask files with `record`. Only a file with a new size or modification time is read."""
    files, edited = [], []
    for file in record.files:
        signature = get_file_signature(f"{directory}/{file.path}") if OUTPUT_KINDS[file.kind].is_mask else None
        if signature is not None and signature != file.signature:
            digest = compute_file_digest(directory / file.path)
            if digest == file.digest:
                file = replace(file, signature=signature)
            elif digest != file.previous_digest:
                file = replace(file, digest=digest, signature=signature, is_edited=True, previous_digest="")
                edited.append(file)
        files.append(file)
    return MaskFiles(directory, record, tuple(files), tuple(edited))


def compute_decoded_digest(path: Path, kind: str, scheme: LabelScheme, scan: Volume) -> str:
    """Return the digest of the mask in a file of a lossy `kind`. For any other kind, return an empty string.

    A file that is saved again and still gives this mask is no correction, although it differs from the record's mask.
    """
    if not OUTPUT_KINDS[kind].is_lossy:
        return ""
    try:
        return compute_mask_digest(read_labels(path, scheme, grid=scan, check_anatomy=False).volume)
    except InputError:  # The file is still written. An edit of it is then reported as unreadable.
        return ""


def _assign_nearest_classes(gland: Volume, classes: Volume) -> Volume:
    """Return the foreground of `gland`, with the value of the nearest foreground voxel of `classes`."""
    foreground = gland.array > 0
    box = compute_bounding_box(foreground | (classes.array > 0))
    if box is None or not classes.array.any():
        return gland
    labels = classes.array[box]
    nearest = ndimage.distance_transform_edt(labels == 0, classes.spacing, return_distances=False, return_indices=True)
    array = np.zeros_like(classes.array)
    array[box] = labels[tuple(nearest)] * foreground[box]
    return classes.with_array(array)
