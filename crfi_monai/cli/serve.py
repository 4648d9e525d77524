"""`crfi serve`."""

import argparse
from argparse import Namespace
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import (
    MODEL_HELP,
    add_command,
)


def add_commands(subparsers: Any) -> None:
    _add_serve_arguments(
        add_command(subparsers, "serve", run_serve, "start MONAI Label with this model, for 3D Slicer and OHIF")
    )


def _add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--studies",
        required=True,
        metavar="DIR_OR_URL",
        help="a directory of NIfTI or NRRD scans, or a DICOMweb URL",
    )
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="the port to listen on (default: 8000)")
    parser.add_argument("--model", metavar="RUN", help=MODEL_HELP)
    parser.add_argument(
        "--app-dir",
        type=Path,
        metavar="DIR",
        help="where retrained models are kept (default: in the studies directory)",
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    parser.add_argument(
        "--without-authentication",
        action="store_true",
        help="let anyone who reaches --host read and change the studies",
    )


def run_serve(options: Namespace) -> bool:
    from crfi_monai.annotation.launch import start_server

    start_server(
        options.studies,
        host=options.host,
        port=options.port,
        model=options.model,
        app_directory=options.app_dir,
        without_authentication=options.without_authentication,
    )
    return True
