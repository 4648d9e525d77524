"""The shipped model on real scans, and on the forms that users' scans take."""

import json

import numpy as np
import pytest
from monai.bundle import run
from scipy import ndimage

from crfi_monai.analysis.flags import FlagCode
from crfi_monai.bundles import load_model
from crfi_monai.errors import NoProstateError
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.segmentation.result import Segmentation
from tests.support import CONFIGS, compute_zone_dice, crop_volume, read_measurements, reorient_volume


@pytest.fixture(scope="module")
def baseline(shipped, real_scan):
    return shipped(real_scan)


def evaluate_mean_dice(crfi, *arguments):
    summary = json.loads(crfi("evaluate", *arguments, "--json").out)["summary"]
    return np.array([summary[region]["dice"]["mean"] for region in ("pz", "tz", "gland")])


def test_every_interface_gives_the_same_voxels_and_the_stated_dice(data, crfi, baseline, tmp_path):
    scans = data / "prostate3t/imagesTs"
    assert crfi("segment", scans, "-o", tmp_path / "cli").status == 0
    scan = scans / "Prostate3T-02-0002.nii.gz"
    options = {"dataset_dir": str(scan), "output_dir": str(tmp_path / "bundle"), "inferer#mixed_precision": False}
    run("inference", config_file=str(CONFIGS / "inference.json"), logging_file=False, **options)
    masks = [read_volume(tmp_path / interface / scan.name).array for interface in ("cli", "bundle")]
    # The backends sum in different orders, which can change a voxel whose probabilities tie to within 1e-5.
    assert np.count_nonzero(masks[0] != masks[1]) <= 5
    assert np.array_equal(read_volume(tmp_path / "cli/Prostate3T-02-0001.nii.gz").array, baseline.array)
    assert (evaluate_mean_dice(crfi, tmp_path / "cli", data / "prostate3t/labelsTs") >= [0.76, 0.88, 0.92]).all()


def test_tuning_preserves_the_masks(real_scan, baseline):
    untuned = load_model(**{"inferer#tune": False}).predict(real_scan)["pred"][0]
    assert min(compute_zone_dice(untuned, baseline)) >= 0.995


def test_another_hospital(data, crfi, tmp_path):
    assert crfi("segment", data / "prostate158", "-o", tmp_path).status == 0
    assert (
        evaluate_mean_dice(crfi, tmp_path, data / "prostate158", "--labels", "1=tz,2=pz") >= [0.70, 0.85, 0.87]
    ).all()


@pytest.mark.parametrize(
    ("order", "flips"), [([0, 1, 2], [-1, -1, 1]), ([1, 2, 0], [1, -1, -1]), ([1, 0, 2], [1, 1, -1])]
)
def test_any_axis_order_gives_the_same_anatomy_on_its_own_grid(shipped, real_scan, baseline, order, flips):
    stored = reorient_volume(real_scan, order, flips)
    result = shipped(stored)
    assert np.array_equal(result.array, reorient_volume(baseline.mask, order, flips).array)
    assert np.array_equal(result.affine, stored.affine)
    assert result.array.dtype == np.uint8


def set_random_voxels(scan, value):
    array = scan.array.astype(np.float32)
    array.flat[np.random.default_rng(0).choice(array.size, 200)] = value
    return scan.with_array(array)


def pad_volume(scan, widths, **mode):
    shift = np.eye(4)
    shift[:3, 3] = [-before for before, _ in widths]
    return Volume(np.pad(scan.array, widths, **mode), scan.affine @ shift)


def zoom_volume(volume, factors, order=1):
    shape = np.round(np.multiply(volume.array.shape, factors))
    to_old = np.diag([*volume.array.shape / shape, 1])
    to_old[:3, 3] = (np.diag(to_old)[:3] - 1) / 2
    return Volume(
        ndimage.zoom(volume.array, factors, order=order, mode="nearest", grid_mode=True), volume.affine @ to_old
    )


