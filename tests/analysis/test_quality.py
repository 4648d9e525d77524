import numpy as np
import pytest

from benchmarks.damaged_copies import create_bad_slice_copies, create_damaged_copies
from crfi_monai.analysis.components import measure_dropped_volume
from crfi_monai.analysis.flags import FlagCode, QualityFlag
from crfi_monai.analysis.quality import assess_quality, measure_gland_volume
from crfi_monai.analysis.slices import detect_outlier_slices, repair_slices
from crfi_monai.io import Volume, read_volume
from crfi_monai.labels import LabelScheme
from tests.support import reorient_volume

SCHEME = LabelScheme()
EXPECTED_CODES = {
    "Slices even, then odd": FlagCode.SLICE_ORDER,
    "Slices in text order": FlagCode.SLICE_ORDER,
    "Every slice twice": FlagCode.DUPLICATE_SLICES,
    "Every second slice only": FlagCode.IMPLAUSIBLE_PROPORTIONS,
    "Every third slice only": FlagCode.IMPLAUSIBLE_PROPORTIONS,
    "Every third slice, at its true spacing": FlagCode.IMPLAUSIBLE_SPACING,
    "Slice spacing reset to 1 mm": FlagCode.IMPLAUSIBLE_SPACING,
    "Pixel size reset to 1 mm": FlagCode.IMPLAUSIBLE_SPACING,
    "Both reset to 1 mm": FlagCode.IMPLAUSIBLE_SPACING,
    "Flipped head to foot": FlagCode.ORIENTATION,
    "Flipped front to back": FlagCode.ORIENTATION,
    "Flipped both head to foot and front to back": FlagCode.ORIENTATION,
    "Masked beyond 5 mm of the gland": FlagCode.MASKED_BACKGROUND,
    "Sheared by 15°": FlagCode.SHEARED_GRID,
}


@pytest.fixture(scope="module")
def real_case(data):
    return [
        read_volume(data / "prostate3t" / kind / "Prostate3T-01-0005.nii.gz").lps for kind in ("imagesTr", "labelsTr")
    ]


def test_undamaged_scan_has_no_flag_at_any_intensity_scale(phantom):
    array = phantom.scan.array.astype(np.float32)
    sparse_damage, random = array.copy(), np.random.default_rng(0)
    sparse_damage.flat[random.choice(array.size, 400)] = [np.nan, 1e9] * 200
    for variant in (array, array * 1e-6, (array - array.mean()) / array.std(), sparse_damage):
        assert assess_quality(phantom.scan.with_array(variant), phantom.labels, SCHEME) == ()


def test_padding_is_neither_an_outlier_nor_a_masked_background(phantom):
    scan, mask = (Volume(np.pad(volume.array, 6), volume.affine) for volume in (phantom.scan, phantom.labels))
    assert assess_quality(scan, mask, SCHEME) == ()


def test_bad_slice_is_named_and_repaired(phantom):
    for name, damaged in create_bad_slice_copies(phantom.scan, phantom.labels.array > 0):
        (index,) = np.flatnonzero((damaged.array != phantom.scan.array).any((0, 1))).tolist()
        assert detect_outlier_slices(damaged) == (index,), name
        assert [flag.message for flag in assess_quality(damaged, phantom.labels, SCHEME)] == [
            f"outlier slice (index {index})"
        ]
        expected = phantom.scan.array.astype(np.float32)
        expected[:, :, index] = (expected[:, :, index - 1] + expected[:, :, index + 1]) / 2
        np.testing.assert_allclose(repair_slices(damaged, (index,)).array, expected)


@pytest.mark.parametrize("indices", [(7, 8), (6, 7, 8), (6, 8)])
@pytest.mark.parametrize("gain", [0, 0.3, 3])
def test_several_bad_slices_are_named_by_their_index_in_the_file(phantom, indices, gain):
    scan, mask = (reorient_volume(volume, [1, 2, 0], [1, -1, -1]) for volume in (phantom.scan, phantom.labels))
    array = scan.array.astype(np.float32)
    array[list(indices)] *= gain
    assert assess_quality(scan.with_array(array), mask, SCHEME) == (
        QualityFlag(FlagCode.OUTLIER_SLICE, {"indices": indices}),
    )


def test_each_damage_of_a_real_scan_gets_its_flag(real_case):
    scan, mask = real_case
    assert assess_quality(scan, mask, SCHEME) == ()
    scans, masks = (dict(create_damaged_copies(volume, mask.array > 0)) for volume in real_case)
    for name, code in EXPECTED_CODES.items():
        assert code in {flag.code for flag in assess_quality(scans[name], masks[name], SCHEME)}, name
    assert assess_quality(scans["Flipped left to right"], masks["Flipped left to right"], SCHEME) == ()


@pytest.mark.parametrize(("axis", "direction"), [(2, "head to foot"), (1, "front to back")])
def test_flip_is_named_without_zones(real_case, axis, direction):
    scan, mask = (volume.with_array(np.flip(volume.array, axis)) for volume in real_case)
    flags = assess_quality(scan, mask.with_array(mask.array.clip(0, 1)), LabelScheme(("gland",)))
    assert flags == (QualityFlag(FlagCode.ORIENTATION, {"direction": direction}),)


def test_shipped_model_keeps_the_volume_despite_a_bad_slice(shipped, real_scan):
    expected = shipped(real_scan.lps)
    _, damaged = next(create_bad_slice_copies(real_scan.lps, expected.array > 0))
    result = shipped(damaged)
    assert measure_gland_volume(result.mask) == pytest.approx(measure_gland_volume(expected.mask), rel=0.05)
    assert FlagCode.OUTLIER_SLICE in {flag.code for flag in result.flags}


def test_only_confident_dropped_voxels_are_counted_and_flagged(phantom):
    probability = np.zeros((30, 10, 10))
    probability[:10], probability[12:17], probability[20:] = 0.99, 0.95, 0.6
    dropped_ml = measure_dropped_volume(probability, probability == 0.99, (2, 2, 3))
    assert dropped_ml == pytest.approx(6)
    (flag,) = assess_quality(phantom.scan, phantom.labels, SCHEME, dropped_ml=dropped_ml)
    assert flag.message == "a confident component was dropped (6.0 mL)"
    assert assess_quality(phantom.scan, phantom.labels, SCHEME, dropped_ml=0.2) == ()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, np.nan, 7.0])
def test_constant_scan_and_empty_mask_are_handled(phantom, value):
    scan = phantom.scan.with_array(np.full(phantom.scan.array.shape, value, np.float32))
    assert detect_outlier_slices(scan) == ()
    (flag,) = assess_quality(scan, scan.with_array(np.zeros_like(phantom.labels.array)), SCHEME)
    assert flag.message == "implausible volume (0 mL)"
