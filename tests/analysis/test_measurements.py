import numpy as np
import pytest

from crfi_monai.analysis.confidence import compute_expected_dice
from crfi_monai.analysis.measurements import Measurements, find_cut_off_sides, measure_gland
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme
from tests.support import crop_volume, reorient_volume


@pytest.fixture
def mask():
    array = np.zeros((20, 20, 10), np.uint8)
    array[4:14, 5:10, 2:6] = 2
    # A lateral lobe is longer and deeper than the midline, where PI-RADS measures both.
    array[4:14, 10:12, 2:5] = array[14, 3:15, 1:7] = 1
    return Volume(array, np.diag([-0.5, -2.0, 3.0, 1.0]))


def test_measurements_match_manual_computation(mask):
    expected = {
        "gland_ml": 0.996,
        "pz_ml": 0.396,
        "tz_ml": 0.6,
        "tz_fraction": 0.6 / 0.996,
        "width_mm": 5.5,
        "front_to_back_mm": 14.0,
        "length_mm": 12.0,
        "ellipsoid_ml": 0.52 * 5.5 * 14 * 12 / 1000,
    }
    for stored in (mask, reorient_volume(mask, [1, 2, 0], [-1, 1, -1])):
        assert measure_gland(stored).to_dict() == pytest.approx(expected)


def test_every_class_of_a_scheme_gets_a_volume(mask):
    measurements = measure_gland(mask, scheme=LabelScheme(("lesion", "rest", "urethra")))
    assert measurements.volumes_ml == pytest.approx({"lesion": 0.396, "rest": 0.6, "urethra": 0, "gland": 0.996})
    assert (measurements.pz_ml, measurements.tz_fraction) == (None, None)
    assert Measurements.from_dict(measurements.to_dict()) == measurements


@pytest.mark.parametrize(
    ("box", "side"), [(np.s_[:, :, 9:], "apex"), (np.s_[:, :, :11], "base"), (np.s_[:90, :, :], "left")]
)
def test_cut_off_gland_has_no_measurements(phantom, box, side):
    assert find_cut_off_sides(phantom.labels) == []
    assert find_cut_off_sides(crop_volume(phantom.labels, box)) == [side]
    assert set(measure_gland(crop_volume(phantom.labels, box)).to_dict().values()) == {None}


def test_expected_dice_matches_manual_computation():
    assert compute_expected_dice(np.array([[1.0, 0, 0], [0, 1, 0]])) == 1
    assert compute_expected_dice(np.array([[0.8, 0], [0, 0.8]])) == pytest.approx(1.6 / 1.8)
    assert compute_expected_dice(np.zeros((2, 5))) == 0
