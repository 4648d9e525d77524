"""`crfi receive`."""

import signal
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import DESTINATION_HELP, DEVICE_HELP, MODEL_HELP, add_command
from crfi_monai.results.output_kinds import list_formats


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "receive", run_receive, "run a DICOM node that segments the studies sent to it")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUTPUT_DIR", help="the results directory")
    parser.add_argument("--destination", metavar="DESTINATION", help=DESTINATION_HELP)
    parser.add_argument(
        "--format",
        action="append",
        default=[],
        choices=list_formats(),
        help="repeat for several (default: nifti, dicom-seg, dicom-sr and dicom-sc)",
    )
    parser.add_argument("--report", action="store_true", help="also write an HTML page for each case, and an index")
    parser.add_argument("--adc", action="store_true", help="also measure ADC by zone, for measurements.csv")
    parser.add_argument(
        "--model", action="append", default=[], metavar="RUN", help=f"{MODEL_HELP}; repeat for an ensemble"
    )
    parser.add_argument("--device", help=DEVICE_HELP)

    # Each of these options is a field of `NodeSettings`.
    network = parser.add_argument_group("network")
    network.add_argument("--host", metavar="ADDRESS", help="any but loopback needs --allow (default: 127.0.0.1)")
    network.add_argument("--port", type=int, metavar="N", help="0 selects a free port (default: 11112)")
    network.add_argument("--ae-title", metavar="AE", help="the node's AE title (default: CRFI)")
    network.add_argument(
        "--allow", action="append", default=[], metavar="AE@ADDRESS", help="a caller and its IP address or network"
    )
    network.add_argument("--tls-certificate", type=Path, metavar="PEM", help="accept only TLS, with this certificate")
    network.add_argument("--tls-key", type=Path, metavar="PEM", help="its private key")
    network.add_argument("--tls-ca", type=Path, metavar="PEM", help="require client certificates from this authority")
    limits = parser.add_argument_group("timeouts and limits")
    for option, value_type, metavar, summary in (
        ("--idle-timeout", float, "SECONDS", "segment a study this long after its last instance (default: 10)"),
        ("--partial-timeout", float, "SECONDS", "delay sending the result of a cut-off gland (default: 600)"),
        ("--retention-days", float, "DAYS", "delete a study's images this long after the last (default: 30)"),
        ("--max-associations", int, "N", "concurrent associations (default: 16)"),
        ("--max-instance-mb", float, "MB", "the size of one instance (default: 256)"),
        ("--max-disk-gb", float, "GB", "the size of all received images (default: 50)"),
        ("--min-free-mb", float, "MB", "the free disk space reserved for results (default: 500)"),
    ):
        limits.add_argument(option, type=value_type, metavar=metavar, help=summary)


def run_receive(options: Namespace) -> bool:
    from crfi_monai.pacs.destinations import parse_destination
    from crfi_monai.pacs.node import DicomNode
    from crfi_monai.pacs.sender import add_default_formats
    from crfi_monai.pacs.settings import AllowedCaller, NodeSettings
    from crfi_monai.pipelines.providers import ModelMasks
    from crfi_monai.pipelines.segmenter import Segmenter
    from crfi_monai.results.outputs import OutputRequest

    values = {field.name: getattr(options, field.name, None) for field in fields(NodeSettings)}
    values["allowed_callers"] = tuple(map(AllowedCaller.from_text, options.allow))
    settings = NodeSettings(**{name: value for name, value in values.items() if value is not None})
    destination = None if options.destination is None else parse_destination(options.destination, settings.ae_title)
    formats = options.format if options.format and not destination else add_default_formats(options.format)
    request = OutputRequest.from_options(options.output, formats, report=options.report, adc=options.adc)
    node = DicomNode(settings, request, ModelMasks(Segmenter(options.model, device=options.device)), destination)
    with node.listen() as port:
        signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _frame: signals.append(number))
        print(
            f"Listening as {settings.ae_title}@{settings.host}:{port}", "Ctrl+C stops the node.", sep="\n", flush=True
        )
        node.process_studies(lambda: bool(signals))
    return True
