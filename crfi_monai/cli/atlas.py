"""`crfi atlas build`."""

import argparse
import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import (
    add_command,
    add_dataset_arguments,
)

logger = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    atlas = subparsers.add_parser("atlas", help="make a model from a few labelled scans, with no supervised training")
    _add_atlas_build_arguments(
        add_command(atlas.add_subparsers(required=True, metavar="build"), "build", run_atlas_build, "build an atlas")
    )


def _add_atlas_build_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="ATLAS",
        help="a new directory, which will hold patient images",
    )


def run_atlas_build(options: Namespace) -> bool:
    from crfi_monai.atlas.build import build_atlas

    count = build_atlas(options.dataset, options.output, labels=options.labels)
    logger.info(
        "The atlas holds patient images, from %d scans. Use it with: crfi segment SCANS -o OUT --model %s",
        count,
        options.output,
    )
    print(options.output)
    return True
