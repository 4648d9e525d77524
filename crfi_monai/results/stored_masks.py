"""The store's own copies of masks, named by content. They are not images, so no search for NIfTI files finds them."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crfi_monai.io import Volume
from crfi_monai.io.atomic import atomic_path
from crfi_monai.results.digests import DIGEST_LENGTH
from crfi_monai.results.errors import DamagedRecordError
from crfi_monai.results.record_files import METADATA_DIRECTORY


@dataclass(frozen=True)
class StoredMasks:
    """The masks of the case `name`: the model's, and the current correction if there is one."""

    directory: Path
    name: str

    def get_path(self, digest: str) -> Path:
        return self.directory / METADATA_DIRECTORY / "masks" / f"{self.name}.{digest}.npz"

    def write(self, mask: Volume) -> str:
        """Store `mask` and return its digest."""
        start, cropped = _crop_to_foreground(mask.array)
        digest = _compute_cropped_digest(start, cropped)
        with atomic_path(self.get_path(digest)) as partial:
            np.savez_compressed(partial, cropped=cropped, start=start, shape=mask.array.shape, affine=mask.affine)
        return digest

    def read(self, digest: str) -> Volume:
        path = self.get_path(digest)
        try:
            with path.open("rb") as file, np.load(file) as content:
                cropped, start, affine = content["cropped"], content["start"], content["affine"]
                array = np.zeros(content["shape"], np.uint8, order="F")
            array[tuple(map(slice, start, start + cropped.shape))] = cropped
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise DamagedRecordError(f"{path}: the stored mask of {self.name} is missing or damaged.") from error
        return Volume(array, affine, f"the mask of {self.name}")

    def delete(self, digest: str) -> None:
        self.get_path(digest).unlink(missing_ok=True)


def compute_mask_digest(mask: Volume) -> str:
    """Return the digest of a mask's labels, as `StoredMasks.write` does."""
    return _compute_cropped_digest(*_crop_to_foreground(mask.array))


def _crop_to_foreground(array: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the start index of the foreground's bounding box, and the box's content as C-contiguous `uint8`."""
    in_plane = array.any(2)
    if not in_plane.any():
        return [0, 0, 0], np.zeros((0, 0, 0), np.uint8)
    indices = [np.flatnonzero(profile) for profile in (in_plane.any(1), in_plane.any(0), array.any((0, 1)))]
    box = tuple(slice(int(found[0]), int(found[-1]) + 1) for found in indices)
    return [span.start for span in box], np.ascontiguousarray(array[box], np.uint8)


def _compute_cropped_digest(start: list[int], cropped: np.ndarray) -> str:
    return hashlib.sha256(f"{start}{cropped.shape}".encode() + cropped.tobytes()).hexdigest()[:DIGEST_LENGTH]
