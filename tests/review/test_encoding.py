import numpy as np
import pytest
from hypothesis import given, strategies
from hypothesis.extra.numpy import array_shapes, arrays

from crfi_monai.io import Volume
from crfi_monai.review.encoding import decode_mask, encode_mask, encode_scan
from tests.support import reorient_volume

LPS_AFFINE = np.diag([-0.5, -0.6, 3.0, 1.0])


@given(
    arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, min_side=2), elements=strategies.integers(0, 3)),
    strategies.permutations(range(3)),
    strategies.tuples(*[strategies.sampled_from([-1, 1])] * 3),
)
def test_mask_runs_round_trip_and_do_not_depend_on_axis_order(array, order, flips):
    mask = Volume(array, LPS_AFFINE)
    reoriented = reorient_volume(mask, order, flips)
    runs = encode_mask(reoriented)
    assert np.repeat(runs[::2], runs[1::2]).tolist() == array.ravel("F").tolist()
    assert np.array_equal(decode_mask(runs, reoriented, 3).array, reoriented.array)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_scan_keeps_its_precision_despite_outliers(scale):
    array = np.random.default_rng(0).uniform(-1, 1, (40, 30, 10)).astype(np.float32) * scale
    array[0, 0, :3] = np.nan, np.inf, 1e9 * scale
    encoded = encode_scan(Volume(array, LPS_AFFINE))
    decoded = np.frombuffer(encoded.voxels, "<u2").reshape(array.shape, order="F") * encoded.slope + encoded.intercept
    assert np.isfinite(decoded).all()
    assert np.abs(decoded - array)[1:].max() < 0.01 * scale


def test_constant_scan_is_encoded():
    encoded = encode_scan(Volume(np.full((4, 4, 2), 7, np.int16), LPS_AFFINE))
    assert (encoded.voxels, encoded.intercept) == (bytes(64), 7)
