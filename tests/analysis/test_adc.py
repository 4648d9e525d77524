import numpy as np
import pytest
from nibabel.eulerangles import euler2mat
from nibabel.processing import resample_from_to
from nibabel.spatialimages import SpatialImage

from crfi_monai.analysis.adc import measure_adc, prepare_adc_map, resample_mask
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme
from tests.support import crop_volume


@pytest.fixture(scope="module")
def adc(phantom):
    """A map on a coarser, rotated grid. No slice lies halfway between two T2 slices, where rounding is arbitrary."""
    transform = np.eye(4)
    transform[:3, :3] = euler2mat(0.03, 0, 0) * [2.7, 2.3, 1.13]
    image = SpatialImage(phantom.scan.array.astype(np.float32), phantom.scan.affine)
    resampled = resample_from_to(image, ((59, 62, 18), phantom.scan.affine @ transform), order=1)
    return Volume(np.asarray(resampled.dataobj) * 3 + 100, resampled.affine, "adc.nii")


@pytest.mark.parametrize("unit", [1, 1e-3, 1e-6, 1e-12])
def test_statistics_match_nibabel_in_every_unit(phantom, adc, unit):
    stored = adc.with_array(adc.array * unit)
    adc_mask = resample_mask(phantom.labels, stored)
    statistics = measure_adc(adc_mask, prepare_adc_map(stored, adc_mask), LabelScheme())
    reference = SpatialImage(phantom.labels.array, phantom.labels.affine)
    labels = np.asarray(resample_from_to(reference, (adc.array.shape, adc.affine), order=0).dataobj)
    for name, selected in {"pz": labels == 1, "tz": labels == 2, "gland": labels > 0}.items():
        values = adc.array[selected]
        expected = {"mean": values.mean(), "median": np.median(values), "p10": np.percentile(values, 10)}
        assert vars(statistics[name]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        lambda array: (array / array.max() * 255).astype(np.uint8),
        lambda array: array / array.max(),
        lambda array: (array - array.mean()) / array.std(),
        lambda array: -array,
    ],
    ids=["8-bit", "0-1", "z-scores", "negative"],
)
def test_map_without_a_unit_is_refused(phantom, adc, transform):
    with pytest.raises(InputError, match=r"adc\.nii: its unit is ambiguous"):
        prepare_adc_map(adc.with_array(transform(adc.array)), resample_mask(phantom.labels, adc))


def test_map_with_a_noise_floor_in_most_of_the_gland_keeps_its_unit(phantom):
    adc = phantom.scan.with_array(np.where(phantom.labels.array == 1, 900, 250))
    adc.array[:, :, :10] = 250
    assert np.median(adc.array[phantom.labels.array > 0]) == 250
    assert np.array_equal(prepare_adc_map(adc, phantom.labels).array, adc.array)


def test_map_that_misses_the_gland_is_refused(phantom, adc):
    with pytest.raises(InputError, match="lies outside"):
        resample_mask(phantom.labels, crop_volume(adc, np.s_[:, :, :8]))
    with pytest.raises(InputError, match="has no values"):
        prepare_adc_map(adc.with_array(adc.array * (np.arange(18) < 8)), resample_mask(phantom.labels, adc))


def test_nan_voxels_and_absent_classes_are_omitted(phantom):
    array = np.where(phantom.labels.array == 1, 1600.0, 1200.0)
    array[::5] = np.nan
    statistics = measure_adc(phantom.labels, phantom.scan.with_array(array), LabelScheme(("pz", "tz", "urethra")))
    assert list(statistics) == ["pz", "tz", "gland"]
    assert (statistics["pz"].mean, statistics["tz"].mean) == (1600, 1200)
