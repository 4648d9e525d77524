"""Agreement between paired volume measurements: Bland-Altman limits and the intraclass correlation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

_LIMIT_DEVIATIONS = 1.96
_UNDEFINED = (math.nan, math.nan)


@dataclass(frozen=True)
class VolumeAgreement:
    """Differences are prediction minus reference. A statistic that needs more cases is NaN.

    Args:
        n: the number of cases.
        bias_ml: the mean difference.
        lower_limit_ml: the lower 95% limit of agreement, `bias_ml` minus 1.96 standard deviations.
        upper_limit_ml: the upper limit.
        icc: ICC(2,1): two-way random effects, absolute agreement, single measurement.
        icc_ci95: its 95% confidence interval.
    """

    n: int
    bias_ml: float
    lower_limit_ml: float
    upper_limit_ml: float
    icc: float
    icc_ci95: tuple[float, float]


def compute_volume_agreement(predicted_ml: Sequence[float], reference_ml: Sequence[float]) -> VolumeAgreement:
    """Return the agreement of `predicted_ml` with `reference_ml`, which hold one volume for each case."""
    differences = np.subtract(predicted_ml, reference_ml)
    bias = float(differences.mean())
    margin = _LIMIT_DEVIATIONS * float(differences.std(ddof=1)) if len(differences) > 1 else math.nan
    icc, interval = compute_icc(np.column_stack([predicted_ml, reference_ml]))
    return VolumeAgreement(len(differences), bias, bias - margin, bias + margin, icc, interval)


def compute_icc(ratings: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return ICC(2,1) of `ratings` (cases, raters) and its 95% confidence interval, by Shrout and Fleiss 1979."""
    n, k = ratings.shape
    if n < 2 or not np.ptp(ratings.mean(1)):
        return math.nan, _UNDEFINED
    if not np.ptp(ratings, axis=1).any():
        return 1.0, (1.0, 1.0)
    # The mean squares of a two-way analysis of variance.
    between_cases, between_raters = k * ratings.mean(1).var(ddof=1), n * ratings.mean(0).var(ddof=1)
    residuals = ratings - ratings.mean(1, keepdims=True) - ratings.mean(0) + ratings.mean()
    error = np.square(residuals).sum() / ((n - 1) * (k - 1))
    icc = (between_cases - error) / (between_cases + (k - 1) * error + k * (between_raters - error) / n)
    # Satterthwaite's degrees of freedom.
    rater_term, error_term = k * icc * between_raters, (n * (1 + (k - 1) * icc) - k * icc) * error
    degrees = (k - 1) * (n - 1) * (rater_term + error_term) ** 2 / ((n - 1) * rater_term**2 + error_term**2)
    lower_f, upper_f = stats.f.ppf(0.975, n - 1, degrees), stats.f.ppf(0.975, degrees, n - 1)
    disagreement = k * between_raters + (k * n - k - n) * error
    lower = n * (between_cases - lower_f * error) / (lower_f * disagreement + n * between_cases)
    upper = n * (upper_f * between_cases - error) / (disagreement + n * upper_f * between_cases)
    return float(icc), (float(lower), float(upper))