def create_wide_pelvis(scan):
    """400 mm, the gland 80 mm off centre: more hips and muscle, mirrored outwards, and noisy air."""
    margin, extra = round(45 / scan.spacing[0]), round(400 / scan.spacing[0]) - scan.array.shape[0]
    body = pad_volume(scan, [(margin // 3, margin), (margin, 0), (0, 0)], mode="reflect")
    wide = pad_volume(
        body,
        [(round(extra / 2 - 80 / scan.spacing[0]) - margin // 3, extra * 2 // 3), (60, extra - 60 - margin), (0, 0)],
    )
    return wide.with_array(wide.array + np.abs(np.random.default_rng(0).normal(0, 8, wide.array.shape)))


VARIANTS = {
    "tiny floats": (lambda scan: scan.with_array(scan.array * 1e-6), 0.999),
    "negative": (lambda scan: scan.with_array(scan.array * 50.0 - 1e4), 0.999),
    "off orthonormal": (lambda scan: Volume(scan.array, scan.affine + 1e-4 * np.eye(4, k=1)), 0.995),
    "zero padding": (lambda scan: pad_volume(scan, [(90, 7), (0, 130), (3, 2)]), 0.999),
    "NaN": (lambda scan: set_random_voxels(scan, np.nan), 0.98),
    "bright voxels": (lambda scan: set_random_voxels(scan, 1e7), 0.98),
    "odd sizes": (lambda scan: crop_volume(scan, np.s_[3:-8, 10:-1, :]), 0.96),
    "thin slices": (
        lambda scan: pad_volume(
            zoom_volume(scan, (1, 1, scan.spacing[2] / 1.5)), [(0, 0), (0, 0), (6, 6)], mode="edge"
        ),
        0.85,
    ),
    "wide pelvis": (create_wide_pelvis, 0.95),
}


@pytest.mark.parametrize(("change", "min_dice"), VARIANTS.values(), ids=VARIANTS)
def test_a_variant_of_a_scan_gives_nearly_the_same_mask(shipped, real_scan, baseline, change, min_dice):
    assert min(compute_zone_dice(align_labels(shipped(change(real_scan)).mask, real_scan), baseline)) >= min_dice


def test_a_100_mm_crop(shipped, real_scan, baseline):
    half = round(50 / real_scan.spacing[0])
    box = (
        *(
            slice((span.start + span.stop) // 2 - half, (span.start + span.stop) // 2 + half)
            for span in compute_bounding_box(baseline.array)[:2]
        ),
        slice(None),
    )
    assert min(compute_zone_dice(shipped(crop_volume(real_scan, box)), baseline.array[box])) > 0.95


def test_eight_slices_are_segmented_and_flagged_as_cut_off(shipped, real_scan, baseline):
    middle = int(np.median(np.nonzero(baseline.array)[2]))
    box = np.s_[:, :, middle - 4 : middle + 4]
    result = shipped(crop_volume(real_scan, box))
    assert min(compute_zone_dice(result, baseline.array[box])) > 0.9
    assert "cut off" in result.doubts[0]
    assert result.measurements.gland_ml is None
    assert baseline.doubts == ()


def test_a_300_ml_gland_is_not_clipped(shipped, data):
    """A training case, since it is the only one this large. Enlarged, it outgrows the usual window."""
    scan, labels = (
        read_volume(data / f"prostate3t/{kind}Tr/Prostate3T-01-0017.nii.gz") for kind in ("images", "labels")
    )
    for scale in (1, 1.2):
        assert (
            compute_zone_dice(shipped(Volume(scan.array, scan.affine @ np.diag([scale, scale, 1, 1]))), labels)[2]
            > 0.92
        )


NO_PROSTATE = {
    "constant": lambda scan: scan.with_array(np.full_like(scan.array, 7)),
    "all NaN": lambda scan: scan.with_array(np.full(scan.array.shape, np.nan)),
    "noise": lambda scan: scan.with_array(np.random.default_rng(0).normal(size=scan.array.shape)),
    "hip and thigh": lambda scan: crop_volume(scan, np.s_[: scan.array.shape[0] // 3, :, :]),
}


@pytest.mark.parametrize("change", NO_PROSTATE.values(), ids=NO_PROSTATE)
def test_no_prostate_raises_an_error(shipped, real_scan, change):
    with pytest.raises(NoProstateError, match="no prostate was found"):
        shipped(change(real_scan))


def test_a_localizer_gives_no_mask_even_when_picked(data, crfi, tmp_path):
    assert crfi("segment", data / "dicom/ProstateX-0001", "--series", 1, "-o", tmp_path).status == 1
    assert {path.name for path in tmp_path.iterdir()} == {".crfi", "inputs.csv", "measurements.csv"}
    assert read_measurements(tmp_path) == {}


def test_an_implausible_volume_is_flagged(baseline):
    shrunk = Volume(baseline.array, baseline.affine @ np.diag([0.4, 0.4, 0.4, 1]))
    flags = Segmentation(shrunk.with_array(baseline.scan.array), shrunk, confidence=0.99).flags
    assert FlagCode.IMPLAUSIBLE_VOLUME in [flag.code for flag in flags]
    assert Segmentation(baseline.scan, baseline.mask, confidence=0.8).doubts == ("low confidence",)


SLICE_DEFECTS = {
    "zero": lambda pixels: 0,
    "NaN": lambda pixels: np.nan,
    "dark": lambda pixels: pixels / 10,
    "bright": lambda pixels: pixels * 3,
    "striped": lambda pixels: pixels * (np.arange(pixels.shape[1]) // 4 % 2),
}


@pytest.mark.parametrize("damage", SLICE_DEFECTS.values(), ids=SLICE_DEFECTS)
def test_one_damaged_slice_gives_the_whole_gland_and_a_flag(shipped, real_scan, baseline, damage):
    array, index = real_scan.array.astype(np.float32), int(np.median(np.nonzero(baseline.array)[2]))
    array[..., index] = damage(array[..., index])
    result = shipped(real_scan.with_array(array))
    assert result.measurements.gland_ml == pytest.approx(baseline.measurements.gland_ml, rel=0.05)
    assert FlagCode.OUTLIER_SLICE in [flag.code for flag in result.flags]


def test_a_confident_component_that_is_dropped_is_flagged(shipped, real_scan):
    repeated = real_scan.with_array(np.concatenate([real_scan.array, real_scan.array], 2))
    assert FlagCode.DROPPED_COMPONENT in [flag.code for flag in shipped(repeated).flags]
