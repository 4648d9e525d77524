"""The labelled scans that a model may be scored on."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from crfi_monai.bundles import Model, load_model
from crfi_monai.data.cases import Case, load_case
from crfi_monai.io import Volume
from crfi_monai.training.validation import iterate_held_out_cases


def load_unseen_cases(data: Path) -> list[tuple[Volume, Volume]]:
    """Return the 5 test cases, then the 2 from another hospital. For reporting only, never for choosing."""
    tests: list[Case] = [
        {"image": scan, "label": data / "prostate3t" / "labelsTs" / scan.name}
        for scan in sorted((data / "prostate3t" / "imagesTs").iterdir())
    ]
    others: list[Case] = [
        {"image": scan, "label": scan.with_name("t2_anatomy_reader1.nii.gz"), "label_option": "1=tz,2=pz"}
        for scan in sorted((data / "prostate158").glob("*/t2.nii.gz"))
    ]
    return [load_case(case) for case in (*tests, *others)]


def iterate_scored_cases(data: Path, runs: Sequence[Path]) -> Iterator[tuple[Model, Volume, Volume]]:
    """Yield each run with the cases that it held out or, without runs, the shipped model with the unseen cases."""
    if runs:
        yield from iterate_held_out_cases(data / "prostate3t", runs)
    else:
        model = load_model()
        yield from ((model, *case) for case in load_unseen_cases(data))


def build_scoring_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the two arguments of `iterate_scored_cases`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", nargs="+", type=Path, default=[])
    return parser
