"""The scores of `crfi evaluate`, and their statistics over cases. An undefined value is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from crfi_monai.labels import LabelScheme
from crfi_monai.results.agreement import VolumeAgreement, compute_volume_agreement

SURFACE_TOLERANCE_MM = 2.0
LEVELS = {"apex": "Apex", "mid": "Mid-gland", "base": "Base"}
LEVEL_SCORE_KEYS = ("dice", "hd95_mm", "surface_distance_mm", "volume_error_ml")


@dataclass(frozen=True)
class ScoreDefinition:
    """A score's column title, its format specification, and the range of its values."""

    title: str
    format_spec: str
    bounds: tuple[float, float] = (0, math.inf)


SCORES = {
    "dice": ScoreDefinition("Dice", ".3f", (0, 1)),
    "slice_dice": ScoreDefinition("Dice/slice", ".3f", (0, 1)),
    "surface_dice": ScoreDefinition("Surface Dice", ".3f", (0, 1)),
    "hd95_mm": ScoreDefinition("HD95 mm", ".1f"),
    "hausdorff_mm": ScoreDefinition("Hausdorff mm", ".1f"),
    "surface_distance_mm": ScoreDefinition("Surface mm", ".2f"),
    "volume_ml": ScoreDefinition("Volume mL", ".1f"),
    "reference_volume_ml": ScoreDefinition("Reference mL", ".1f"),
    "volume_error_ml": ScoreDefinition("Error mL", "+.1f", (-math.inf, math.inf)),
    "volume_error_percent": ScoreDefinition("Volume %", "+.1f", (-100, math.inf)),
    "absolute_volume_error_ml": ScoreDefinition("Absolute error mL", ".1f"),
    "absolute_volume_error_percent": ScoreDefinition("Absolute error %", ".1f"),
}
SCORES |= {f"{level}_{key}": SCORES[key] for level in LEVELS for key in LEVEL_SCORE_KEYS}


@dataclass(frozen=True)
class CaseScores:
    """`regions` maps each scored region to its scores, by the keys of `SCORES`."""

    name: str
    regions: dict[str, dict[str, float]]
    trained_on: bool = False


@dataclass
class Evaluation:
    """The scores of the predictions and of the baseline, if there is one, and an error message for each failure."""

    scheme: LabelScheme = field(default_factory=LabelScheme)
    cases: list[CaseScores] = field(default_factory=list)
    baseline_cases: list[CaseScores] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    tolerance_mm: float = SURFACE_TOLERANCE_MM


@dataclass(frozen=True)
class ScoreSummary:
    """Statistics over the `n` cases in which a score is defined. `ci95` is Student's interval of the mean."""

    mean: float
    n: int
    ci95: tuple[float, float]
    sd: float
    median: float


@dataclass(frozen=True)
class PairedDifference:
    """A score of the predictions minus that of the baseline, over the `n` cases in which both are defined.

    `ci95` is Student's interval of the mean. The two-sided p-values are those of the paired t-test and of Wilcoxon's
    signed-rank test.
    """

    mean: float
    n: int
    ci95: tuple[float, float]
    p_value: float
    wilcoxon_p_value: float
    prediction_mean: float
    baseline_mean: float


def summarize_scores(cases: Sequence[CaseScores]) -> dict[str, dict[str, ScoreSummary]]:
    """Return the statistics of each score of each region."""
    return {
        region: {key: _summarize_values([row[key] for row in rows], SCORES[key].bounds) for key in rows[0]}
        for region, rows in group_by_region(cases).items()
    }


def summarize_volume_agreement(cases: Sequence[CaseScores]) -> dict[str, VolumeAgreement]:
    """Return the agreement of each region's predicted volumes with its reference volumes."""
    return {
        region: compute_volume_agreement(*([row[key] for row in rows] for key in ("volume_ml", "reference_volume_ml")))
        for region, rows in group_by_region(cases).items()
    }


def compute_paired_differences(
    cases: Sequence[CaseScores], baseline_cases: Sequence[CaseScores]
) -> dict[str, dict[str, PairedDifference]]:
    """Return `cases` minus `baseline_cases` for each score of each region, paired by case name."""
    baseline = {case.name: case.regions for case in baseline_cases}
    differences = {}
    for region in group_by_region(cases):
        pairs = [
            (case.regions[region], baseline[case.name][region])
            for case in cases
            if region in case.regions and region in baseline.get(case.name, ())
        ]
        if pairs:
            differences[region] = {
                key: _compare_pairs(np.array([[scores[key] for scores in pair] for pair in pairs]))
                for key in pairs[0][0]
            }
    return differences


def group_by_region(cases: Sequence[CaseScores]) -> dict[str, list[dict[str, float]]]:
    """Return each region's scores, one entry for each case that has the region. The gland comes last."""
    regions = sorted(dict.fromkeys(region for case in cases for region in case.regions), key="gland".__eq__)
    return {region: [case.regions[region] for case in cases if region in case.regions] for region in regions}


def _summarize_values(values: Sequence[float], bounds: tuple[float, float] = (-math.inf, math.inf)) -> ScoreSummary:
    defined = np.array([value for value in values if not math.isnan(value)])
    count = len(defined)
    mean, median = (float(defined.mean()), float(np.median(defined))) if count else (math.nan, math.nan)
    deviation = float(defined.std(ddof=1)) if count > 1 else math.nan
    margin = stats.t.ppf(0.975, count - 1) * deviation / math.sqrt(count) if count > 1 else math.nan
    lower, upper = np.clip([mean - margin, mean + margin], *bounds).tolist()
    return ScoreSummary(mean, count, (lower, upper), deviation, median)


def _compare_pairs(pairs: np.ndarray) -> PairedDifference:
    """`pairs` (cases, 2) holds the prediction's score and the baseline's."""
    predicted, baseline = pairs[~np.isnan(pairs).any(1)].T
    differences = predicted - baseline
    summary = _summarize_values(differences.tolist())
    # Neither test is defined for one case, or for differences that are constant up to rounding.
    is_testable = summary.sd > 1e-12
    return PairedDifference(
        summary.mean,
        summary.n,
        summary.ci95,
        p_value=float(stats.ttest_1samp(differences, 0).pvalue) if is_testable else math.nan,
        wilcoxon_p_value=float(stats.wilcoxon(differences[differences != 0]).pvalue) if is_testable else math.nan,
        prediction_mean=_summarize_values(predicted.tolist()).mean,
        baseline_mean=_summarize_values(baseline.tolist()).mean,
    )
