"""`crfi check`, `crfi train`."""

import argparse
import json
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from crfi_monai.cli.arguments import DEVICE_HELP, LABELS_HELP, add_command, parse_names
from crfi_monai.labels import ZONES


def add_commands(subparsers: Any) -> None:
    _add_check_arguments(add_command(subparsers, "check", run_check, "list every problem in labelled data sets"))
    _add_train_arguments(add_command(subparsers, "train", run_train, "train a model; the same command resumes"))


def _add_check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("datasets", nargs="+", type=Path, metavar="DATASET", help="one or more labelled data sets")
    parser.add_argument("--labels", help=f"{LABELS_HELP}; for one of several data sets, as in NAME:1=tz,2=pz")
    parser.add_argument(
        "--classes", type=parse_names, metavar="A,B", help="another label set, as in gland or pz,tz,urethra"
    )
    parser.add_argument("--contrasts", type=parse_names, metavar="A,B", help="further inputs beside the T2, as in adc")


def run_check(options: Namespace) -> bool:
    from crfi_monai.bundles.workflow import check_names
    from crfi_monai.data.cases import check_dataset

    names = {"classes": options.classes or ZONES, "contrasts": options.contrasts or ()}
    check_names(names)
    report = check_dataset(options.datasets, options.labels, **names)
    for kind, lines in (("problem", report.problems), ("note", report.notes)):
        for line in lines:
            print(f"{kind}: {line}")
    if len(options.datasets) > 1:
        for name, count in Counter(case["dataset"] for case in report.cases).items():
            print(f"{name}: {count} usable cases")
    print(f"{len(report.cases)} usable cases, {len(report.problems)} problems, {len(report.notes)} notes.")
    return not report.problems


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_check_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run's directory")
    parser.add_argument(
        "--preset",
        metavar="NAME",
        help="a network of Cao 2020: unet, segnet, segnet_encoder_crfi, segnet_end_crfi or segnet_both_crfi",
    )
    parser.add_argument(
        "--overlay",
        action="append",
        default=[],
        metavar="NAME_OR_FILE",
        help="a config to apply over train.json: a file, or unet or segresnet for MONAI's networks",
    )
    parser.add_argument("--tracking", metavar="mlflow", help="also log the run to MLflow, in RUN/mlruns.db")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument(
        "--fold",
        type=_parse_json_or_text,
        metavar="K",
        help="the fold to hold out, from 0, or all to hold out none (default: 0)",
    )
    parser.add_argument("--folds", type=int, metavar="N", help="(default: 5)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--from", dest="parent", metavar="RUN", help="fine-tune a run, or `shipped`")
    parser.add_argument(
        "--encoder-weights",
        "--encoder_weights",
        metavar="FILE",
        help="a local ResNet-18, or none (default: one download)",
    )
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_parse_setting,
        metavar="KEY=VALUE",
        help="any other entry of train.json",
    )


def run_train(options: Namespace) -> bool:
    from crfi_monai.training.launch import train_bundle

    keys = ("epochs", "fold", "folds", "seed", "labels", "classes", "contrasts", "encoder_weights", "device")
    settings = {key: value for key in keys if (value := getattr(options, key)) is not None} | dict(options.set)
    train_bundle(
        options.datasets,
        options.output,
        preset=options.preset,
        overlays=options.overlay,
        parent=options.parent,
        settings=settings,
        tracking=options.tracking,
    )
    print(options.output)
    return True


def _parse_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text!r}")
    return key, _parse_json_or_text(value)
