import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai import InputError
from crfi_monai.io import Volume
from crfi_monai.segmentation.postprocessing import compute_native_mask
from crfi_monai.segmentation.working_grid import WorkingGrid
from crfi_monai.transforms import RandDecoyd
from tests.support import compute_zone_dice, reorient_volume
from tests.support.dicom import permute_affine_axes

orders, flips = st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3)


@given(order=orders, flips=flips)
def test_resampling_is_invertible_and_independent_of_the_axis_order(phantom, order, flips):
    scan, labels = (reorient_volume(volume, order, flips) for volume in (phantom.scan, phantom.labels))
    grid = WorkingGrid(scan, 0.85)
    assert np.array_equal(grid.resample_scan(), WorkingGrid(phantom.scan, 0.85).resample_scan())
    fractions = np.stack([grid.resample(labels.array == value) for value in range(3)])
    assert min(compute_zone_dice(compute_native_mask(fractions, grid), labels)) > 0.97


@given(
    order=orders,
    flips=flips,
    shape=st.tuples(*[st.integers(30, 45)] * 3),
    pixel=st.floats(0.3, 1.2),
    thickness=st.floats(0.8, 5),
)
def test_a_point_keeps_its_position(order, flips, shape, pixel, thickness):
    offsets = np.indices(shape) - np.reshape([14, 16, 15], (3, 1, 1, 1))
    blob = np.exp(-(offsets**2).sum(0) / 18)
    scan = reorient_volume(Volume(blob, np.diag([pixel, pixel, thickness, 1]) + np.eye(4, k=3)), order, flips)
    grid = WorkingGrid(scan, 0.85)
    resampled = grid.resample(scan.array)
    centre = (np.indices(resampled.shape) * resampled).sum((1, 2, 3)) / resampled.sum()
    np.testing.assert_allclose(
        centre, grid.to_working_index(np.unravel_index(scan.array.argmax(), scan.array.shape)), atol=0.03
    )


@pytest.mark.parametrize("plane", ["sagittal", "coronal"])
def test_other_planes_are_refused_by_name(phantom, plane):
    with pytest.raises(InputError, match=f"has {plane} slices, 3.6 mm thick"):
        WorkingGrid(permute_affine_axes(phantom.scan, plane), 0.85)


@pytest.mark.parametrize(("scale", "cause"), [(1, "lost its voxel size"), (100, "far more than a pelvis")])
def test_implausible_geometry_is_refused(phantom, scale, cause):
    with pytest.raises(InputError, match=cause):
        WorkingGrid(Volume(phantom.scan.array, np.diag([scale, scale, scale, 1.0])), 0.85)


def test_decoys_leave_the_gland_unchanged():
    sample = {"image": torch.rand(1, 64, 64, 4), "label": torch.zeros(2, 64, 64, 2)}
    sample["label"][0, 20:40, 20:40] = 1
    decoy = RandDecoyd(prob=1).set_random_state(0)
    changed = torch.stack([decoy(sample)["image"] != sample["image"] for _ in range(20)])
    assert changed.any()
    assert not changed[:, :, 20:40, 20:40].any()
