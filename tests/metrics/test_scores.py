import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from crfi_monai.io import Volume
from crfi_monai.metrics import compute_dice, compute_slice_dice, score_region
from tests.support import reorient_volume

AFFINE = np.diag([-0.5, -2.0, 3.0, 1.0])


def create_label_map(*boxes):
    array = np.zeros((20, 20, 8), np.uint8)
    for value, box in boxes:
        array[box] = value
    return Volume(array, AFFINE)


def test_two_lines_of_voxels_match_a_manual_computation():
    # Ten voxels against their first six. Every voxel is on the boundary; four lie 1, 2, 3 and 4 pixels away.
    scores = score_region(create_label_map((1, np.s_[2:12, 5, 3])), create_label_map((1, np.s_[2:8, 5, 3])), "pz")
    expected = {
        "dice": 12 / 16,
        "slice_dice": 12 / 16,
        "hausdorff_mm": 2.0,
        "hd95_mm": 1.5 + 0.55 * 0.5,
        "surface_distance_mm": (0.5 + 1 + 1.5 + 2) / 16,
        "volume_ml": 0.030,
        "reference_volume_ml": 0.018,
        "volume_error_percent": 100 * 4 / 6,
        "absolute_volume_error_ml": 0.012,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_distances_use_each_axis_own_spacing_however_stored():
    first, second = (
        reorient_volume(create_label_map((2, index)), [2, 0, 1], [1, -1, 1])
        for index in (np.s_[1, 1, 1], np.s_[9, 3, 2])
    )
    assert score_region(first, second, "gland")["hausdorff_mm"] == pytest.approx(math.sqrt(4**2 + 4**2 + 3**2))


def test_dice_per_slice_counts_the_slices_that_show_the_prostate():
    reference = create_label_map((1, np.s_[:4, :2, 1:3]), (2, np.s_[:4, :2, 3])).array
    predicted = create_label_map((1, np.s_[:4, :2, 0:2]), (1, np.s_[:2, :2, 2])).array
    assert compute_slice_dice(predicted, reference, "pz") == pytest.approx([1, 2 / 3])
    assert compute_slice_dice(predicted, reference, "gland") == pytest.approx([1, 2 / 3, 0])


def test_a_missed_zone_scores_zero_and_has_no_distance():
    scores = score_region(create_label_map(), create_label_map((1, np.s_[2:8, 5, 3])), "pz")
    assert (scores["dice"], scores["volume_error_percent"]) == (0, -100)
    assert math.isnan(scores["hd95_mm"])


@given(arrays(bool, (4, 4, 2)).filter(np.any), arrays(bool, (4, 4, 2)))
def test_dice_is_symmetric_and_one_only_for_equals(first, second):
    assert 0 <= compute_dice(first, second) == compute_dice(second, first) <= 1
    assert (compute_dice(first, second) == 1) == np.array_equal(first, second)


def test_surface_dice_is_the_area_within_the_tolerance():
    # A cube of 30 mm against a box that is 10 mm longer. Within 0.1 mm, only the 5 shared faces agree.
    cube, box = (
        Volume(np.pad(np.ones((30, 30, length), np.uint8), [(1, 1), (1, 1), (1, 41 - length)]), np.eye(4))
        for length in (30, 40)
    )
    expected = 2 * 5 * 900 / (6 * 900 + 2 * 900 + 4 * 1200)
    assert score_region(box, cube, "pz", tolerance_mm=0.1)["surface_dice"] == pytest.approx(expected, abs=0.02)
    assert score_region(box, cube, "pz", tolerance_mm=10)["surface_dice"] == pytest.approx(1)


@pytest.mark.parametrize(("order", "flips"), [([0, 1, 2], [1, 1, 1]), ([2, 0, 1], [1, -1, -1])])
def test_an_error_beyond_the_apex_counts_only_there(order, flips):
    prediction, reference = (
        reorient_volume(create_label_map((1, np.s_[4:12, 4:12, start:7])), order, flips) for start in (0, 1)
    )
    scores = score_region(prediction, reference, "gland")
    assert [scores[f"{level}_dice"] for level in ("apex", "mid", "base")] == [0.8, 1, 1]
    assert [scores[f"{level}_hd95_mm"] for level in ("apex", "mid", "base")] == [3, 0, 0]
    assert scores["apex_volume_error_ml"] == pytest.approx(scores["volume_error_ml"]) == pytest.approx(64 * 0.003)
