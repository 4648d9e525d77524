import numpy as np
import pytest

from crfi_monai.analysis.crops import crop_to_gland
from crfi_monai.errors import InputError
from crfi_monai.io import Volume

AFFINE = np.array([[0, -0.5, 0, 7], [2, 0, 0, -3], [0, 0, 3, 11], [0, 0, 0, 1]])


def create_case(box):
    scan = Volume(np.arange(20 * 40 * 8).reshape(20, 40, 8), AFFINE)
    mask = scan.with_array(np.zeros(scan.array.shape, np.uint8))
    mask.array[box] = 1
    return scan, mask


def test_crop_keeps_values_and_positions():
    scan, mask = create_case(np.s_[8:12, 15:25, 1:4])
    scan_crop, mask_crop = crop_to_gland(scan, mask, 5)
    assert np.array_equal(scan_crop.array, scan.array[5:15, 5:35, 0:6])
    assert mask_crop.array.sum() == mask.array.sum()
    assert scan_crop.affine[:, 3] == pytest.approx(AFFINE @ [5, 5, 0, 1])
    assert np.array_equal(mask_crop.affine, scan_crop.affine)


@pytest.mark.parametrize("index", [0, 3, 7])
def test_crop_of_a_single_slice_is_still_a_volume(index):
    _, mask_crop = crop_to_gland(*create_case(np.s_[8:12, 15:25, index]), 0)
    assert (mask_crop.array.shape, mask_crop.array.sum()) == ((4, 10, 2), 40)


@pytest.mark.parametrize("margin_mm", [-1, np.nan, np.inf])
def test_invalid_margin_is_refused(margin_mm):
    with pytest.raises(InputError, match="crop margin"):
        crop_to_gland(*create_case(np.s_[8:12]), margin_mm)


def test_empty_mask_is_refused():
    with pytest.raises(InputError, match="empty"):
        crop_to_gland(*create_case(np.s_[:0]), 5)
