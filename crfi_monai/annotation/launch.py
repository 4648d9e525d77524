"""`crfi serve`: MONAI Label's server, with safe defaults."""

import importlib.util
import json
import logging
import os
import socket
import sysconfig
from pathlib import Path

from crfi_monai.annotation.layout import get_default_app_directory, install_app, is_dicomweb_url
from crfi_monai.errors import InputError

logger = logging.getLogger(__name__)


def start_server(
    studies: str, *, host: str, port: int, model: str | None, app_directory: Path | None, without_authentication: bool
) -> None:
    """Run the server until it is interrupted.

    Args:
        studies: a directory of scans, or the URL of a DICOMweb service.
        host: the address to listen on.
        port: the port to listen on.
        model: a run or atlas directory, or None for the model in `app_directory` or else the shipped one.
        app_directory: holds the served model and the caches. None selects the default for `studies`.
        without_authentication: allow a `host` other than loopback without MONAI Label's authentication.
    """
    if importlib.util.find_spec("monailabel") is None:
        raise InputError(
            "`crfi serve` needs MONAI Label, which has its own environment. "
            "In the checkout, run: make serve STUDIES=DIR_OR_URL (see docs/annotation.md)."
        )
    if not is_dicomweb_url(studies):
        _check_studies_directory(Path(studies))
        studies = str(Path(studies).resolve())
    app_directory = (app_directory or get_default_app_directory(studies)).absolute()
    _configure_environment(studies, app_directory, port)

    # MONAI Label reads its settings from the environment when it is imported.
    import uvicorn
    from monailabel.config import settings

    from crfi_monai.annotation.guard import install_guard, is_loopback

    if not (is_loopback(host) or settings.MONAI_LABEL_AUTH_ENABLE or without_authentication):
        raise InputError(
            f"--host {host} would let anyone on the network read and change the studies. Use an SSH tunnel, "
            "set up MONAI Label's authentication (MONAI_LABEL_AUTH_ENABLE), or add --without-authentication."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another with --port.") from error
    install_app(app_directory, model)

    from monailabel.app import app

    install_guard(app, loopback_only=is_loopback(host))
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    logger.info("In 3D Slicer's MONAI Label module, enter %s as the server and press the refresh button.", url)
    if is_dicomweb_url(studies):
        logger.info("For OHIF, open %s/ohif/", url)
    logger.info("Retrained models are kept in %s. Stop with Ctrl+C.", app_directory)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _check_studies_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory. Name a directory of scans, or a DICOMweb URL.")
    if not any(path.name.endswith((".nii.gz", ".nii", ".nrrd")) for path in directory.iterdir()):
        logger.warning(
            "%s has no NIfTI or NRRD scan at its top level, and MONAI Label reads no other. "
            "Convert the scans with: crfi segment SCANS -o STUDIES --monai-label",
            directory,
        )


def _configure_environment(studies: str, app_directory: Path, port: int) -> None:
    """Pass the settings through environment variables, which the training subprocess inherits."""
    os.environ.update(
        MONAI_LABEL_APP_DIR=str(app_directory),
        MONAI_LABEL_STUDIES=studies,
        MONAI_LABEL_SERVER_PORT=str(port),
        MONAI_LABEL_TRACKING_ENABLED="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        # MONAI Label needs PYTHONPATH to be set, and dcmqi's programs on the PATH.
        PYTHONPATH=os.environ.get("PYTHONPATH") or str(app_directory),
        PATH=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
    )
    os.environ.setdefault("MONAI_LABEL_DICOMWEB_SEARCH_FILTER", json.dumps({"Modality": "MR"}))
