"""`crfi export`."""

import shutil

import numpy as np
import pydicom
import pytest

from crfi_monai.cli.parser import build_parser
from crfi_monai.io import read_volume, write_volume
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import LabelScheme
from tests.support.cohort import (
    ThresholdMasks,
    clear_slices,
    create_mask,
    create_scan,
    edit_mask_file,
    measure_volume,
    read_rows,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series

DICOM_CASE = "P1_20240105_5"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_export_takes_every_output_option_but_probabilities():
    segment, export = (vars(build_parser().parse_args(each)) for each in (["segment", "a"], ["export", "a", "b"]))
    pacs_options = {"destination", "ae_title"}
    assert segment.keys() - export.keys() == {"inputs", "model", "device", "probabilities", *pacs_options}


@pytest.mark.parametrize("output", ["exported", "out"])
def test_the_corrected_format_is_used_and_two_edits_are_refused(crfi, tmp_path, output):
    run_cohort(write_scan(tmp_path / "in/a.nii.gz"), tmp_path / "out", formats=["nifti", "nrrd"], sectors=True)
    mask = edit_mask_file(tmp_path / "out/a.seg.nrrd")
    assert crfi("export", "in", "out", "-o", output, "--format", "mha").status == 0
    assert np.array_equal(read_volume(tmp_path / output / "a.mha").array, mask.array)
    (row,) = read_rows(tmp_path / output).values()
    assert (float(row["gland_ml"]), row["corrected"]) == (measure_volume(mask), "yes")

    edit_mask_file(tmp_path / "out/a.seg.nrrd", 2)
    edit_mask_file(tmp_path / "out/a.nii.gz", 4)
    process = crfi("export", "in", "out", "-o", "other")
    assert (process.status, "were both edited" in process.err) == (1, True)
    assert crfi("export", "in/a.nii.gz", "out/a.seg.nrrd", "-o", "other").status == 0
    assert np.array_equal(read_volume(tmp_path / "other/a.nii.gz").array, clear_slices(create_mask(), 3).array)


def test_formats_that_differ_are_refused_without_their_records_too(crfi, tmp_path):
    run_cohort(write_scan(tmp_path / "in/a.nii.gz"), tmp_path / "out", formats=["nifti", "nrrd"])
    shutil.rmtree(tmp_path / "out/.crfi")
    assert crfi("export", "in", "out", "-o", "equal").status == 0
    edit_mask_file(tmp_path / "out/a.seg.nrrd")
    assert "hold different masks" in crfi("export", "in", "out", "-o", "different").err


def test_flags_confidence_model_and_psa_stay(crfi, tmp_path):
    write_series(create_scan(), tmp_path / "dicom")
    (tmp_path / "psa.csv").write_text("patient_id,psa\nP1,6.5\n")
    run_cohort(tmp_path / "dicom", tmp_path / "out", ThresholdMasks(confidence=0.8), psa=tmp_path / "psa.csv")
    command = ("export", "dicom", "out", "-o", "exported", "--format", "dicom-seg", "--format", "rtstruct")
    assert f"look at {DICOM_CASE}: low confidence" in crfi(*command).err
    assert read_rows(tmp_path / "exported") == read_rows(tmp_path / "out")
    for path in (tmp_path / "exported").glob("*.dcm"):
        header = str(pydicom.dcmread(path, stop_before_pixels=True))
        assert all(text in header for text in ("low confidence", "0.80", "threshold"))
    assert "0 written, 1 done before" in crfi(*command).err


def test_a_mask_is_never_paired_with_a_namesake_or_a_changed_scan(crfi, tmp_path):
    run_cohort(write_scan(tmp_path / "in/p1/t2.nii.gz", 1), tmp_path / "out")
    assert "is not the scan that" in crfi("export", write_scan(tmp_path / "in/p2/t2.nii.gz", 2), "out", "-o", "a").err
    run_cohort(tmp_path / "in", tmp_path / "out")
    shutil.copytree(tmp_path / "in", tmp_path / "copy")
    assert crfi("export", "copy", "out", "-o", "b").status == 0
    assert read_rows(tmp_path / "b") == read_rows(tmp_path / "out")
    assert "is not the scan that" in crfi("export", write_scan(tmp_path / "in/p1/t2.nii.gz", 3), "out", "-o", "c").err


@pytest.mark.parametrize("kind", ["dicom-seg", "rtstruct"])
def test_a_dicom_series_beside_its_label_object(crfi, tmp_path, kind):
    write_series(create_scan(), tmp_path / "dicom")
    write_series(create_scan(1), tmp_path / "dicom", PatientID="P2")
    for outcome in run_cohort(tmp_path / "dicom", tmp_path / "out", formats=[kind]).outcomes:
        shutil.copy(outcome.files[0], tmp_path / "dicom" / f"object{len(list((tmp_path / 'dicom').iterdir()))}")
    assert crfi("export", "dicom", "dicom", "-o", "exported").status == 0
    volumes = [float(row["gland_ml"]) for row in read_rows(tmp_path / "exported").values()]
    assert volumes == pytest.approx([measure_volume(create_mask(seed)) for seed in (0, 1)], rel=0.01)


def test_a_gland_mask_gives_no_zone_volumes_and_a_missing_zone_is_refused(crfi, tmp_path):
    run_cohort(write_scan(tmp_path / "a.nii.gz"), tmp_path / "out", gland=True)
    assert crfi("export", "a.nii.gz", "out/a_gland.nii.gz", "-o", "gland", "--report").status == 0
    row = read_rows(tmp_path / "gland")["a"]
    assert (float(row["gland_ml"]), row["pz_ml"], row["tz_ml"]) == (measure_volume(create_mask()), "", "")
    write_volume(create_mask().with_array(create_mask().array & 2), tmp_path / "tz.nii.gz")
    assert "has no PZ" in crfi("export", "a.nii.gz", "tz.nii.gz", "-o", "tz").err


def test_swapped_zones_are_refused_with_the_option_that_maps_them(crfi, tmp_path):
    write_scan(tmp_path / "in/a.nii.gz")
    write_volume(create_mask().with_array(np.uint8([0, 2, 1])[create_mask().array]), tmp_path / "masks/a.nii.gz")
    assert "--labels 1=tz,2=pz" in crfi("export", "in", "masks", "-o", "out").err
    assert crfi("export", "in", "masks", "-o", "out", "--labels", "1=tz,2=pz").status == 0
    assert np.array_equal(read_volume(tmp_path / "out/a.nii.gz").array, create_mask().array)
    assert "is an input" in crfi("export", "in", "masks", "-o", "masks", "--labels", "1=tz,2=pz", "--overwrite").err


def test_another_label_set_is_exported_from_its_record_or_by_option(crfi, tmp_path):
    provider = ThresholdMasks(scheme=LabelScheme(("pz", "tz", "urethra")))
    (row,) = run_cohort(write_scan(tmp_path / "in/a.nii.gz"), tmp_path / "out", provider)
    assert crfi("export", "in", "out", "-o", "recorded").status == 0
    shutil.rmtree(tmp_path / "out/.crfi")
    assert crfi("export", "in", "out", "-o", "plain", "--classes", "pz,tz,urethra").status == 0
    for name in ("recorded", "plain"):
        assert float(read_rows(tmp_path / name)["a"]["urethra_ml"]) == round(row.volumes_ml["urethra"], 1)


def test_round_trip_through_a_studies_directory(crfi, tmp_path):
    studies = tmp_path / "studies"
    write_series(create_scan(), tmp_path / "dicom")
    write_series(create_scan(1), tmp_path / "dicom", PatientID="P2")
    assert run_cohort(tmp_path / "dicom", studies, monai_label=True).succeeded
    assert np.array_equal(read_volume(studies / f"{DICOM_CASE}.nii.gz").array, create_scan().array)
    assert crfi("export", "dicom", "studies/labels/original", "-o", "original").status == 0
    assert [row["corrected"] for row in read_rows(tmp_path / "original").values()] == ["no", "no"]

    submitted = studies / f"labels/final/{DICOM_CASE}.nii.gz"
    write_labels(mask := clear_slices(create_mask()), submitted, LabelScheme())
    command = ("export", "dicom", "studies", "-o", "out", "--format", "nrrd")
    process = crfi(*command)
    assert process.status == 0
    assert "patient P2, study of 20240105, series 5 (t2_tse_tra): has no mask" in process.err
    (row,) = read_rows(tmp_path / "out").values()
    assert (float(row["gland_ml"]), row["corrected"], row["model_id"]) == (measure_volume(mask), "yes", "threshold")

    mask = edit_mask_file(submitted)
    assert "made from another mask. Name another directory, or add --overwrite" in crfi(*command).err
    assert crfi(*command, "--overwrite").status == 0
    assert np.array_equal(read_volume(tmp_path / f"out/{DICOM_CASE}.seg.nrrd").array, mask.array)


@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_second_export_follows_the_psa_of_the_results(crfi, tmp_path, is_corrected):
    run_cohort(write_scan(tmp_path / "in/a.nii.gz"), tmp_path / "out")
    if is_corrected:
        edit_mask_file(tmp_path / "out/a.nii.gz")
    for value in ("4.0", "6.0", "", "5.0"):
        (tmp_path / "psa.csv").write_text(f"case,psa\na,{value}\nb,1\n")
        run_cohort(tmp_path / "in", tmp_path / "out", psa=tmp_path / "psa.csv")
        assert crfi("export", "in", "out", "-o", "exported").status == 0
        assert read_rows(tmp_path / "exported")["a"]["psa_ng_ml"] == value


@pytest.mark.parametrize("output", ["masks", "masks/measured"])
def test_an_export_into_the_directory_of_the_masks_can_be_repeated(crfi, tmp_path, output):
    write_scan(tmp_path / "in/a1_t2.nii.gz")
    write_volume(create_mask(), tmp_path / "masks/a1.nii.gz")
    assert [crfi("export", "in", "masks", "-o", output).status for _ in range(2)] == [0, 0]
    mask = edit_mask_file(tmp_path / "masks/a1.nii.gz")
    assert crfi("export", "in", "masks", "-o", output, "--overwrite").status == 0
    assert float(read_rows(tmp_path / output)["a1_t2"]["gland_ml"]) == measure_volume(mask)


def test_a_case_with_a_damaged_record_is_not_exported_without_its_flags(crfi, tmp_path):
    scans = [write_scan(tmp_path / "in/a.nii.gz"), write_scan(tmp_path / "in/b.nii.gz", 1)]
    run_cohort(scans, tmp_path / "out", ThresholdMasks(confidence=0.5))
    (tmp_path / "out/.crfi/cases/a.json").write_bytes(b"\0")
    process = crfi("export", "in", "out", "-o", "exported")
    assert (process.status, "a: its record is damaged" in process.err) == (1, True)
    assert list(read_rows(tmp_path / "exported")) == ["b"]


def test_an_edited_rtstruct_beside_another_format_is_not_ignored(crfi, tmp_path):
    scan = create_scan()
    # One voxel of 4 mm², which the RTSTRUCT omits.
    scan.array[3, 3, 8] += 2000
    write_series(scan, tmp_path / "dicom")
    run_cohort(tmp_path / "dicom", tmp_path / "out", formats=["nifti", "rtstruct"])
    shutil.rmtree(tmp_path / "out/.crfi")
    assert crfi("export", "dicom", "out", "-o", "equal").status == 0
    rtstruct = pydicom.dcmread(tmp_path / f"out/{DICOM_CASE}.rtstruct.dcm")
    del rtstruct.ROIContourSequence[0].ContourSequence[2]
    rtstruct.save_as(rtstruct.filename)
    assert "hold different masks" in crfi("export", "dicom", "out", "-o", "different").err


def test_a_mask_named_after_a_patient_is_paired_only_with_a_single_scan(crfi, tmp_path):
    for seed, name in enumerate(["p1", "p2/visit1", "p2/visit2"]):
        write_scan(tmp_path / f"in/{name}/t2.nii.gz", seed)
    for name in ("p1", "p2"):
        write_volume(create_mask(), tmp_path / f"masks/{name}.nii.gz")
    assert "p2.nii.gz: matches none" in crfi("export", "in", "masks", "-o", "out").err
    assert list(read_rows(tmp_path / "out")) == ["p1/t2"]
