"""`crfi segment` and `crfi export`."""

import argparse
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crfi_monai.cli.arguments import DESTINATION_HELP, DEVICE_HELP, LABELS_HELP, MODEL_HELP, add_command, parse_names
from crfi_monai.cli.console import print_line
from crfi_monai.cli.hints import format_error
from crfi_monai.errors import InputError
from crfi_monai.labels import ZONES
from crfi_monai.results.output_kinds import list_formats

if TYPE_CHECKING:
    from crfi_monai.discovery.sources import Plan
    from crfi_monai.pipelines.summary import Outcome


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "segment", run_segment, "segment scans: 1 = PZ, 2 = TZ (the whole central gland)")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="NIfTI, NRRD or MHA files, DICOM, directories, archives, DICOMweb URLs",
    )
    _add_cohort_arguments(parser).add_argument(
        "--probabilities", action="store_true", help="also write each zone's probability map"
    )
    parser.add_argument(
        "--model", action="append", default=[], metavar="RUN", help=f"{MODEL_HELP}; repeat for an ensemble"
    )
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.add_argument("--destination", help=DESTINATION_HELP)
    parser.add_argument("--ae-title", default="CRFI", metavar="AE", help="the calling AE title (default: %(default)s)")

    parser = add_command(subparsers, "export", run_export, "write the outputs of `segment` from existing masks")
    parser.add_argument("scans", type=Path, metavar="SCANS", help="the scans, as `segment` takes them")
    parser.add_argument(
        "masks", type=Path, metavar="MASKS", help="a mask, or a directory of masks, results or MONAI Label studies"
    )
    _add_cohort_arguments(parser)
    parser.add_argument("--labels", help=LABELS_HELP)
    parser.add_argument(
        "--classes", type=parse_names, default=ZONES, help="the masks' label set, as in pz,tz,urethra (default: pz,tz)"
    )


def run_segment(options: Namespace) -> bool:
    from crfi_monai.allocator import retain_freed_memory
    from crfi_monai.discovery.inputs import discover_inputs
    from crfi_monai.io.names import is_url
    from crfi_monai.pipelines.segment import segment_cohort

    urls = [text for text in options.inputs if is_url(text)]
    paths = [Path(text) for text in options.inputs if not is_url(text)]
    if options.dry_run:
        is_valid = not urls or _print_remote_plans(urls, options.series)
        if not paths:
            return is_valid
        with discover_inputs(paths, options.series) as plan:
            return _print_plan(plan) and is_valid
    retain_freed_memory()
    arguments = {name: getattr(options, name) for name in ("model", "device", "probabilities")}
    arguments |= _get_output_options(options) | _get_cohort_options(options)
    if not urls and options.destination is None:
        return segment_cohort(paths, _get_output_path(options), **arguments).succeeded
    from crfi_monai.pacs.segment import segment_with_pacs

    arguments |= {"destination": options.destination, "ae_title": options.ae_title}
    return segment_with_pacs(options.inputs, _get_output_path(options), **arguments).succeeded


def run_export(options: Namespace) -> bool:
    from crfi_monai.discovery.inputs import discover_inputs
    from crfi_monai.pipelines.cohort import Cohort
    from crfi_monai.pipelines.export import ExistingMasks
    from crfi_monai.results.outputs import OutputRequest
    from crfi_monai.results.store import ResultStore

    if options.dry_run:
        with discover_inputs([options.scans], options.series) as plan:
            ExistingMasks(options.masks, None, options.labels, options.classes).match(plan)
            return _print_plan(plan)
    request = OutputRequest.from_options(_get_output_path(options), **_get_output_options(options))
    masks = ExistingMasks(options.masks, request.directory, options.labels, options.classes)
    cohort = Cohort([options.scans], ResultStore(request.directory), request, **_get_cohort_options(options))
    with cohort.discover_inputs() as plan:
        masks.match(plan)
        return cohort.run(plan, masks).succeeded


def print_outcome(outcome: "Outcome") -> None:
    """Print a case's files to standard output, and its messages, with their hints, to standard error."""
    from crfi_monai.pipelines.summary import log_outcome

    log_outcome(outcome, format_error)
    for path in outcome.files:
        print_line(str(path), sys.stdout)


def _add_cohort_arguments(parser: argparse.ArgumentParser) -> Any:
    """Add the options that both commands take, and return the group of the output options."""
    group = parser.add_argument_group("outputs")
    group.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a directory or, for one scan, a NIfTI, NRRD or MHA file"
    )
    group.add_argument(
        "--format", action="append", default=[], choices=list_formats(), help="repeat for several (default: nifti)"
    )
    group.add_argument("--report", action="store_true", help="also write an HTML page for each case, and an index")
    group.add_argument("--gland", action="store_true", help="also write a whole-gland mask")
    group.add_argument("--sectors", action="store_true", help="also write a map of PI-RADS sectors")
    group.add_argument("--crop-margin", type=float, metavar="MM", help="also write the scan and the mask, cropped")
    group.add_argument("--adc", action="store_true", help="measure ADC by zone, and write the mask on the ADC's grid")
    group.add_argument("--lesions", type=Path, metavar="FILE_OR_DIR", help="lesion masks to measure, for lesions.csv")
    group.add_argument("--psa", type=Path, metavar="TABLE", help="a CSV or XLSX table of PSA values, for PSA density")
    group.add_argument(
        "--monai-label", action="store_true", help="write a MONAI Label studies directory with starting labels"
    )
    parser.add_argument("--series", type=int, metavar="N", help="the DICOM series to take (default: each axial T2)")
    parser.add_argument("--dry-run", action="store_true", help="list what would be taken and why, and write nothing")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results; corrections are kept")
    parser.add_argument("--shard", metavar="K/N", help="do part K, from 0, of a cohort shared among N jobs")
    return group


def _get_output_path(options: Namespace) -> Path:
    if options.output is None:
        raise InputError("Name a directory for the results with -o OUT.")
    return Path(options.output)


def _get_output_options(options: Namespace) -> dict[str, Any]:
    names = ("gland", "report", "sectors", "adc", "crop_margin", "monai_label")
    return {name: getattr(options, name) for name in names} | {"formats": options.format}


def _get_cohort_options(options: Namespace) -> dict[str, Any]:
    names = ("series", "psa", "lesions", "overwrite", "shard")
    return {name: getattr(options, name) for name in names} | {"on_outcome": print_outcome}


def _print_plan(plan: "Plan") -> bool:
    for source in plan.sources:
        repeat = "" if source.primary else "; not the primary series"
        print_line(f"take {source.description} as {source.name}: {source.reason}{repeat}.", sys.stdout)
    for verdict, omissions in (("skip", plan.skipped), ("refuse", plan.failed)):
        for omission in omissions:
            print_line(f"{verdict} {omission}", sys.stdout)
    return bool(plan.sources) and not plan.failed


def _print_remote_plans(urls: list[str], series_number: int | None) -> bool:
    from crfi_monai.discovery.dicom_series import get_series_key
    from crfi_monai.discovery.identity import identify_series
    from crfi_monai.discovery.sources import Plan, Source
    from crfi_monai.pacs.segment import plan_studies

    plan = Plan()
    for _, study in plan_studies(urls, series_number, adc=False):
        for each in study.selected:
            identity = identify_series(each.series, primary=each.primary)
            key = get_series_key(each.series)
            plan.sources.append(Source(key, each.name, each.series.title, identity, reason=each.reason))
        plan.skipped += study.skipped
        plan.failed += study.failed
    return _print_plan(plan)
