import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai.analysis.intervals import VolumeEstimate, calibrate_intervals


def sample_cases(random, count):
    scales = random.uniform(0.06, 0.2, count)
    return [(VolumeEstimate("gland", 40, scale), 40 * math.exp(scale * random.standard_t(4))) for scale in scales]


def test_intervals_cover_nine_in_ten_new_cases():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        quantile = calibrate_intervals(sample_cases(random, 29))["gland"]
        for estimate, reference_ml in sample_cases(random, 20):
            low, high = estimate.compute_interval(quantile)
            covered.append(low <= reference_ml <= high)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


@given(count=st.integers(0, 30))
def test_calibration_needs_nine_cases(count):
    assert bool(calibrate_intervals(sample_cases(np.random.default_rng(count), count))) == (count >= 9)


def test_a_structure_that_is_often_missed_has_no_interval():
    missed = [(VolumeEstimate("gland", 0, 0.1), 30.0)] * 3
    assert calibrate_intervals(sample_cases(np.random.default_rng(0), 12) + missed) == {}


def test_uncertain_probabilities_widen_the_interval():
    certain, uncertain = (VolumeEstimate.from_probability("pz", 10, np.full(100, p)) for p in (0.99, 0.7))
    assert uncertain.compute_interval(1)[0] < certain.compute_interval(1)[0] < 10
    assert uncertain.compute_interval(1)[1] > certain.compute_interval(1)[1] > 10
