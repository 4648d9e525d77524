"""`crfi evaluate`."""

import argparse
import logging
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import LABELS_HELP, add_command, parse_names

logger = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "evaluate", run_evaluate, "score masks against references")
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="a mask or a directory of them")
    parser.add_argument("references", type=Path, metavar="REFERENCES", help="the same, paired by name")
    parser.add_argument(
        "--baseline", type=Path, metavar="DIR", help="other predictions of the same cases, for paired differences"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every score of every case to a CSV file")
    parser.add_argument("--labels", help=f"for the references: {LABELS_HELP}")
    parser.add_argument("--prediction-labels", metavar="LABELS", help="the same for the predictions")
    parser.add_argument("--baseline-labels", metavar="LABELS", help="the same for the baseline")
    parser.add_argument(
        "--classes", type=parse_names, metavar="A,B", help="the predictions' label set, if it is not pz,tz"
    )
    parser.add_argument(
        "--tolerance", type=_parse_distance, metavar="MM", help="the tolerance of the surface Dice (default: 2)"
    )
    parser.add_argument("--report", action="store_true", help="write HTML pages with outlines and Bland-Altman plots")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="for the report (default: beside the predictions)"
    )
    parser.add_argument(
        "--scans", type=Path, help="the scans to draw the report on (default: those beside the references)"
    )


def run_evaluate(options: Namespace) -> bool:
    from crfi_monai.cli.hints import format_error
    from crfi_monai.errors import InputError
    from crfi_monai.io.atomic import write_text
    from crfi_monai.pipelines.evaluation import EvaluationOptions, MaskRole, evaluate_masks
    from crfi_monai.results.comparison import INDEX_PAGE
    from crfi_monai.results.score_tables import format_csv, format_json, format_text, is_score_csv
    from crfi_monai.results.scores import SURFACE_TOLERANCE_MM

    if options.csv and options.csv.exists() and not is_score_csv(options.csv):
        raise InputError(f"{options.csv}: exists, and is not a table that --csv wrote. Name a new file.")
    label_options = {
        MaskRole.REFERENCE: ("--labels", options.labels),
        MaskRole.PREDICTION: ("--prediction-labels", options.prediction_labels),
        MaskRole.BASELINE: ("--baseline-labels", options.baseline_labels),
    }
    prediction_directory = options.predictions if options.predictions.is_dir() else options.predictions.parent
    report_directory = (options.output or prediction_directory) if options.report else None
    evaluation = evaluate_masks(
        options.predictions,
        options.references,
        options.baseline,
        EvaluationOptions(
            classes=options.classes,
            label_overrides={role: value for role, (_, value) in label_options.items()},
            tolerance_mm=SURFACE_TOLERANCE_MM if options.tolerance is None else options.tolerance,
            report_directory=report_directory,
            scans=options.scans,
            describe_error=lambda error, role: format_error(error, label_option=label_options[role][0]),
        ),
    )
    if options.csv and evaluation.cases:
        write_text(options.csv, format_csv(evaluation))
    if options.json:
        print(format_json(evaluation))
    elif evaluation.cases:
        print(format_text(evaluation))
    for subject, cases in (("The model", evaluation.cases), ("The baseline", evaluation.baseline_cases)):
        if trained_on_count := sum(case.trained_on for case in cases):
            message = "%s was trained on %d of these %d cases, so its scores are optimistically biased."
            logger.warning(message, subject, trained_on_count, len(cases))
    for failure in evaluation.failures:
        logger.error("error: %s", failure)
    if report_directory and evaluation.cases:
        logger.info("Open %s", report_directory / INDEX_PAGE)
    return bool(evaluation.cases) and not evaluation.failures


def _parse_distance(text: str) -> float:
    if not 0 <= (distance := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a distance of 0 mm or more, got {text!r}")
    return distance
