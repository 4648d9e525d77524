import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from crfi_monai.io import Volume
from crfi_monai.segmentation.postprocessing import compute_labels, compute_native_mask, keep_gland
from crfi_monai.segmentation.result import ProbabilityMaps
from crfi_monai.segmentation.working_grid import WorkingGrid


def add_background(foreground):
    return np.concatenate([1 - foreground.sum(0, keepdims=True), foreground]).astype(np.float32)


def create_random_probabilities(seed, shape):
    scores = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, *shape)), (0, 3, 3, 1))
    exponentials = np.exp(40 * scores + np.reshape([2, 0, 0], (3, 1, 1, 1)))
    return (exponentials / exponentials.sum(0)).astype(np.float32)


def test_a_small_confident_gland_is_preferred_to_a_large_component_of_one_zone():
    zones = np.zeros((2, 90, 40, 10), np.float32)
    zones[0, 5:15, 15:20, 3:7], zones[1, 5:15, 5:15, 3:7], zones[1, 40:85, 2:38, 1:9] = 0.95, 0.95, 0.9
    kept = keep_gland(add_background(zones))
    assert np.array_equal(kept[1:, :30], zones[:, :30])
    assert not kept[1:, 30:].any()


@given(seed=st.integers(0, 1000))
def test_one_component_remains_and_its_rim_falls_to_zero_gradually(seed):
    kept = keep_gland(create_random_probabilities(seed, (50, 50, 12)))
    gland = kept[1:].sum(0)
    assert ndimage.label(gland > 0.5)[1] == 1
    np.testing.assert_allclose(kept.sum(0), 1, atol=1e-6)
    assert gland[ndimage.binary_dilation(gland == 0)].max(initial=0) < 0.17


@pytest.mark.parametrize("gap", [1, 2, 3])
def test_a_gap_through_the_middle_of_the_gland_is_interpolated(gap):
    zones = np.zeros((2, 40, 40, 20), np.float32)
    zones[0, 10:30, 25:30, 4:16], zones[1, 10:30, 10:25, 4:16] = 0.9, 0.9
    damaged = zones.copy()
    damaged[..., 9 : 9 + gap] = 0
    np.testing.assert_allclose(keep_gland(add_background(damaged))[1:], zones, atol=1e-6)


def test_a_component_beyond_a_narrow_base_is_not_joined():
    zones = np.zeros((2, 40, 40, 20), np.float32)
    zones[0, 10:30, 25:30, 2:10], zones[1, 10:30, 10:25, 2:10], zones[1, 17:23, 17:23, 10:14] = 0.9, 0.9, 0.9
    zones[1, 12:28, 12:28, 15:18] = 0.9
    assert not compute_labels(keep_gland(add_background(zones))[1:])[..., 14:].any()


@given(seed=st.integers(0, 1000), pixel_mm=st.floats(0.4, 1.7), thickness_mm=st.floats(1, 4))
def test_the_documented_rule_reproduces_the_mask_from_the_maps(seed, pixel_mm, thickness_mm):
    scan = Volume(
        np.random.default_rng(0).random((60, 50, 16)), np.diag([pixel_mm, pixel_mm, thickness_mm, 1]) + np.eye(4, k=3)
    )
    grid = WorkingGrid(scan, 0.85)
    probabilities = keep_gland(create_random_probabilities(seed, grid.shape))
    pz, tz = (ProbabilityMaps(grid, probabilities).sum_classes([value]).array for value in (1, 2))
    assert np.array_equal(compute_native_mask(probabilities, grid), np.where(pz + tz > 0.5, np.where(pz > tz, 1, 2), 0))
