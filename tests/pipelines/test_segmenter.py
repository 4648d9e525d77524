"""The input and output types of `Segmenter`."""

import numpy as np
import pytest
import SimpleITK

from crfi_monai import InputError, Segmenter
from crfi_monai.io import as_volume, write_volume
from tests.support import reorient_volume


@pytest.fixture(scope="module")
def segmenter(model):
    return Segmenter(model)


@pytest.fixture(scope="module")
def result(segmenter, phantom):
    return segmenter(reorient_volume(phantom.scan, [1, 2, 0], [1, -1, 1]))


@pytest.mark.parametrize("method", ["to_sitk", "to_nibabel", "to_metatensor"])
def test_a_converted_mask_keeps_its_voxels_and_geometry(result, method):
    converted = as_volume(getattr(result, method)())
    assert np.array_equal(converted.array, result.array)
    np.testing.assert_allclose(converted.affine, result.affine, atol=1e-4)


def test_a_simpleitk_image_gives_a_mask_that_simpleitk_can_overlay(segmenter, result, tmp_path):
    write_volume(result.scan, tmp_path / "scan.nii")
    image = SimpleITK.ReadImage(tmp_path / "scan.nii")
    mask = segmenter(image).to_sitk()
    statistics = SimpleITK.LabelStatisticsImageFilter()
    statistics.Execute(image, mask)
    assert statistics.GetMean(1) == pytest.approx(result.scan.array[result.array == 1].mean(), rel=1e-3)


def test_the_gland_probability_is_the_sum_of_the_zones(result):
    pz, tz, gland = (result.probability(name).array for name in ("pz", "tz", "gland"))
    np.testing.assert_allclose(gland, pz + tz, atol=1e-6)
    assert np.array_equal(gland > 0.5, result.array > 0)


def test_a_wrong_structure_lists_the_valid_names(result):
    with pytest.raises(InputError, match="pz, tz, gland"):
        result.probability("peripheral")


def test_a_series_number_selects_among_several_axial_scans(shipped, data):
    study = data / "dicom/ProstateX-0001"
    with pytest.raises(InputError, match="series_number"):
        shipped(study)
    assert shipped(study, series_number=6).measurements.gland_ml > 20


def test_a_series_number_is_refused_for_an_image(segmenter, phantom):
    with pytest.raises(InputError, match="series_number"):
        segmenter(phantom.scan, series_number=3)
