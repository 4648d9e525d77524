import dataclasses
import logging

import numpy as np
import pytest
import torch
from monai import bundle

from crfi_monai import InputError, Segmenter
from crfi_monai.atlas.build import build_atlas, create_atlas
from crfi_monai.atlas.matching import match_atlases, normalize_local_contrast
from crfi_monai.atlas.registration import RegistrationError, register_atlas
from crfi_monai.atlas.segmenter import register_best_atlases
from crfi_monai.bundles.record import read_record
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.labels import read_labels
from crfi_monai.segmentation.working_grid import WorkingGrid
from tests.support import compute_zone_dice, crop_volume, reorient_volume
from tests.support.dicom import write_series
from tests.support.training import write_coarse_dataset


@pytest.fixture(scope="module", autouse=True)
def _reduce_patch_count():
    """Fitting ISA to the default number of patches would take most of this module's time."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("crfi_monai.atlas.build._PATCH_COUNT", 2000)
        yield


@pytest.fixture(scope="module")
def atlas(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("atlas")
    assert build_atlas(dataset, directory) == 4
    return directory


def test_command_and_bundle_give_the_same_accurate_mask(atlas, crfi, phantom, tmp_path):
    write_series(phantom.scan, tmp_path / "dicom")
    assert crfi("segment", tmp_path / "dicom", "-o", tmp_path, "--model", atlas, "--format", "dicom-seg").status == 0
    mask = align_labels(read_labels(tmp_path / "P1_20240105_5.seg.dcm").volume, phantom.scan)
    assert min(compute_zone_dice(mask, phantom.labels)) > 0.8

    write_volume(reorient_volume(phantom.scan, [2, 0, 1], [-1, 1, -1]), tmp_path / "in/a.nii")
    directories = {"dataset_dir": str(tmp_path / "in"), "output_dir": str(tmp_path / "out")}
    bundle.run("inference", config_file=str(atlas / "configs/inference.json"), logging_file=False, **directories)
    assert min(compute_zone_dice(align_labels(read_volume(tmp_path / "out/a.nii.gz"), phantom.scan), mask)) > 0.999


def test_labels_without_zones_are_rejected(tmp_path):
    write_coarse_dataset(tmp_path / "dataset", range(2), is_gland_only=True)
    with pytest.raises(InputError, match="no label shows pz"):
        build_atlas(tmp_path / "dataset", tmp_path / "atlas")


def test_bundle_is_versioned_and_discloses_its_patient_images(atlas):
    assert "cases" in torch.load(atlas / "models/model.pt", weights_only=True)
    assert (read_record(atlas).format_version, len(read_record(atlas).trained_on)) == (2, 4)
    assert "holds patient images" in (atlas / "docs/README.md").read_text()


def test_noise_is_rejected(atlas, phantom):
    with pytest.raises(InputError, match="no prostate"):
        Segmenter(atlas)(phantom.scan.with_array(np.random.default_rng(0).random(phantom.scan.array.shape)))


def test_invalid_build_and_training_requests_are_rejected(atlas, dataset, crfi, tmp_path):
    assert "exists already" in crfi("atlas", "build", dataset, "-o", atlas).err
    assert "cannot be fine-tuned" in crfi("train", dataset, "-o", tmp_path / "run", "--from", atlas).err
    assert "holds no labelled scan" in crfi("atlas", "build", tmp_path, "-o", tmp_path / "new").err
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def scaled_phantom(phantom):
    """The phantom as an atlas, and as a scan that is scaled by 1.2 and 0.9 in plane."""
    grid = WorkingGrid(Volume(phantom.scan.array, phantom.scan.affine @ np.diag([1.2, 0.9, 1, 1])), 1.0, 3.0)
    return create_atlas(phantom.scan, phantom.labels), *map(
        torch.from_numpy, (grid.resample_scan()[0], grid.resample(phantom.labels.array == 1))
    )


def test_registration_recovers_an_anisotropic_scaling(scaled_phantom):
    template, image, pz = scaled_phantom
    warped = register_best_atlases(image, [template], 1)[0, 1] > 0.5
    assert 2 * (warped & (pz > 0.5)).sum() / (warped.sum() + (pz > 0.5).sum()) > 0.9


def test_failed_registration_drops_the_atlas_with_a_warning(scaled_phantom, caplog, monkeypatch):
    template, image, _ = scaled_phantom
    broken = dataclasses.replace(template)
    match_atlases(normalize_local_contrast(image.numpy(), template.spacing), template.spacing, [broken])
    broken.context_mask = np.zeros_like(template.context_mask)
    monkeypatch.setattr(logging.getLogger("crfi_monai"), "propagate", True)
    assert len(register_best_atlases(image, [template, broken], 2)) == 1
    assert "Dropped atlas case 2" in caplog.text
    with pytest.raises(RegistrationError, match="no atlas case"):
        register_best_atlases(image, [broken], 2)


def test_only_the_best_matches_are_registered(scaled_phantom):
    template, image, _ = scaled_phantom
    flipped, registered = dataclasses.replace(template, maps=template.maps.flip(2)), []

    def warp(contrast, atlas, match):
        registered.append(match.index)
        return register_atlas(contrast, atlas, match)

    register_best_atlases(image, [flipped, flipped, template], 1, warp)
    assert registered == [2]


def test_accuracy_on_a_real_scan(data, tmp_path):
    build_atlas(data / "prostate3t", tmp_path)
    scan, labels = (
        read_volume(data / f"prostate3t/{kind}Ts/Prostate3T-02-0003.nii.gz") for kind in ("images", "labels")
    )
    segmenter = Segmenter(tmp_path)
    assert (np.array(compute_zone_dice(segmenter(scan), labels)) > [0.65, 0.75, 0.867]).all()
    with pytest.raises(InputError, match="no prostate"):
        segmenter(crop_volume(scan, np.s_[: scan.array.shape[0] // 3, :, :]))
