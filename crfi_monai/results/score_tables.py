"""An `Evaluation` as tables for the terminal and the report, as CSV and as JSON."""

import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from crfi_monai.labels import get_title
from crfi_monai.results.own_files import encode_text
from crfi_monai.results.scores import (
    LEVEL_SCORE_KEYS,
    LEVELS,
    SCORES,
    CaseScores,
    Evaluation,
    compute_paired_differences,
    group_by_region,
    summarize_scores,
    summarize_volume_agreement,
)
from crfi_monai.results.tables import escape_cell

_CSV_COLUMNS = ["case", "region", "trained_on", *SCORES]
_BASELINE_CSV_COLUMNS = [f"baseline_{key}" for key in SCORES]
_TRAINED_ON_NOTE = "* The model was trained on this case."
_CASE_KEYS = (
    *("dice", "slice_dice", "surface_dice", "hd95_mm", "hausdorff_mm", "surface_distance_mm"),
    *("volume_ml", "reference_volume_ml", "volume_error_percent"),
)
_ERROR_KEYS = ("absolute_volume_error_ml", "absolute_volume_error_percent")
_DIFFERENCE_KEYS = ("dice", "surface_dice", "hd95_mm", "surface_distance_mm", "absolute_volume_error_ml")


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first `label_count` columns hold text, and the others numbers."""

    caption: str
    titles: list[str]
    rows: list[list[str]]
    label_count: int = 2

    def to_text(self) -> str:
        rows = [self.titles, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        alignments = [str.ljust if index < self.label_count else str.rjust for index in range(len(widths))]
        return "\n".join(
            "  ".join(align(cell, width) for cell, align, width in zip(row, alignments, widths, strict=True))
            for row in rows
        )


def format_number(value: float, format_spec: str) -> str:
    return "n/a" if math.isnan(value) else format(value, format_spec)


def format_score(value: float, key: str) -> str:
    return format_number(value, SCORES[key].format_spec)


def format_case_name(case: CaseScores) -> str:
    return f"{case.name} *" if case.trained_on else case.name


def build_case_table(cases: Sequence[CaseScores]) -> Table:
    """Return one row for each region of each case and, for several cases, each region's mean and its interval."""
    rows = [
        [format_case_name(case), get_title(region), *(format_score(scores[key], key) for key in _CASE_KEYS)]
        for case in cases
        for region, scores in case.regions.items()
    ]
    for region, summary in summarize_scores(cases).items() if len(cases) > 1 else ():
        count = sum(region in case.regions for case in cases)
        means = [
            format_score(summary[key].mean, key) + (f" (n={summary[key].n})" if summary[key].n < count else "")
            for key in _CASE_KEYS
        ]
        rows.append([f"mean of {count}", get_title(region), *means])
        for index, name in enumerate(("  95% interval from", "  to")):
            rows.append([name, "", *(format_score(summary[key].ci95[index], key) for key in _CASE_KEYS)])
    return Table("Scores by case", ["Case", "Zone", *(SCORES[key].title for key in _CASE_KEYS)], rows)


def build_summary_tables(evaluation: Evaluation) -> list[Table]:
    """Return the volume agreement, the means by level and, with a baseline, the paired differences."""
    tables = [_build_agreement_table(evaluation.cases), _build_level_table(evaluation.cases)]
    return [*tables, _build_difference_table(evaluation)] if evaluation.baseline_cases else tables


def format_text(evaluation: Evaluation) -> str:
    notes = [_TRAINED_ON_NOTE] if any(case.trained_on for case in evaluation.cases) else []
    sections = [f"\n{table.caption}\n{table.to_text()}" for table in build_summary_tables(evaluation)]
    return "\n".join([build_case_table(evaluation.cases).to_text(), *notes, *sections])


