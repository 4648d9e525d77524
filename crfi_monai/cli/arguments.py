"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

LABELS_HELP = "what label values or segment names mean, as in 1=tz,2=pz,3=background"
MODEL_HELP = "a run's or an atlas's directory, which you must trust (default: the shipped model)"
DESTINATION_HELP = "send the DICOM outputs to AE@HOST:PORT, tls://AE@HOST:PORT or a DICOMweb URL"
DEVICE_HELP = "cpu, cuda, cuda:1, … (default: cuda when there is one)"


def add_command(
    subparsers: Any, name: str, run: Callable[[argparse.Namespace], bool], summary: str
) -> argparse.ArgumentParser:
    """Add the subcommand `name`. `run` returns whether every case succeeded."""
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--labels", help=LABELS_HELP)


def parse_names(text: str) -> list[str]:
    return [name.strip().lower().replace(" ", "_") for name in text.split(",")]
