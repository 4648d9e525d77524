"""Further contrasts, from the data set to the masks."""

import shutil

import nibabel
import numpy as np
import pytest

from crfi_monai import InputError, Segmenter
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.contrasts import read_contrasts
from tests.support import compute_zone_dice, reorient_volume
from tests.support.training import make_coarse_phantom, train_small_unet


def write_case(directory, seed):
    """The T2 is noise. Only the ADC, which has another axis order, shows the anatomy."""
    scan, labels = make_coarse_phantom(seed)
    noise = np.random.default_rng(seed).integers(0, 500, scan.array.shape, np.int16)
    write_volume(scan.with_array(noise), directory / "t2.nii")
    write_volume(reorient_volume(scan, [1, 0, 2], [-1, 1, -1]), directory / "adc.nii")
    write_volume(labels, directory / "seg.nii")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with the training cases in `data`, one more in `new`, and the model in `run`."""
    directory = tmp_path_factory.mktemp("contrasts")
    for seed in range(5):
        write_case(directory / ("new" if seed == 4 else "data") / f"p{seed}", seed)
    train_small_unet(directory / "data", directory / "run", contrasts=["adc"])
    return directory


def test_a_run_learns_from_a_second_contrast(root):
    mask = Segmenter(root / "run")(root / "new/p4/t2.nii")
    assert compute_zone_dice(mask, read_volume(root / "new/p4/seg.nii"))[2] > 0.7


def test_a_missing_or_changed_contrast_is_refused(root, crfi, tmp_path):
    case = shutil.copytree(root / "new", tmp_path / "in") / "p4"
    command = ("segment", tmp_path / "in", "-o", tmp_path / "out", "--model", root / "run")
    assert crfi(*command).status == 0
    shutil.copyfile(root / "data/p0/adc.nii", case / "adc.nii")
    changed = crfi(*command)
    assert changed.status == 1 and "--overwrite" in changed.err
    adc = read_volume(case / "adc.nii")
    write_volume(Volume(adc.array, adc.affine + 400 * np.eye(4, k=3)), case / "adc.nii")
    assert "misses the middle" in crfi(*command, "--overwrite").err
    (case / "adc.nii").unlink()
    assert "has no adc" in crfi("check", tmp_path / "in", "--contrasts", "adc").out
    with pytest.raises(InputError, match="also needs adc"):
        Segmenter(root / "run")(make_coarse_phantom(4)[0])


@pytest.mark.parametrize("names", [("c1_0000", "c1_0001"), ("c1_t2w", "c1_adc"), ("c1", "c1-ADC")])
def test_a_contrast_is_found_by_name_and_never_another_cases(phantom, tmp_path, names):
    for value, name in enumerate((*names, "c11_adc", "c2_0001", "adc")):
        write_volume(phantom.labels.with_array(phantom.labels.array + value), tmp_path / f"{name}.nii")
    assert read_contrasts(read_volume(tmp_path / f"{names[0]}.nii"), ["adc"])[0].array.min() == 1


def test_a_contrast_on_the_fourth_axis(phantom, tmp_path):
    both = np.stack([phantom.scan.array, -phantom.scan.array], -1)
    nibabel.save(nibabel.Nifti1Image(both, phantom.scan.affine), tmp_path / "case.nii")
    assert np.array_equal(read_contrasts(read_volume(tmp_path / "case.nii"), ["adc"])[0].array, both[..., 1])
