"""The process-wide configuration of the DICOM network libraries."""

import logging

from pynetdicom import _config

from crfi_monai.io.dicom.privacy import silence_dicom_libraries


def configure_libraries() -> None:
    """Discard the libraries' logs, which quote data sets, URLs and headers. This package logs each cause itself."""
    silence_dicom_libraries()
    for name in ("pynetdicom", "dicomweb_client", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    # pynetdicom documents `_config` as its public settings. This one stops it formatting a log line for every PDU.
    _config.LOG_HANDLER_LEVEL = "none"
