import numpy as np
import pytest
from scipy import ndimage

from crfi_monai.bundles import get_shipped_bundle
from crfi_monai.labels import PZ, TZ, LabelScheme
from crfi_monai.networks.click_net import REACH_MM
from crfi_monai.review.clicks import MaskClickCorrector
from tests.support import reorient_volume


@pytest.fixture(scope="module")
def corrector():
    return MaskClickCorrector(get_shipped_bundle() / "models" / "clicks.safetensors")


def find_central_voxel(region):
    indices = np.argwhere(region)
    return tuple(indices[np.linalg.norm(indices - indices.mean(0), axis=1).argmin()].tolist())


def erase_last_slice(labels):
    """Return `labels` without the last slice of the gland, and a voxel in the centre of what was erased."""
    array = labels.copy()
    array[..., np.flatnonzero(np.count_nonzero(labels, axis=(0, 1)) > 200)[-1] :] = 0
    return array, find_central_voxel(array != labels)


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (("pz", "tz"), [0, 1, 2]),
        (("tz", "pz"), [0, 2, 1]),
        (("gland",), [0, 1, 1]),
        (("outer", "inner"), [0, 1, 2]),
        (("pz", "urethra", "tz"), [0, 1, 3]),
    ],
)
def test_click_restores_a_missing_slice_in_any_label_scheme(corrector, small_phantom, classes, values):
    reference = np.array(values, np.uint8)[small_phantom.labels.lps.array]
    damaged, voxel = erase_last_slice(reference)
    mask = small_phantom.labels.lps.with_array(damaged)
    corrected = corrector.correct_mask(small_phantom.scan, mask, LabelScheme(classes), voxel, int(reference[voxel]))
    assert np.count_nonzero(corrected.array != reference) < 0.8 * np.count_nonzero(damaged != reference)
    assert set(np.unique(corrected.array)) <= set(values)
    assert ndimage.label(corrected.array != damaged, np.ones((3, 3, 3)))[1] == 1
    offsets_mm = (np.argwhere(corrected.array != damaged) - voxel) * mask.spacing
    assert np.linalg.norm(offsets_mm / REACH_MM, axis=1).max() < 1


def test_click_does_not_depend_on_axis_order(corrector, small_phantom):
    voxel = find_central_voxel(small_phantom.labels.lps.array == TZ)
    volumes = (small_phantom.scan, small_phantom.labels)
    reoriented = [reorient_volume(volume, (1, 2, 0), (1, -1, -1)) for volume in volumes]
    first, second = (corrector.correct_mask(*pair, LabelScheme(), voxel, PZ).array for pair in (volumes, reoriented))
    assert first[voxel] == PZ
    assert np.array_equal(first, second)


@pytest.mark.parametrize("voxel", [(0, 0, 0), (50, 50, 9)])
def test_click_on_an_empty_mask_labels_its_voxel(corrector, small_phantom, voxel):
    empty = small_phantom.labels.with_array(np.zeros_like(small_phantom.labels.array))
    assert corrector.correct_mask(small_phantom.scan, empty, LabelScheme(), voxel, TZ).array[voxel] == TZ
