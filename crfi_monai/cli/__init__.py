"""The `crfi` command. Heavy imports wait until a command runs."""

import io
import logging
import sys
from collections.abc import Sequence

from crfi_monai.cli.console import TqdmLoggingHandler, print_line
from crfi_monai.cli.hints import format_error
from crfi_monai.cli.parser import build_parser
from crfi_monai.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 only if every case succeeded, and 130 after Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A name that the console's encoding lacks must not fail its case.
            stream.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    logger = logging.getLogger("crfi_monai")
    logger.handlers, logger.propagate = [TqdmLoggingHandler()], False
    logger.setLevel(logging.INFO)
    try:
        return 0 if options.run(options) else 1
    except (InputError, OSError) as error:
        print_line(f"error: {format_error(error)}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        print_line("Stopped. The same command goes on from here.", sys.stderr)
        return 130
