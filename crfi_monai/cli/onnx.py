"""`crfi onnx`."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import add_command

logger = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "onnx", run_onnx, "export a model's network as ONNX, checked against torch")
    destination = parser.add_mutually_exclusive_group(required=True)
    destination.add_argument("-o", "--output", type=Path, metavar="FILE", help="a file for other programs")
    destination.add_argument(
        "--update", action="store_true", help="write the export that `crfi segment` runs into the model's directory"
    )
    parser.add_argument(
        "--model", metavar="RUN", help="a run's directory, which you must trust (default: the shipped model)"
    )


def run_onnx(options: Namespace) -> bool:
    from crfi_monai.bundles import find_bundle
    from crfi_monai.bundles.onnx_export import export_onnx, update_runtime_export
    from crfi_monai.bundles.runtime_export import GRAPH

    difference = update_runtime_export(options.model) if options.update else export_onnx(options.model, options.output)
    logger.info("The file's scores differ from torch's by %.1g at most.", difference)
    print(find_bundle(options.model) / GRAPH if options.update else options.output)
    return True
