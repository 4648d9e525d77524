"""A results directory of crfi-monai 0.1.0 (format version 1) opens whole and counts as done.

`results_0.1.0.zip` was written by commit 31a20b5, from the scans of `create_scan` with the masks of `ThresholdMasks`.
`p1/t2` has a PSA, NRRD, a gland mask and a report. Then the NIfTI masks of `p1/t2` and `p2/t2` lost two slices.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from crfi_monai.io import read_volume
from crfi_monai.results.errors import OutdatedResultError, ScanUnavailableError
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    ThresholdMasks,
    clear_slices,
    create_mask,
    create_scan,
    list_statuses,
    measure_volume,
    read_rows,
    run_cohort,
    write_scan,
)

DICOM_CASE = "P1_20240105_5"
CORRECTED_MASKS = {"p1/t2": clear_slices(create_mask(0), 2), "p2/t2": clear_slices(create_mask(1), 2)}


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("results_0.1.0.zip"), tmp_path)
    return tmp_path


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*.*") if path.is_file()
    }


def test_it_opens_without_being_changed(released):
    before = read_files(released / "out")
    store = ResultStore(released / "out")
    records = {record.name: record for record in store.list_records()}
    assert list(records) == [DICOM_CASE, "flagged", "p1/t2", "p2/t2"]
    assert (records["p1/t2"].psa.value, records["p1/t2"].provenance.model_id) == (6.5, "threshold")
    assert [flag.code for flag in records["flagged"].flags] == ["low_confidence"]
    assert [file.kind for file in records["p1/t2"].files] == ["nifti", "nrrd", "gland", "report"]
    assert records[DICOM_CASE].identity.series_description == "t2_tse_tra"
    for name, mask in CORRECTED_MASKS.items():
        assert np.array_equal(store.read_mask(name).array, mask.array)
    assert np.array_equal(store.read_model_mask("p1/t2").array, create_mask(0).array)
    assert store.read_model_mask("p2/t2") is None
    with pytest.raises(ScanUnavailableError, match="Segment it into this directory again"):
        store.read_scan("flagged")
    assert read_files(released / "out") == before


def test_it_counts_as_done_and_its_corrections_are_measured(released):
    out, provider = released / "out", ThresholdMasks()
    old_rows, before = read_rows(out), read_files(out)
    assert list_statuses(run_cohort(released / "in", out, provider)) == ["kept"] * 3
    assert list_statuses(run_cohort(released / "dicom", out, provider, ["dicom-seg", "rtstruct"])) == ["kept"]
    assert provider.calls == ["p2/t2"], "only the model's mask that no file held any more is computed again"

    rows, after, store = read_rows(out), read_files(out), ResultStore(out)
    assert list(rows[DICOM_CASE])[:18] == list(old_rows[DICOM_CASE])
    assert old_rows[DICOM_CASE].items() <= rows[DICOM_CASE].items()
    assert (rows["flagged"]["gland_ml"], rows["flagged"]["flags"]) == ("30.2", "low confidence")
    assert float(rows["p1/t2"]["psa_density_ng_ml2"]) == pytest.approx(6.5 / float(rows["p1/t2"]["gland_ml"]), rel=3e-3)
    for seed, (name, mask) in enumerate(CORRECTED_MASKS.items()):
        assert (float(rows[name]["gland_ml"]), rows[name]["corrected"]) == (measure_volume(mask), "yes")
        assert np.array_equal(store.read_model_mask(name).array, create_mask(seed).array)
    assert np.array_equal(read_volume(out / "p1/t2.seg.nrrd").array, CORRECTED_MASKS["p1/t2"].array)
    assert np.array_equal(store.read_mask(DICOM_CASE).array, create_mask(3).array)
    changed = {path for path in before if before[path] != after[path] and not path.startswith(".crfi")}
    assert changed == {"measurements.csv", "index.html", "p1/t2.seg.nrrd", "p1/t2_gland.nii.gz", "p1/t2.report.html"}
    assert not list(out.glob("*kept*"))
    assert json.loads(after[".crfi/cases/flagged.json"])["format_version"] == 2


def test_a_case_keeps_its_name_when_only_it_is_named_and_a_changed_scan_is_refused(released):
    assert run_cohort(released / "in/p2/t2.nii.gz", released / "out")[0].case == "p2/t2"
    (failure,) = run_cohort(write_scan(released / "in/flagged.nii.gz", 7), released / "out").failures
    assert isinstance(failure.error, OutdatedResultError)
    rows = read_rows(released / "out")
    assert (len(rows), rows["p1/t2"]["gland_ml"], rows["p1/t2"]["flag_codes"]) == (4, "", "unmeasured_edit")


def test_under_a_newer_model_it_is_refused_but_becomes_reviewable_and_its_corrections_are_measured(released):
    result = run_cohort(released / "in", released / "out", ThresholdMasks("newer"))
    assert all("made from another model (threshold)" in str(outcome.error) for outcome in result.outcomes)
    assert np.array_equal(ResultStore(released / "out").read_scan("flagged").array, create_scan(2).array)
    row = read_rows(released / "out")["p1/t2"]
    assert (float(row["gland_ml"]), row["model_id"]) == (measure_volume(CORRECTED_MASKS["p1/t2"]), "threshold")
    assert "stale_outputs" not in row["flag_codes"]


@pytest.mark.parametrize(("output", "summary"), [("out", "0 written, 3 done before"), ("other", "3 written")])
def test_export_upgrades_it_without_a_model(released, crfi, output, summary):
    process = crfi("export", released / "in", released / "out", "-o", released / output)
    assert (process.status, summary in process.err) == (0, True)
    store = ResultStore(released / output)
    assert [record.name for record in store.list_records() if record.is_corrected] == list(CORRECTED_MASKS)
    assert np.array_equal(store.read_scan("p2/t2").array, create_scan(1).array)
