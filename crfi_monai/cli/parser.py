"""The argument parser of the `crfi` command."""

import argparse

from crfi_monai import __version__
from crfi_monai.cli import atlas, demo, evaluate, onnx, receive, review, segment, serve, train


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crfi", description="Outline the prostate's zones on T2 MRI. For research; not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"crfi-monai {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (segment, review, receive, evaluate, train, serve, onnx, atlas, demo):
        module.add_commands(subparsers)
    return parser