def format_csv(evaluation: Evaluation) -> str:
    """Return one row for each region of each case, unrounded. An undefined score is an empty cell."""
    baseline = {case.name: case.regions for case in evaluation.baseline_cases}
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS + (_BASELINE_CSV_COLUMNS if baseline else []))
    writer.writeheader()
    for case in evaluation.cases:
        for region, scores in case.regions.items():
            baseline_scores = baseline.get(case.name, {}).get(region, {})
            values = scores | {f"baseline_{key}": value for key, value in baseline_scores.items()}
            writer.writerow(
                {"case": escape_cell(case.name), "region": region, "trained_on": "yes" if case.trained_on else "no"}
                | {key: value for key, value in values.items() if not math.isnan(value)}
            )
    return encode_text(text.getvalue()).decode()


def is_score_csv(path: Path) -> bool:
    """Return whether `path` has exactly the columns of `format_csv`, so that replacing it loses no other data."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = file.readline(100_000).strip().split(",")
    return columns in (_CSV_COLUMNS, _CSV_COLUMNS + _BASELINE_CSV_COLUMNS)


def format_json(evaluation: Evaluation) -> str:
    content = _describe_cases(evaluation.cases) | {"surface_tolerance_mm": evaluation.tolerance_mm}
    if evaluation.baseline_cases:
        content["baseline"] = _describe_cases(evaluation.baseline_cases)
        content["paired_differences"] = compute_paired_differences(evaluation.cases, evaluation.baseline_cases)
    content["failed"] = evaluation.failures
    # JSON has no NaN, so the round trip replaces it with null.
    return json.dumps(json.loads(json.dumps(content, default=asdict), parse_constant=lambda _: None), indent=2)


def _describe_cases(cases: Sequence[CaseScores]) -> dict[str, Any]:
    return {
        "cases": [{"case": case.name, "trained_on": case.trained_on, **case.regions} for case in cases],
        "summary": summarize_scores(cases),
        "volume_agreement": summarize_volume_agreement(cases),
    }


def _build_agreement_table(cases: Sequence[CaseScores]) -> Table:
    summary, rows = summarize_scores(cases), []
    for region, agreement in summarize_volume_agreement(cases).items():
        differences = (agreement.bias_ml, agreement.lower_limit_ml, agreement.upper_limit_ml)
        rows.append(
            [
                *(get_title(region), str(agreement.n)),
                *(format_score(summary[region][key].mean, key) for key in _ERROR_KEYS),
                *(format_score(value, "volume_error_ml") for value in differences),
                *(format_number(value, ".3f") for value in (agreement.icc, *agreement.icc_ci95)),
            ]
        )
    titles = ["Zone", "Cases", *(SCORES[key].title for key in _ERROR_KEYS)]
    titles += ["Bias mL", "Lower limit mL", "Upper limit mL", "ICC", "95% from", "to"]
    return Table("Volume agreement (prediction minus reference)", titles, rows, label_count=1)


def _build_level_table(cases: Sequence[CaseScores]) -> Table:
    summary = summarize_scores(cases)
    rows = [
        [
            get_title(region),
            title,
            *(format_score(summary[region][f"{level}_{key}"].mean, key) for key in LEVEL_SCORE_KEYS),
        ]
        for region in group_by_region(cases)
        for level, title in LEVELS.items()
    ]
    return Table("Means by level", ["Zone", "Level", *(SCORES[key].title for key in LEVEL_SCORE_KEYS)], rows)


def _build_difference_table(evaluation: Evaluation) -> Table:
    rows = []
    for region, differences in compute_paired_differences(evaluation.cases, evaluation.baseline_cases).items():
        for key in _DIFFERENCE_KEYS:
            difference, definition = differences[key], SCORES[key]
            p_values = (difference.p_value, difference.wilcoxon_p_value)
            rows.append(
                [
                    *(get_title(region), definition.title, str(difference.n)),
                    *(format_score(mean, key) for mean in (difference.prediction_mean, difference.baseline_mean)),
                    *(format_number(end, f"+{definition.format_spec}") for end in (difference.mean, *difference.ci95)),
                    *(format_number(p_value, ".2g") for p_value in p_values),
                ]
            )
    titles = [
        "Zone",
        "Score",
        "Cases",
        "Prediction",
        "Baseline",
        "Difference",
        "95% from",
        "to",
        "t-test p",
        "Wilcoxon p",
    ]
    return Table("Paired differences (prediction minus baseline)", titles, rows)
