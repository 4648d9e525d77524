"""`crfi demo`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import add_command


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "demo", run_demo, "train on phantoms, segment an unseen one and draw it")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo"), metavar="OUT", help="(default: demo)")


def run_demo(options: Namespace) -> bool:
    from crfi_monai.demo import run_demo as run_phantom_demo

    print(run_phantom_demo(options.output))
    return True
