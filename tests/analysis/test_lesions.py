from itertools import permutations, product

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from crfi_monai.analysis.lesions import measure_lesions
from crfi_monai.analysis.sectors import compute_sector_map, list_sectors
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme
from tests.support import crop_volume, reorient_volume

SCHEME = LabelScheme()
# RAS, so that a higher index is further right, further anterior and further superior.
AFFINE = np.diag([1.0, 1.0, 3.0, 1.0])


def create_volume(*regions):
    array = np.zeros((60, 50, 16), np.uint8)
    for value, box in regions:
        array[box] = value
    return Volume(array, AFFINE, "lesions.nii")


@pytest.fixture(scope="module")
def mask():
    """A box of TZ, with PZ behind it and on both sides."""
    return create_volume((1, np.s_[10:51, 10:41, 2:14]), (2, np.s_[16:45, 18:41, 2:14]))


@pytest.fixture(scope="module")
def lesions():
    return create_volume(
        (1, np.s_[43:49, 11:16, 2:4]),
        (1, np.s_[20:26, 30:38, 10:13]),
        (2, np.s_[27:34, 11:16, 7:9]),
        (5, np.s_[0:3, 0:3, 7:9]),
    )


def test_lesions_match_manual_computation(lesions, mask):
    adc = mask.with_array(1000.0 + np.indices(mask.array.shape)[0])
    found = measure_lesions(lesions, mask, SCHEME, adc)
    assert [(row.lesion_id, row.label_value, row.laterality, row.level, row.zone, row.sectors) for row in found] == [
        (1, 1, "left", "base", "tz", ("left-base-TZa",)),
        (2, 1, "right", "apex", "pz", ("right-apex-PZpl",)),
        (3, 2, "bilateral", "mid", "pz", ("right-mid-PZpm", "left-mid-PZpm")),
        (4, 5, None, None, "extraprostatic", ()),
    ]
    assert [row.volume_ml for row in found] == pytest.approx([0.432, 0.18, 0.21, 0.054])
    assert [row.adc.mean for row in found] == pytest.approx([1022.5, 1045.5, 1030, 1001])
    assert found[0].max_diameter_mm == pytest.approx(np.linalg.norm([5, 7, 6]))


def test_lesions_and_sectors_do_not_depend_on_axis_order(lesions, mask):
    expected_rows, expected_map = measure_lesions(lesions, mask, SCHEME), compute_sector_map(mask, SCHEME)
    for order, flips in product(permutations(range(3)), product((1, -1), repeat=3)):
        stored = reorient_volume(mask, order, flips)
        assert measure_lesions(reorient_volume(lesions, order[::-1], flips), stored, SCHEME) == expected_rows
        assert np.array_equal(
            compute_sector_map(stored, SCHEME).array, reorient_volume(expected_map, order, flips).array
        )


def test_lesion_is_measured_on_its_own_grid(mask):
    random = np.random.default_rng(0)
    array = np.pad(random.random((9, 8, 7)) > 0.3, 1).astype(np.uint8)
    affine = np.diag([0.5, 0.6, 0.7, 1])
    affine[:3, 3] = 20, 30, 20
    (lesion,) = measure_lesions(Volume(array, affine), mask, SCHEME)
    assert lesion.volume_ml == pytest.approx(array.sum() * 0.21 / 1000)
    assert lesion.max_diameter_mm == pytest.approx(pdist(np.argwhere(array) * [0.5, 0.6, 0.7]).max())
    assert lesion.sectors == ("left-mid-TZa",)


def test_stray_voxel_belongs_to_the_lesion_beside_it(mask):
    (lesion,) = measure_lesions(create_volume((1, np.s_[20:25, 30:35, 7]), (1, np.s_[27, 30, 7])), mask, SCHEME)
    assert lesion.volume_ml == pytest.approx(26 * 0.003)
    assert lesion.max_diameter_mm == pytest.approx(np.hypot(4, 4))


def test_cut_off_gland_gives_no_level(lesions, mask):
    lesion = measure_lesions(lesions, crop_volume(mask, np.s_[:, :, 3:]), SCHEME)[0]
    assert (lesion.laterality, lesion.level, lesion.zone, lesion.sectors) == ("left", None, "tz", ())


def test_empty_masks_are_handled(lesions, mask):
    assert measure_lesions(create_volume(), mask, SCHEME) == []
    assert {row.zone for row in measure_lesions(lesions, create_volume(), SCHEME)} == {"extraprostatic"}
    assert not compute_sector_map(create_volume(), SCHEME).array.any()


def test_invalid_lesion_masks_are_refused(lesions, mask):
    with pytest.raises(InputError, match="not a label map"):
        measure_lesions(lesions.with_array(lesions.array * 0.3), mask, SCHEME)
    with pytest.raises(InputError, match="over 200 components"):
        measure_lesions(create_volume((1, np.s_[::3, ::3, ::3])), mask, SCHEME)
    shifted = AFFINE.copy()
    shifted[0, 3] = 500
    with pytest.raises(InputError, match="lies outside"):
        measure_lesions(Volume(lesions.array, shifted), mask, SCHEME)


@pytest.mark.parametrize(("classes", "count"), [(("pz", "tz"), 30), (("pz", "tz", "urethra"), 30), (("gland",), 12)])
def test_sectors_partition_the_gland(mask, classes, count):
    array, scheme = mask.array.clip(0, len(classes)), LabelScheme(classes)
    array[29:32, 28:31, 2:14] = len(classes)
    sector_map = compute_sector_map(mask.with_array(array), scheme).array
    assert np.array_equal(sector_map > 0, array > 0)
    assert np.unique(sector_map)[1:].tolist() == [sector.value for sector in list_sectors(scheme)]
    assert len(list_sectors(scheme)) == count
    assert list_sectors(scheme)[sector_map[29, 29, 7] - 1].name in ("left-mid-TZa", "left-mid-a")
