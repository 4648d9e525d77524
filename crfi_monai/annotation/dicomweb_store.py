"""The datastore for a DICOMweb server. Scans and labels are cached as NIfTI, and a submitted label becomes a SEG."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import pydicom
from dicomweb_client.session_utils import create_session_from_user_pass
from monailabel.config import settings
from monailabel.datastore.dicom import DICOMwebClientX, DICOMWebDatastore
from monailabel.datastore.local import LocalDatastore

from crfi_monai.annotation.dicomweb_catalog import DicomWebCatalog, SegEntry
from crfi_monai.annotation.label_store import FINAL_TAG, ORIGINAL_TAG, LabelStore
from crfi_monai.errors import InputError
from crfi_monai.io import write_volume
from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.dicom.series import Series, find_series
from crfi_monai.io.dicom.series_selection import select_series
from crfi_monai.io.labels import Labels
from crfi_monai.labels import LabelScheme

logger = logging.getLogger(__name__)

_INFO_KEYWORDS = ("SeriesInstanceUID", "StudyInstanceUID", "StudyDate", "StudyTime", "Modality", "PatientID")


class DicomWebStore(LabelStore, DICOMWebDatastore):
    """Offers the axial T2 series. The newest SEG is a series' starting label, and the newest reviewed one is final.

    Args:
        url: the root of the DICOMweb service.
        scheme: the classes of the served model.
        cache_directory: where scans and labels are cached, unless MONAI Label's settings name another directory.
    """

    def __init__(self, url: str, scheme: LabelScheme, cache_directory: Path) -> None:
        self.scheme = scheme
        user, password = settings.MONAI_LABEL_DICOMWEB_USERNAME, settings.MONAI_LABEL_DICOMWEB_PASSWORD
        client = DICOMwebClientX(
            url=url.rstrip("/"),
            session=create_session_from_user_pass(user, password) if user and password else None,
            qido_url_prefix=settings.MONAI_LABEL_QIDO_PREFIX,
            wado_url_prefix=settings.MONAI_LABEL_WADO_PREFIX,
            stow_url_prefix=settings.MONAI_LABEL_STOW_PREFIX,
        )
        cache_path = settings.MONAI_LABEL_DICOMWEB_CACHE_PATH or str(cache_directory)
        super().__init__(client, settings.MONAI_LABEL_DICOMWEB_SEARCH_FILTER, cache_path)
        self._catalog = DicomWebCatalog(client, cache_directory, lambda path: self.read_usable_labels(path, None))

    def list_images(self) -> list[str]:
        return list(self._catalog.list_scans())

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return [uid for uid, segs in self._catalog.list_scans().items() if any(seg.is_reviewed for seg in segs)]

    def get_scan_path(self, image_id: str) -> Path:
        if image_id not in self._datastore.objects:
            series = self._download_series(image_id)
            info = {keyword: series.get_text(keyword) for keyword in _INFO_KEYWORDS}
            with tempfile.TemporaryDirectory() as directory:
                write_volume(read_series(series), path := Path(directory, "scan.nii.gz"))
                LocalDatastore.add_image(self, image_id, str(path), info)
        return super().get_scan_path(image_id)

    def get_image_uri(self, image_id: str) -> str:
        return str(self.get_scan_path(image_id))

    def get_label_uri(self, label_id: str, label_tag: str, image_id: str = "") -> str:
        self._download_labels(label_id)
        return str(LocalDatastore.get_label_uri(self, label_id, label_tag))

    def prepare_download(self, image_id: str) -> str:
        self._download_labels(image_id)
        return self.get_image_uri(image_id)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        raise InputError("A DICOMweb store takes no uploaded volume. Send the series to the DICOMweb server instead.")

    def publish_labels(self, image_id: str, labels: Labels) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "seg.dcm")
            write_seg(
                labels.volume, self._download_series(image_id), path, self.scheme, MaskProvenance(automatic=False)
            )
            seg = pydicom.dcmread(path)
        response = self._client.store_instances([seg])
        if response.get("FailedSOPSequence"):
            raise InputError("The DICOMweb server rejected the SEG. The upload is kept in labels/submitted/.")
        self._catalog.invalidate()
        return {"SeriesInstanceUID": str(seg.SeriesInstanceUID)}

    def datalist(self, full_path: bool = True) -> list[dict[str, Any]]:
        self._catalog.invalidate()
        cases = []
        for image_id in self.get_labeled_images():
            if label_uri := self.get_label_uri(image_id, FINAL_TAG):
                info = self.get_image_info(image_id)
                cases.append({"image": info["path"], "label": label_uri, "patient_id": info["PatientID"]})
        return cases

    def _download_series(self, series_uid: str) -> Series:
        paths = self._catalog.download_series(series_uid, Path(self._datastore.image_path()))
        selection = select_series(find_series(paths))
        if not selection.selected:
            raise selection.errors[0] if selection.errors else InputError(f"Series {series_uid} holds no MR image.")
        return selection.selected[0].series

    def _download_labels(self, image_id: str) -> None:
        """Update the cached starting label and final label of a series from its SEGs."""
        segs = self._catalog.list_scans().get(image_id, [])
        reviewed_segs = [seg for seg in segs if seg.is_reviewed]
        for tag, candidates in ((ORIGINAL_TAG, segs), (FINAL_TAG, reviewed_segs)):
            if candidates and self.get_label_info(image_id, tag).get("SeriesInstanceUID") != candidates[-1].series_uid:
                self._import_seg(image_id, candidates[-1], tag)

    def _import_seg(self, image_id: str, seg: SegEntry, tag: str) -> None:
        try:
            self.get_scan_path(image_id)
            scan = read_series(self._download_series(image_id))
            labels = self.read_usable_labels(self._catalog.download_seg(seg.series_uid), scan)
        except InputError as error:
            logger.warning("The SEG %s is ignored: %s", seg.series_uid, error)
            return
        self.store_labels(image_id, labels, tag, {"SeriesInstanceUID": seg.series_uid})
