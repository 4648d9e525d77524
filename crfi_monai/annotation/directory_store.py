"""The datastore for a directory of scans.

A client sends clicks as voxel indices of the volume that it holds. Slicer 5.8 reverses the slice order of a file whose
affine has a negative determinant, and Slicer 5.6 does not. So the store serves a right-handed copy of such a scan,
which both leave unchanged. If the client uploaded the scan instead, the served copy has the axis order of that upload.
"""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.config import settings
from nibabel.orientations import inv_ornt_aff

from crfi_monai.annotation.label_store import LabelStore, to_file_name
from crfi_monai.errors import InputError
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.labels import LabelScheme

_EXTENSIONS = ("*.nii.gz", "*.nii", "*.nrrd")
_REVERSE_LAST_AXIS = np.array([[0, 1], [1, 1], [2, -1]])


class DirectoryStore(LabelStore):
    """MONAI Label's local datastore, with validated uploads and served copies.

    Args:
        directory: holds the scans and `labels/`.
        scheme: the classes of the served model.
        cache_directory: where the served copies are kept.
    """

    def __init__(self, directory: str, scheme: LabelScheme, cache_directory: Path) -> None:
        self.scheme, self._copy_directory = scheme, cache_directory / "served"
        super().__init__(
            directory,
            extensions=_EXTENSIONS,
            auto_reload=settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD,
            read_only=settings.MONAI_LABEL_DATASTORE_READ_ONLY,
        )

    def get_image_uri(self, image_id: str) -> str:
        """Return the file whose voxel indices the clicks on `image_id` refer to, or "" if the id is unknown."""
        image_id = self._resolve_id(image_id)
        if image_id not in self._datastore.objects:
            return ""
        if not self._has_valid_copy(image_id):
            scan_path = self.get_scan_path(image_id)
            if not _is_left_handed(scan_path, scan_path.stat().st_mtime_ns):
                return str(scan_path)
            scan = read_volume(scan_path)
            affine = scan.affine @ inv_ornt_aff(_REVERSE_LAST_AXIS, scan.array.shape)
            self._write_copy(image_id, Volume(scan.array[:, :, ::-1], affine))
        return str(self._get_copy_path(image_id))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        info = dict(super().get_image_info(image_id := self._resolve_id(image_id)))
        if info and self._has_valid_copy(image_id):
            # Slicer loads `path` if it can reach it, and otherwise downloads the image to a file called `name`.
            path = self._get_copy_path(image_id)
            info |= {"path": str(path), "name": path.name}
        return info

    def prepare_download(self, image_id: str) -> str:
        # The copy may have the axis order of an earlier upload.
        self._get_copy_path(image_id).unlink(missing_ok=True)
        return self.get_image_uri(image_id)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        image_id, upload = self._resolve_id(image_id), read_volume(image_filename)
        if image_id not in self._datastore.objects:
            super().add_image(image_id, image_filename, image_info)
        elif read_volume(self.get_scan_path(image_id)).fingerprint != upload.fingerprint:
            raise InputError(f"Another scan is stored as {image_id!r}. Rename the volume, and upload it again.")
        if not np.allclose(read_volume(self.get_image_uri(image_id)).affine, upload.affine, atol=1e-3):
            self._write_copy(image_id, upload)
        return image_id

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return super().save_label(self._resolve_id(image_id), label_filename, label_tag, label_info)

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(super().get_label_uri(self._resolve_id(label_id), label_tag))

    def remove_image(self, image_id: str) -> None:
        super().remove_image(image_id := self._resolve_id(image_id))
        self._get_copy_path(image_id).unlink(missing_ok=True)

    def _resolve_id(self, image_id: str) -> str:
        """Return the stored id. Slicer keeps using the name that it uploaded, such as `5: t2_tse_tra`."""
        return image_id if image_id in self._datastore.objects else to_file_name(image_id)

    def _get_copy_path(self, image_id: str) -> Path:
        return self._copy_directory / f"{image_id}.nii.gz"

    def _has_valid_copy(self, image_id: str) -> bool:
        path = self._get_copy_path(image_id)
        return path.exists() and path.stat().st_mtime_ns == self.get_scan_path(image_id).stat().st_mtime_ns

    def _write_copy(self, image_id: str, volume: Volume) -> None:
        """Write the served copy with the modification time of the stored scan, which marks it as valid."""
        status, path = self.get_scan_path(image_id).stat(), self._get_copy_path(image_id)
        write_volume(volume, path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@lru_cache(maxsize=4096)
def _is_left_handed(path: Path, _modified_ns: int) -> bool:
    try:
        return bool(np.linalg.det(read_volume(path).affine) < 0)
    except InputError:
        # An unreadable file is served as it is, and inference reports the cause.
        return False
