"""`crfi segment` and `segment_cohort` with a real model."""

import os
import subprocess
import sys

import numpy as np
import pytest

from crfi_monai import InputError, Segmenter, segment_cohort
from crfi_monai.bundles import get_shipped_bundle
from crfi_monai.io import read_volume, write_volume
from crfi_monai.results.store import ResultStore
from tests.support import compute_zone_dice, read_measurements, run_bundle
from tests.support.cohort import create_mask, create_scan, list_statuses, run_cohort, write_scan
from tests.support.dicom import write_series


@pytest.fixture
def write_scans(phantom, tmp_path):
    def write(*names):
        for name in names:
            write_volume(phantom.scan, tmp_path / "in" / name)
        return tmp_path / "in"

    return write


def list_masks(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.nii.gz"))


def test_equal_names_get_just_enough_of_their_directories(tmp_path):
    for name in ("a/t2.nii.gz", "b/T2.nii", "b/case7.nii.gz", "b/twice.nii", "b/twice.mha"):
        write_scan(tmp_path / "in" / name)
    assert run_cohort([tmp_path / "in", tmp_path / "in/a/t2.nii.gz"], tmp_path / "out").succeeded
    expected = ["a/t2", "b/T2", "case7", "twice_mha", "twice_nii"]
    assert list_masks(tmp_path / "out") == [f"{name}.nii.gz" for name in expected]


def test_one_scan_can_go_to_a_named_file(write_scans, segment, phantom, tmp_path):
    path = tmp_path / "mask.nii.gz"
    process = segment(write_scans("a.nii.gz") / "a.nii.gz", "-o", path)
    assert (process.status, process.out) == (0, f"{path}\n")
    assert min(compute_zone_dice(read_volume(path), phantom.labels)) > 0.8
    assert not (tmp_path / "measurements.csv").exists()
    assert "add --overwrite" in segment(write_scan(tmp_path / "c.nii"), "-o", path).err


@pytest.mark.parametrize("name", ["mask.nii", "mask.nrrd", "mask.mha"])
def test_a_named_file_takes_the_format_of_its_extension_and_only_one_scan(tmp_path, name):
    run_cohort(write_scan(tmp_path / "in/a.nii"), tmp_path / name)
    assert np.array_equal(read_volume(tmp_path / name).array, create_mask().array)
    write_scan(tmp_path / "in/b.nii", 1)
    with pytest.raises(InputError, match="names one file"):
        run_cohort(tmp_path / "in", tmp_path / f"other_{name}")


def test_only_the_t2_is_segmented(tmp_path):
    for name in ("case_t2w.mha", "case_adc.mha", "case_hbv.mha"):
        write_scan(tmp_path / "in" / name)
    for name in ("case_t2w.seg.nrrd", "outline.nii.gz"):
        write_volume(create_mask(), tmp_path / "in" / name)
    for name in ("._case.nii.gz", ".DS_Store", "Thumbs.db", "README"):
        (tmp_path / "in" / name).write_text("clutter")
    assert sorted(list_statuses(run_cohort(tmp_path / "in", tmp_path / "out"))) == [*["skipped"] * 4, "written"]
    assert list_masks(tmp_path / "out") == ["case_t2w.nii.gz"]


def test_a_failure_stops_nothing_and_a_second_run_does_what_is_missing(write_scans, segment, phantom, tmp_path):
    directory, out = write_scans("a.nii.gz", "d.nii.gz"), tmp_path / "out"
    (directory / "b.nii.gz").write_bytes((directory / "a.nii.gz").read_bytes()[:5000])
    write_volume(phantom.scan.with_array(phantom.scan.array * 0), directory / "c.nii.gz")
    process = segment(directory, "-o", out)
    assert (process.status, list_masks(out)) == (1, ["a.nii.gz", "d.nii.gz"])
    causes = [line.split(": ")[2][:12] for line in process.err.splitlines() if line.startswith("error")]
    assert causes == ["is truncated", "no prostate "]
    modification_times = {path: path.stat().st_mtime_ns for path in out.glob("*.nii.gz")}
    process = segment(write_scans("b.nii.gz", "c.nii.gz"), "-o", out)
    assert (process.status, process.err.splitlines()[-1]) == (0, "2 written, 2 done before, 0 skipped, 0 failed.")
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    assert list(read_measurements(out)) == ["a", "b", "c", "d"]


def test_segment_cohort_returns_typed_rows_and_records_their_provenance(write_scans, model, phantom, tmp_path):
    segmenter = Segmenter(model)
    result = segment_cohort(
        [str(write_scans("a.nii")), "missing.nii"], tmp_path / "out", model=segmenter, formats="mha"
    )
    (row,), (failure,) = result, result.failures
    assert (row.case, row.gland_ml) == ("a", pytest.approx(segmenter(phantom.scan).measurements.gland_ml))
    assert (result.succeeded, failure.description) == (False, "missing.nii")
    provenance = ResultStore(tmp_path / "out").read_record("a").provenance
    assert (provenance.model_id, provenance.backend) == (row.model_id, segmenter.model.backend)
    assert (len(provenance.weights_checksum), provenance.thresholds) == (64, segmenter.model.thresholds)
    assert provenance.settings["spacing"] > 0
    assert list_statuses(segment_cohort(tmp_path / "in", tmp_path / "out", model=model, formats="mha")) == ["kept"]
    assert "made from another model" in str(segment_cohort(tmp_path / "in", tmp_path / "out").failures[0].error)


def test_the_documented_rule_gives_the_mask_from_probabilities_added_later(write_scans, segment, tmp_path):
    segment(write_scans("a.nii.gz"), "-o", tmp_path / "out")
    segment(tmp_path / "in", "-o", tmp_path / "out", "--probabilities", "--gland")
    suffixes = ("", "_gland", "_pz_probability", "_tz_probability")
    mask, gland, pz, tz = (read_volume(tmp_path / f"out/a{suffix}.nii.gz").array for suffix in suffixes)
    assert np.array_equal(gland, mask > 0)
    assert np.array_equal(np.where(pz + tz > 0.5, np.where(pz >= tz, 1, 2), 0), mask)


def test_a_runs_own_config_uses_its_own_weights_from_any_directory(write_scans, model, phantom, tmp_path):
    options = {"dataset_dir": write_scans("a.nii"), "output_dir": tmp_path / "out"}
    assert run_bundle("inference", model / "configs/inference.json", get_shipped_bundle(), **options).returncode == 0
    assert np.array_equal(read_volume(tmp_path / "out/a.nii.gz").array, Segmenter(model)(phantom.scan).array)


def test_python_save_asks_before_overwriting(model, phantom, tmp_path):
    result = Segmenter(model)(phantom.scan)
    result.save(tmp_path / "a.mha")
    with pytest.raises(InputError, match="overwrite=True"):
        result.save(tmp_path / "a.mha")
    assert np.array_equal(read_volume(tmp_path / "a.mha").array, result)


def test_a_dry_run_says_why_and_writes_nothing(segment, tmp_path):
    write_series(create_scan(), tmp_path / "in")
    process = segment(tmp_path / "in", "--dry-run", "-o", tmp_path / "out")
    assert "as P1_20240105_5: axial, TE 104 ms, not fat-suppressed, 16 slices" in process.out
    assert not (tmp_path / "out").exists()


def test_one_refused_scan_leaves_nothing(segment, tmp_path):
    process = segment(write_scan(tmp_path / "a.nii"), "-o", tmp_path / "out", "--format", "rtstruct")
    assert "refers to DICOM images" in process.err
    assert not (tmp_path / "out").exists()


def test_the_patients_name_appears_nowhere_but_in_dicom(segment, phantom, tmp_path):
    patient_name, word = "山田^太郎", "山田"
    directory, tags = tmp_path / "in" / word, {"PatientName": patient_name, "SpecificCharacterSet": "ISO_IR 192"}
    write_series(phantom.scan, directory, SeriesDescription=f"t2 {word}", **tags)
    write_series(phantom.scan, directory, SeriesNumber=6, **tags)[5].unlink()
    process = segment(tmp_path / "in", "-o", tmp_path / "out", "--report", "--format", "nrrd", "--format", "dicom-seg")
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert "gap" in process.err
    assert word not in process.out + process.err + str(files)
    assert [path.name for path in files if word.encode() in path.read_bytes()] == ["P1_20240105_5.seg.dcm"]


def test_a_closed_standard_output_stops_nothing(tmp_path):
    for index in range(3):
        write_scan(tmp_path / f"in/case{index}.nii", index)
    run_cohort(tmp_path / "in", tmp_path / "out")
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-X", "importtime", "-m", "crfi_monai", "export", "in", "out", "-o", "exported"]
    process = subprocess.run(command, cwd=tmp_path, stdout=write_end, stderr=subprocess.PIPE, text=True, check=False)
    os.close(write_end)
    assert (process.returncode, "Error" in process.stderr) == (0, False)
    assert len(read_measurements(tmp_path / "exported")) == len(list_masks(tmp_path / "exported")) == 3
    assert not {"torch", "monai"} & {line.split()[-1] for line in process.stderr.splitlines()}
