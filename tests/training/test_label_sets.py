"""A label set other than PZ and TZ, from the data set to every output."""

import json

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from crfi_monai.bundles.record import read_record
from crfi_monai.io import write_volume
from crfi_monai.io.labels.slicer import read_segment_names
from tests.support import read_measurements
from tests.support.dicom import write_series
from tests.support.training import make_coarse_phantom, train_small_unet

CLASSES = ["pz", "tz", "urethra"]


def make_phantom_with_urethra(seed):
    """The urethra is a bright core of the TZ."""
    scan, labels = make_coarse_phantom(seed, slice_count=18)
    urethra = ndimage.binary_erosion(labels.array == 2, np.ones((7, 7, 1)))
    return scan.with_array(np.where(urethra, np.int16(800), scan.array)), labels.with_array(labels.array + urethra)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("label_sets")
    for seed in range(5):
        for kind, volume in zip(("images", "labels"), make_phantom_with_urethra(seed), strict=True):
            write_volume(volume, directory / "data" / kind / f"case{seed}.nii")
    train_small_unet(directory / "data", directory / "run", classes=CLASSES, fold=0, export_onnx=True)
    return directory / "run"


def test_a_three_class_model_gets_every_output(run, crfi, tmp_path):
    assert read_record(run).validation["urethra_dice"] > 0.5
    scan, labels = make_phantom_with_urethra(9)
    write_series(scan, tmp_path / "dicom")
    write_volume(labels, tmp_path / "reference.nii")
    output = tmp_path / "out"
    formats = [part for name in ("nifti", "nrrd", "mha", "stl", "dicom-seg", "rtstruct") for part in ("--format", name)]
    options = ["--report", "--gland", "--probabilities", "--sectors", "--crop-margin", 10]
    result = crfi("segment", tmp_path / "dicom", "-o", output, "--model", run, *formats, *options)
    assert result.status == 0, result.err

    ((name, row),) = read_measurements(output).items()
    assert sum(float(row[f"{region}_ml"]) for region in CLASSES) == pytest.approx(float(row["gland_ml"]), abs=0.2)
    assert float(row["urethra_ml"]) > 1
    for suffix in (".mha", "_urethra.stl", "_urethra_probability.nii.gz", "_sectors.nii.gz", "_mask_crop.nii.gz"):
        assert (output / f"{name}{suffix}").stat().st_size > 200
    assert "urethra" in read_segment_names(output / f"{name}.seg.nrrd").values()
    assert len(pydicom.dcmread(output / f"{name}.seg.dcm").SegmentSequence) == 4
    assert len(pydicom.dcmread(output / f"{name}.rtstruct.dcm").StructureSetROISequence) == 4
    assert 'class="label-3 result"' in (output / f"{name}.report.html").read_text(encoding="utf-8")
    for suffix in (".nii.gz", ".seg.dcm", ".rtstruct.dcm"):
        summary = json.loads(crfi("evaluate", output / f"{name}{suffix}", tmp_path / "reference.nii", "--json").out)[
            "summary"
        ]
        assert list(summary) == [*CLASSES, "gland"]
        assert min(scores["dice"]["mean"] for scores in summary.values()) > 0.4


def test_mixing_label_sets_is_refused(run, crfi, model, coarse_dataset, tmp_path):
    assert (
        "same classes"
        in crfi("segment", coarse_dataset / "images", "-o", tmp_path, "--model", run, "--model", model).err
    )
    assert (
        "keeps them" in crfi("train", coarse_dataset, "-o", tmp_path / "run", "--from", run, "--classes", "pz,tz").err
    )
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize(
    ("classes", "message"),
    [("pz", "value 2"), ("pz,tz,lesion", "no label shows lesion"), ("pz,pz", "different"), ("$x", "lower-case")],
)
def test_classes_that_do_not_fit_the_labels_are_refused(crfi, coarse_dataset, classes, message):
    result = crfi("check", coarse_dataset, "--classes", classes)
    assert result.status == 1
    assert message in result.out + result.err
