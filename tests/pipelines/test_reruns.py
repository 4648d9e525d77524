"""A results directory over several runs: IDs, overwriting and damage."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.discovery.sources import Source
from crfi_monai.io import read_volume, write_volume
from crfi_monai.results.errors import (
    DamagedRecordError,
    OutdatedResultError,
    OutputExistsError,
    OutputIsInputError,
)
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    ThresholdMasks,
    create_mask,
    create_scan,
    edit_mask_file,
    list_statuses,
    read_backups,
    read_column,
    read_rows,
    read_table,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series


def test_a_scan_keeps_its_name_when_a_namesake_is_added(inputs, out):
    write_scan(inputs / "p1/t2.nii.gz", 1)
    run_cohort(inputs, out)
    write_scan(inputs / "p2/t2.nii.gz", 2)
    assert list_statuses(run_cohort(inputs, out)) == ["kept", "written"]
    assert read_column(out, "patient_id") == {"t2": "p1", "p2/t2": "p2"}


def test_a_series_keeps_its_name_when_a_study_of_the_same_day_is_added(inputs, out):
    write_series(create_scan(1), inputs / "b", StudyInstanceUID="1.2.9")
    (first,) = run_cohort(inputs, out)
    write_series(create_scan(2), inputs / "a", StudyInstanceUID="1.2.3", StudyTime="080000")
    rows = run_cohort(inputs, out)
    assert len(rows) == len(read_rows(out)) == 2
    assert first in rows


def test_a_moved_or_copied_cohort_is_done_already(inputs, out, tmp_path):
    for seed in (1, 2):
        write_scan(inputs / f"p{seed}/t2.nii.gz", seed)
        run_cohort(inputs, out)
    provider = ThresholdMasks()
    for relocate, name in ((shutil.copytree, "copy"), (shutil.move, "moved")):
        for directory in (inputs, tmp_path / name):
            if directory != inputs:
                relocate(inputs, directory)
            assert [row.case for row in run_cohort(directory, out, provider)] == ["p2/t2", "t2"]
    assert provider.calls == []


@pytest.mark.parametrize("seeds", [(0, 1, 2, 3), (0, 0, 0, 0)], ids=["different voxels", "equal voxels"])
def test_concurrent_jobs_with_equal_file_names_get_a_result_each(inputs, out, seeds):
    paths = [write_scan(inputs / f"p{index}/t2.nii.gz", seed) for index, seed in enumerate(seeds)]
    with ThreadPoolExecutor(len(paths)) as pool:
        results = list(pool.map(lambda path: run_cohort(path, out), paths))
    assert sorted(read_column(out, "patient_id").values()) == ["p0", "p1", "p2", "p3"]
    for (row,), seed in zip(results, seeds, strict=True):
        assert np.array_equal(read_volume(out / f"{row.case}.nii.gz").array, create_mask(seed).array)


def test_concurrent_jobs_with_one_scan_get_one_result(inputs, out):
    write_scan(inputs / "a.nii.gz")
    with ThreadPoolExecutor(3) as pool:
        statuses = [list_statuses(result) for result in pool.map(lambda _: run_cohort(inputs, out), range(3))]
    assert sorted(statuses) == [["kept"], ["kept"], ["written"]]
    assert list(read_rows(out)) == ["a"]


@pytest.mark.parametrize("names", [("a", "a_gland"), ("a_gland", "a"), ("b", "B")])
def test_two_cases_never_share_a_file(inputs, out, names):
    for seed, name in enumerate(names):
        assert run_cohort(write_scan(inputs / f"site{seed}/{name}.nii", seed), out, gland=True).succeeded
    paths = [file.path.casefold() for record in ResultStore(out).list_records() for file in record.files]
    assert len(set(paths)) == 4


def test_a_rerun_decodes_no_image(inputs, out, monkeypatch):
    write_scan(inputs / "a.nii.gz")
    write_series(create_scan(1), inputs / "dicom")
    write_volume(create_mask(), inputs / "outline.nii.gz")
    run_cohort(inputs, out, report=True)
    monkeypatch.setattr(Source, "read", lambda source: pytest.fail(f"{source.name} was decoded"))
    assert sorted(list_statuses(run_cohort(inputs, out, report=True))) == ["kept", "kept", "skipped"]


def test_overwrite_redoes_a_changed_scan_and_keeps_the_correction_of_an_unchanged_one(inputs, out):
    write_scan(inputs / "a.nii.gz", 0)
    write_scan(inputs / "b.nii.gz", 1)
    run_cohort(inputs, out, gland=True)
    write_scan(inputs / "a.nii.gz", 5)
    corrected = edit_mask_file(out / "b.nii.gz")
    assert isinstance(run_cohort(inputs, out).failures[0].error, OutdatedResultError)
    assert read_rows(out)["a"]["flag_codes"] == "scan_changed"
    assert list_statuses(run_cohort(inputs, out, overwrite=True)) == ["written", "kept"]
    assert np.array_equal(read_volume(out / "a.nii.gz").array, create_mask(5).array)
    assert np.array_equal(read_volume(out / "b.nii.gz").array, corrected.array)
    assert not (out / "a_gland.nii.gz").exists()


def test_another_model_is_refused_and_overwrite_backs_up_the_correction(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    corrected = edit_mask_file(out / "a.nii.gz")
    assert "made from another model" in str(run_cohort(inputs, out, ThresholdMasks("other")).failures[0].error)
    (row,) = run_cohort(inputs, out, ThresholdMasks("other"), overwrite=True)
    assert (row.model_id, row.corrected, row.review_status) == ("other", False, "unreviewed")
    assert np.array_equal(read_backups(out)[0], corrected.array)


@pytest.mark.parametrize("damage", ["no prostate", "truncated"])
def test_the_old_result_does_not_pass_for_a_changed_scan_that_fails(inputs, out, damage):
    write_scan(inputs / "b.nii.gz", 1)
    run_cohort([write_scan(inputs / "a.nii.gz"), inputs], out)
    write_volume(create_scan().with_array(create_scan().array % 1000), inputs / "a.nii.gz")
    if damage == "truncated":
        os.truncate(inputs / "a.nii.gz", 2000)
    assert not run_cohort(inputs, out, overwrite=True).succeeded
    assert (list(read_rows(out)), (out / "a.nii.gz").exists()) == (["b"], False)
    assert np.array_equal(read_backups(out)[0], create_mask().array)
    assert [(row["status"], row["case"]) for row in read_table(out / "inputs.csv")] == [
        ("failed", "a"),
        ("result", "b"),
    ]


def test_replace_changed_scans_touches_no_other_result(inputs, out):
    run_cohort([write_scan(inputs / "a.nii.gz"), write_scan(inputs / "b.nii.gz", 1)], out)
    write_scan(inputs / "a.nii.gz", 5)
    assert list_statuses(run_cohort(inputs, out, replace_changed_scans=True)) == ["written", "kept"]


def test_other_files_are_never_overwritten_silently(inputs, out):
    write_scan(inputs / "a.nii.gz")
    assert isinstance(run_cohort(inputs, inputs, overwrite=True).failures[0].error, OutputIsInputError)
    write_volume(create_mask(3), out / "a.nii.gz")
    (out / "measurements.csv").write_text("mine")
    assert isinstance(run_cohort(inputs, out).failures[0].error, OutputExistsError)
    assert np.array_equal(read_volume(out / "a.nii.gz").array, create_mask(3).array)
    assert run_cohort(inputs, out, overwrite=True).succeeded
    assert np.array_equal(read_backups(out)[0], create_mask(3).array)
    assert (out / "measurements.kept1.csv").read_text() == "mine"


def test_a_case_whose_outputs_were_deleted_leaves_the_table_and_is_segmented_again(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out)
    (out / "a.nii.gz").unlink()
    run_cohort(write_scan(inputs / "b.nii.gz", 1), out)
    assert list(read_rows(out)) == ["b"]
    assert list_statuses(run_cohort(inputs, out)) == ["written", "kept"]


def test_results_inside_the_input_directory_are_not_taken_for_scans(inputs):
    write_scan(inputs / "a.nii.gz")
    for status in ("written", "kept"):
        assert list_statuses(run_cohort(inputs, inputs / "out", probabilities=True, crop_margin=20)) == [status]


def test_flags_follow_an_edited_threshold_without_segmenting_again(inputs, out):
    run_cohort(write_scan(inputs / "a.nii.gz"), out, report=True)
    provider = ThresholdMasks(thresholds=Thresholds(low=0.99))
    assert (run_cohort(inputs, out, provider)[0].flag_codes, provider.calls) == (("low_confidence",), [])
    assert "low confidence" in (out / "a.report.html").read_text(encoding="utf-8")
    assert run_cohort(inputs, out)[0].flag_codes == ()


@pytest.mark.parametrize("content", [b"\0" * 900, b"", b"[]", b'{"format_version": 2'])
def test_a_damaged_record_is_named_and_the_rest_goes_on(inputs, out, content):
    run_cohort([write_scan(inputs / "a.nii.gz"), write_scan(inputs / "b.nii.gz", 1)], out, gland=True)
    corrected = edit_mask_file(out / "a.nii.gz")
    (out / ".crfi/cases/a.json").write_bytes(content)
    write_scan(inputs / "c.nii.gz", 2)
    (failure,) = run_cohort(inputs, out).failures
    assert (failure.name, type(failure.error), list(read_rows(out))) == ("a", DamagedRecordError, ["b", "c"])
    assert run_cohort(inputs, out, overwrite=True).succeeded
    assert list(read_rows(out)) == ["a", "b", "c"]
    assert np.array_equal(read_volume(out / ".crfi/backups/1/a.nii.gz").array, corrected.array)
    assert not (out / "a_gland.nii.gz").exists()


def test_damage_to_any_other_metadata_file_changes_no_result(inputs, out):
    write_scan(inputs / "p1/t2.nii.gz", 1)
    run_cohort(inputs, out)
    write_scan(inputs / "p2/t2.nii.gz", 2)
    write_volume(create_mask(), inputs / "outline.nii.gz")
    expected = list(run_cohort(inputs, out))
    for path in (out / ".crfi").glob("*.*"):
        path.write_bytes(b"\0" * path.stat().st_size)
    assert list(run_cohort(inputs, out)) == expected


def test_every_input_is_listed_with_its_cause_until_it_is_fixed(inputs, out):
    write_scan(inputs / "a_t2.nii.gz")
    write_scan(inputs / "a_adc.nii.gz")
    write_volume(create_scan().with_array(create_scan().array % 1000), inputs / "b_t2.nii.gz")
    (inputs / "c_t2.nii.gz").touch()
    (inputs / "d.zip").write_bytes(b"PK\3\4 truncated")
    run_cohort(inputs, out)
    run_cohort(write_scan(inputs.parent / "other/e.nii.gz", 1), out)
    listed = {os.path.basename(row["input"]): row for row in read_table(out / "inputs.csv")}
    assert {name: row["status"] for name, row in listed.items()} == {
        **dict.fromkeys(["a_t2.nii.gz", "e.nii.gz"], "result"),
        **dict.fromkeys(["b_t2.nii.gz", "c_t2.nii.gz", "d.zip"], "failed"),
        "a_adc.nii.gz": "skipped",
    }
    assert (listed["b_t2.nii.gz"]["cause"], listed["a_adc.nii.gz"]["cause"]) == ("no_prostate", "not_t2")
    assert "empty" in listed["c_t2.nii.gz"]["detail"]
    assert "Of 5 inputs, 3 failed" in (out / "methods.txt").read_text(encoding="utf-8")
    write_scan(inputs / "b_t2.nii.gz", 2)
    for name in ("c_t2.nii.gz", "d.zip"):
        (inputs / name).unlink()
    run_cohort(inputs, out)
    assert [row["status"] for row in read_table(out / "inputs.csv")] == ["skipped", "result", "result", "result"]


def test_a_file_name_in_latin_1_has_a_row_on_this_run_and_later_ones(inputs, out):
    write_scan(inputs / "a.nii.gz")
    os.rename(inputs / "a.nii.gz", bytes(inputs) + b"/M\xfcller.nii.gz")
    (inputs / os.fsdecode(b"\xe9.nii")).write_bytes(b"truncated")
    for expected in ("written", "kept"):
        assert sorted(list_statuses(run_cohort(inputs, out, report=True))) == ["failed", expected]
        assert (len(read_rows(out)), len(read_table(out / "inputs.csv"))) == (1, 2)


def test_an_interrupted_run_has_a_row_for_every_mask(inputs, out):
    def interrupt(outcome):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_cohort([write_scan(inputs / "a.nii.gz"), write_scan(inputs / "b.nii.gz", 1)], out, on_outcome=interrupt)
    assert list(read_rows(out)) == [path.name.removesuffix(".nii.gz") for path in out.glob("*.nii.gz")] == ["a"]


@pytest.mark.parametrize("order", ["567", "765", "675"])
def test_one_series_is_primary_when_a_study_is_segmented_in_several_runs(inputs, out, order):
    write_series(create_scan(1), inputs / "5", SeriesNumber=5)
    write_series(create_scan(2), inputs / "6", SeriesNumber=6)
    write_series(create_scan(3), inputs / "7", SeriesNumber=7, PixelSpacing=[3, 3])
    write_series(create_scan(4), inputs / "other", SeriesNumber=4, StudyInstanceUID="1.2.9")
    for name in ("other", *order, "5"):
        run_cohort(inputs / name, out)
    primary_numbers = [row["series_number"] for row in read_rows(out).values() if row["primary"] == "yes"]
    assert primary_numbers == ["4", "6"]


def test_overwriting_a_result_keeps_its_lesion_rows(inputs, out, tmp_path):
    mask = create_mask()
    write_volume(mask.with_array((mask.array == 1).astype(np.uint8)), tmp_path / "lesion.nii.gz")
    run_cohort(write_scan(inputs / "a.nii.gz"), out, lesions=tmp_path / "lesion.nii.gz")
    expected = read_table(out / "lesions.csv")
    assert run_cohort(inputs, out, ThresholdMasks("other"), overwrite=True).succeeded
    assert read_table(out / "lesions.csv") == expected != []
