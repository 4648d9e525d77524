import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai.labels import LabelScheme
from crfi_monai.results.agreement import compute_icc, compute_volume_agreement
from crfi_monai.results.bland_altman import build_bland_altman_plot
from crfi_monai.results.scores import CaseScores, compute_paired_differences, summarize_scores

# Table 2 of Shrout and Fleiss 1979, whose ICC(2,1) is 0.29.
SHROUT_FLEISS = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)


def create_case(name, **scores):
    return CaseScores(name, {"pz": scores})


def test_the_summary_omits_undefined_scores_and_clips_the_interval():
    cases = [create_case("", dice=value, hd95_mm=value) for value in (0.7, 0.8, 0.9, math.nan)]
    summary, margin = summarize_scores(cases)["pz"], 4.3027 * 0.1 / 3**0.5
    distance = summary["hd95_mm"]
    assert (distance.mean, distance.n, distance.sd, distance.median) == pytest.approx((0.8, 3, 0.1, 0.8))
    assert distance.ci95 == pytest.approx((0.8 - margin, 0.8 + margin), abs=1e-4)
    assert summary["dice"].ci95[1] == 1


def test_differences_are_paired_by_name():
    cases = [create_case(name, dice=value) for name, value in {"b": 0.9, "a": 0.3, "c": 0.8, "unpaired": 0.0}.items()]
    baseline = [create_case(name, dice=value) for name, value in {"a": 0.2, "b": 0.7, "c": 0.5}.items()]
    difference = compute_paired_differences(cases, baseline)["pz"]["dice"]
    # The differences are 0.1, 0.2 and 0.3. With 2 degrees of freedom, t = 4.303 and p = 1 - t / sqrt(2 + t²).
    assert (difference.n, difference.mean, *difference.ci95) == pytest.approx((3, 0.2, -0.0484, 0.4484), abs=1e-4)
    assert difference.p_value == pytest.approx(1 - math.sqrt(12 / 14))
    assert difference.wilcoxon_p_value == pytest.approx(2 / 2**3)


def test_the_icc_of_the_published_example():
    icc, interval = compute_icc(SHROUT_FLEISS)
    assert (icc, *interval) == pytest.approx((0.290, 0.019, 0.761), abs=1e-3)


@given(st.integers(3, 40), st.floats(-10, 10), st.integers(0, 999))
def test_the_agreement_equals_its_variance_components(case_count, bias, seed):
    random = np.random.default_rng(seed)
    reference = random.uniform(20, 120, case_count)
    predicted = reference + random.normal(bias, 5, case_count)
    agreement = compute_volume_agreement(predicted.tolist(), reference.tolist())
    # For two raters, ICC(2,1) follows from the covariance matrix and the mean difference.
    covariance, difference = np.cov(predicted, reference), predicted - reference
    deviation = math.sqrt(covariance.trace() - 2 * covariance[0, 1])
    expected_icc = 2 * covariance[0, 1] / (covariance.trace() + difference.mean() ** 2 - deviation**2 / case_count)
    assert agreement.icc == pytest.approx(expected_icc)
    assert agreement.icc_ci95[0] < agreement.icc < agreement.icc_ci95[1]
    expected_limits = difference.mean() + np.array([-1.96, 1.96]) * deviation
    assert [agreement.lower_limit_ml, agreement.upper_limit_ml] == pytest.approx(expected_limits)


@pytest.mark.filterwarnings("error")
def test_one_case_has_no_limits_and_equal_volumes_agree_exactly():
    single = compute_volume_agreement([40.0], [42.0])
    assert single.bias_ml == -2
    assert math.isnan(single.icc) and math.isnan(single.upper_limit_ml)
    assert compute_volume_agreement([40.0, 50.0], [40.0, 50.0]).icc == 1


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 300)), min_size=1, max_size=8))
def test_every_mark_of_a_bland_altman_plot_is_inside_its_axes(volumes):
    cases = [create_case("", volume_ml=predicted, reference_volume_ml=reference) for predicted, reference in volumes]
    plot = build_bland_altman_plot(cases, LabelScheme().get_structure("pz"))
    left, right, top, bottom = plot.area
    assert all(left <= point.x <= right for point in plot.points)
    assert all(top <= mark.y <= bottom for mark in (*plot.points, *plot.limits))
    tick_values, tick_positions = zip(*((float(tick.label), tick.y) for tick in plot.y_ticks), strict=True)
    expected_y = np.interp([predicted - reference for predicted, reference in volumes], tick_values, tick_positions)
    assert [point.y for point in plot.points] == pytest.approx(expected_y, abs=0.2)
