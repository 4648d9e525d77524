"""The store's interface, as the review page uses it."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from crfi_monai import InputError
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.results.errors import DamagedRecordError, RevisionConflictError, ScanUnavailableError, UnknownCaseError
from crfi_monai.results.record_format import decode_record, encode_record
from crfi_monai.results.records import ReviewStatus
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    clear_slices,
    create_mask,
    create_scan,
    edit_mask_file,
    measure_volume,
    read_backups,
    read_rows,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series


@pytest.fixture
def store(tmp_path):
    run_cohort(write_scan(tmp_path / "in/a.nii.gz"), tmp_path / "out", formats=["nifti", "nrrd"], report=True)
    return ResultStore(tmp_path / "out")


def test_a_correction_is_durable_at_once_and_reaches_every_output_on_request(store):
    mask = clear_slices(create_mask(), 2)
    record = store.save_correction("a", mask, expected_revision=1, reviewer="R1")
    assert (record.revision, record.is_corrected, record.has_stale_outputs) == (2, True, True)
    assert record.measurements.gland_ml == pytest.approx(measure_volume(mask), abs=0.05)

    reopened = ResultStore(store.directory)
    assert np.array_equal(reopened.read_mask("a").array, mask.array)
    assert not reopened.rewrite_outputs("a").has_stale_outputs
    reopened.write_tables()
    for name in ("a.nii.gz", "a.seg.nrrd"):
        assert np.array_equal(read_volume(store.directory / name).array, mask.array)
    assert np.array_equal(reopened.read_model_mask("a").array, create_mask().array)
    assert f"<dd>{measure_volume(mask)}</dd>" in (store.directory / "a.report.html").read_text(encoding="utf-8")
    row = read_rows(store.directory)["a"]
    assert [row[column] for column in ("corrected", "review_status", "reviewer", "gland_ml_low")] == [
        "yes",
        "corrected",
        "R1",
        "",
    ]


def test_undoing_a_correction_restores_the_models_record(store):
    original = store.read_record("a")
    empty = store.save_correction("a", create_mask().with_array(np.zeros_like(create_mask().array)))
    assert empty.measurements.gland_ml is None
    assert not store.rewrite_outputs("a").has_stale_outputs
    record = store.save_correction("a", create_mask())
    assert (record.is_corrected, record.review.status) == (False, ReviewStatus.UNREVIEWED)
    assert (record.flags, record.measurements, record.intervals) == (
        original.flags,
        original.measurements,
        original.intervals,
    )
    assert len(list((store.directory / ".crfi/masks").iterdir())) == 1


def test_of_concurrent_corrections_of_one_revision_exactly_one_is_saved(store):
    def save(count):
        try:
            ResultStore(store.directory).save_correction("a", clear_slices(create_mask(), count), expected_revision=1)
        except RevisionConflictError:
            return None
        return count

    with ThreadPoolExecutor(4) as pool:
        (saved,) = filter(None, pool.map(save, range(1, 5)))
    assert np.array_equal(store.read_mask("a").array, clear_slices(create_mask(), saved).array)


def test_an_edited_file_is_a_new_revision_and_neither_correction_is_lost(store):
    first = clear_slices(create_mask(), 3)
    store.save_correction("a", first)
    edited = edit_mask_file(store.directory / "a.seg.nrrd")
    assert np.array_equal(store.read_mask("a").array, edited.array)
    with pytest.raises(RevisionConflictError):
        store.save_correction("a", first, expected_revision=2)
    store.save_correction("a", clear_slices(create_mask(), 2), expected_revision=3)
    store.rewrite_outputs("a")
    backups = read_backups(store.directory)
    assert all(any(np.array_equal(mask.array, backup) for backup in backups) for mask in (first, edited))


def test_a_review_keeps_its_comment_as_text_and_survives_a_correction(store):
    store.set_review("a", "rejected", comment="=1+1", reviewer="R2", expected_revision=1)
    with pytest.raises(RevisionConflictError):
        store.set_review("a", "accepted", expected_revision=1)
    store.save_correction("a", clear_slices(create_mask()), reviewer="R3")
    store.rewrite_outputs("a")
    store.write_tables()
    row = read_rows(store.directory)["a"]
    assert (row["review_status"], row["review_comment"], row["reviewer"]) == ("rejected", "'=1+1", "R3")
    assert row["reviewed_at"].endswith("+00:00")
    for page in ("a.report.html", "index.html"):
        assert "rejected" in (store.directory / page).read_text(encoding="utf-8")


def test_an_invalid_correction_is_refused(store):
    mask = create_mask()
    for invalid in (
        mask.with_array(mask.array * 2),
        Volume(mask.array[1:], mask.affine),
        Volume(mask.array, np.eye(4)),
    ):
        with pytest.raises(InputError, match="corrected mask"):
            store.save_correction("a", invalid)
    assert store.read_record("a").revision == 1


@pytest.mark.parametrize("kind", ["file", "dicom", "zip"])
def test_a_scan_can_be_read_again_until_it_moves(tmp_path, kind):
    inputs = tmp_path / "in"
    write_scan(inputs / "a.nii.gz") if kind == "file" else write_series(create_scan(), inputs)
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
            for path in inputs.iterdir():
                archive.write(path, path.name)
        inputs = tmp_path / "study.zip"
    (row,) = run_cohort(inputs, tmp_path / "out")
    store = ResultStore(tmp_path / "out")
    assert np.array_equal(store.read_scan(row.case).array, create_scan().array)
    moved = shutil.move(inputs, tmp_path / f"moved_{inputs.name}")
    with pytest.raises(ScanUnavailableError, match="is not where it was segmented from"):
        store.read_scan(row.case)
    assert np.array_equal(store.read_mask(row.case).array, create_mask().array)
    assert run_cohort(moved, tmp_path / "out").outcomes[0].status == "kept"
    assert np.array_equal(store.read_scan(row.case).array, create_scan().array)


def test_a_changed_scan_is_not_served(store, tmp_path):
    write_volume(create_scan(1), tmp_path / "in/a.nii.gz")
    with pytest.raises(ScanUnavailableError, match="has changed"):
        store.read_scan("a")


@pytest.mark.parametrize("name", ["b", "", "../cases/a", "/etc/a", "a\0"])
def test_an_unknown_case_is_refused(store, name):
    with pytest.raises(UnknownCaseError):
        store.set_review(name, "accepted")


def test_a_record_survives_json(store):
    store.set_review("a", "accepted", comment="ok")
    record = store.read_record("a")
    assert decode_record("a", json.loads(json.dumps(encode_record(record)))) == record


@pytest.mark.parametrize(
    "change",
    [
        {"format_version": 3},
        {"measurements": {"gland_ml": "large"}},
        {"files": [{"kind": "nifti", "path": "../a.nii.gz"}]},
        {"mask_digest": "../../x"},
        {"review": None},
    ],
)
def test_an_invalid_record_is_named_and_left_out(store, change):
    path = store.directory / ".crfi/cases/a.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DamagedRecordError, match="a: its record"):
        store.read_record("a")
    assert store.list_records() == []


def test_reading_writes_nothing(tmp_path):
    assert ResultStore(tmp_path / "absent").list_records() == []
    assert list(tmp_path.iterdir()) == []
