"""Masks that a user edits between runs."""

import numpy as np
import pydicom
import pytest

from crfi_monai.io import read_volume, write_volume
from crfi_monai.results.errors import (
    ConflictingEditsError,
)
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    clear_slices,
    create_mask,
    create_scan,
    edit_mask_file,
    measure_volume,
    read_column,
    read_rows,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".mha", "_gland.nii.gz"])
def test_a_correction_in_any_format_reaches_the_row_and_the_other_outputs(inputs, out, suffix):
    options = {"formats": ["nifti", "nrrd", "mha"], "gland": True, "report": True}
    run_cohort(write_scan(inputs / "a.nii.gz"), out, **options)
    edit_mask_file(out / f"a{suffix}", 2)
    edited_bytes, expected = (out / f"a{suffix}").read_bytes(), clear_slices(create_mask(), 2)
    assert run_cohort(inputs, out, **options).succeeded
    row = read_rows(out)["a"]
    assert (float(row["gland_ml"]), row["corrected"]) == (measure_volume(expected), "yes")
    assert f"<dd>{measure_volume(expected)}</dd>" in (out / "a.report.html").read_text(encoding="utf-8")
    for name in ("a.nii.gz", "a.seg.nrrd", "a.mha"):
        assert np.array_equal(read_volume(out / name).array, expected.array)
    assert (out / f"a{suffix}").read_bytes() == edited_bytes
    assert np.array_equal(ResultStore(out).read_model_mask("a").array, create_mask().array)


def test_a_mask_that_is_saved_unchanged_is_no_correction(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    write_volume(create_mask().with_array(create_mask().array.astype(np.int16)), out / "a.nii.gz")
    (row,) = run_cohort(inputs, out)
    assert not row.corrected


def test_a_correction_reaches_the_table_when_another_scan_is_added(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    mask = edit_mask_file(out / "a.nii.gz")
    run_cohort(write_scan(inputs / "b.nii.gz", 1), out)
    assert float(read_rows(out)["a"]["gland_ml"]) == measure_volume(mask)


def test_two_different_edits_are_refused_and_the_row_has_no_numbers_until_one_goes(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out, formats=["nifti", "nrrd"])
    mask = edit_mask_file(out / "a.nii.gz", 1)
    edit_mask_file(out / "a.seg.nrrd", 2)
    assert isinstance(run_cohort(inputs, out).failures[0].error, ConflictingEditsError)
    row = read_rows(out)["a"]
    assert (row["gland_ml"], row["flag_codes"]) == ("", "conflicting_edits")
    (out / "a.seg.nrrd").unlink()
    assert run_cohort(inputs, out).succeeded
    assert float(read_rows(out)["a"]["gland_ml"]) == measure_volume(mask)


def test_an_unreadable_edit_is_refused_and_left_in_place(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    (out / "a.nii.gz").write_bytes(b"truncated")
    assert not run_cohort(inputs, out).succeeded
    assert (read_rows(out)["a"]["flag_codes"], (out / "a.nii.gz").read_bytes()) == ("unreadable_edit", b"truncated")


def test_an_rtstruct_is_a_correction_only_if_its_contours_change(crfi, inputs, out, tmp_path):
    scan = create_scan()
    # One voxel of 4 mm², which the RTSTRUCT omits.
    scan.array[3, 3, 8] += 2000
    write_series(scan, inputs)
    run_cohort(inputs, out, formats=["rtstruct", "nifti"])
    (path,) = out.glob("*.rtstruct.dcm")
    rtstruct = pydicom.dcmread(path)
    for label in ("first save", "second save"):
        rtstruct.StructureSetLabel = label
        rtstruct.save_as(path)
        assert not run_cohort(inputs, out)[0].corrected
    assert crfi("export", inputs, path, "-o", tmp_path / "exported").status == 0
    assert list(read_column(tmp_path / "exported", "corrected").values()) == ["no"]

    volumes = [run_cohort(inputs, out)[0].gland_ml]
    contours = [roi.ContourSequence for roi in rtstruct.ROIContourSequence]
    for start in (1, 0):
        for roi, sequence in zip(rtstruct.ROIContourSequence, contours, strict=True):
            roi.ContourSequence = list(sequence)[start:]
        rtstruct.save_as(path)
        volumes.append(run_cohort(inputs, out)[0].gland_ml)
    assert volumes[1] < volumes[2] == pytest.approx(volumes[0], abs=0.05)


def test_a_mask_that_is_saved_as_binary_is_flagged(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    write_volume(create_mask().with_array((create_mask().array > 0).astype(np.uint8)), out / "a.nii.gz")
    assert "the mask has no TZ" in run_cohort(inputs, out)[0].flags
