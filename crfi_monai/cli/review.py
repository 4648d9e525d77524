"""`crfi review`."""

import getpass
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import add_command
from crfi_monai.errors import InputError

# The default is fixed because a browser keeps unsaved changes by origin, which includes the port.
DEFAULT_PORT = 8765


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "review", run_review, "view, rate and correct a results directory in the browser")
    parser.add_argument("output_directory", type=Path, metavar="OUTPUT_DIR", help="as written by crfi segment")
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, metavar="N", help="0 selects a free port (default: %(default)s)"
    )
    parser.add_argument("--reviewer", metavar="NAME", help="recorded with each change (default: your login name)")


def run_review(options: Namespace) -> bool:
    from crfi_monai.review.server import PortUnavailableError, ReviewServer

    try:
        server = ReviewServer(options.output_directory, options.port, options.reviewer or getpass.getuser())
    except PortUnavailableError as error:
        raise InputError(f"{error} Choose another with --port.") from error
    print(f"Review {server.case_count} cases at {server.url}", "Ctrl+C stops the server.", sep="\n", flush=True)
    # Ctrl+C is the normal way to stop. Uvicorn re-raises it after its shutdown.
    with suppress(KeyboardInterrupt):
        server.serve_requests()
    return True
