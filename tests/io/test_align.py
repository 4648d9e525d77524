import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from crfi_monai.io import Volume, as_volume, read_volume, write_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.errors import LabelMismatchError
from crfi_monai.io.labels import read_labels
from tests.support import reorient_volume


@given(order=st.permutations([0, 1, 2]), flips=st.tuples(*[st.sampled_from([1, -1])] * 3), crop=st.booleans())
def test_flipped_or_cropped_labels_are_aligned_in_world_space(phantom, cropped, order, flips, crop):
    labels = reorient_volume(cropped.labels if crop else phantom.labels, order, flips)
    assert np.array_equal(align_labels(labels, phantom.scan).array, phantom.labels.array)


def test_coarse_rotated_labels_match_a_resampling_of_the_whole_grid(phantom, cropped):
    transform = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2) * [3.1, 2.7, 1.1], [0.3, 0.2, 0.1])
    coarse = Volume(cropped.labels.array[::3, ::3], cropped.labels.affine @ transform)
    to_coarse = np.linalg.solve(coarse.affine, phantom.scan.affine)
    expected = ndimage.affine_transform(
        coarse.array, to_coarse, output_shape=phantom.scan.array.shape, order=0, mode="grid-constant"
    )
    assert np.array_equal(align_labels(coarse, phantom.scan).array, expected)


def test_labels_outside_the_grid_are_refused(phantom):
    with pytest.raises(LabelMismatchError, match="lies outside"):
        align_labels(Volume(phantom.labels.array, phantom.labels.affine + np.eye(4, k=3) * 90), phantom.scan)
    distant = Volume(phantom.labels.array, phantom.labels.affine + np.eye(4, k=3) * 900)
    assert not align_labels(distant, phantom.scan, max_outside_fraction=1).array.any()


def test_origin_offset_of_half_a_voxel_is_matched_by_index(data):
    published = read_labels(data / "as-published/Prostate3T-01-0002.nrrd").volume
    expected = read_volume(data / "prostate3t/labelsTr/Prostate3T-01-0002.nii.gz")
    assert np.abs(published.affine - expected.affine).max() > 1
    assert np.array_equal(align_labels(published, expected).array, expected.array)


@pytest.fixture(params=[(17.14, 0, 0), (15, 0, 0)], ids=["fractional voxels", "whole voxels"])
def conflicting_scan(request, cropped, tmp_path):
    """The path of a scan whose qform is about 12 mm from its sform, which has code 2."""
    image = nibabel.Nifti1Image(cropped.scan.array, cropped.scan.affine)
    image.set_qform(cropped.scan.affine @ nibabel.affines.from_matvec(np.eye(3), request.param), 1)
    image.set_sform(cropped.scan.affine, 2)
    nibabel.save(image, tmp_path / "scan.nii.gz")
    return tmp_path / "scan.nii.gz"


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
def test_mask_overlays_a_scan_with_conflicting_forms(cropped, conflicting_scan, tmp_path, extension):
    scan, path = read_volume(conflicting_scan), tmp_path / f"mask{extension}"
    write_volume(scan.with_array(cropped.labels.array), path)
    itk_mask, itk_scan = (as_volume(SimpleITK.ReadImage(str(file))) for file in (path, conflicting_scan))
    np.testing.assert_allclose(itk_mask.affine, itk_scan.affine, atol=1e-3)
    if extension == ".nii.gz":
        np.testing.assert_allclose(nibabel.load(path).affine, nibabel.load(conflicting_scan).affine, atol=1e-3)
    assert np.array_equal(read_labels(path, grid=scan).volume.array, cropped.labels.array)


@pytest.mark.parametrize("margin", [0, 3])
@pytest.mark.parametrize(("library", "extension"), [("itk", ".nii.gz"), ("itk", ".nrrd"), ("nibabel", ".nii.gz")])
def test_labels_stay_where_either_library_drew_them(cropped, conflicting_scan, tmp_path, library, extension, margin):
    path = tmp_path / f"label{extension}"
    if library == "itk":
        image = SimpleITK.GetImageFromArray(np.ascontiguousarray(cropped.labels.array.T))
        image.CopyInformation(SimpleITK.ReadImage(str(conflicting_scan)))
        SimpleITK.WriteImage(image[margin:, margin:, :], str(path))
    else:
        image = nibabel.Nifti1Image(cropped.labels.array, nibabel.load(conflicting_scan).affine)
        nibabel.save(image.slicer[margin:, margin:], path)
    assert np.array_equal(read_labels(path, grid=read_volume(conflicting_scan)).volume.array, cropped.labels.array)
