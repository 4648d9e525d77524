import os
import time

import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage

from benchmarks.pacs_servers import wait_until
from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.pacs.prefetch import PrefetchedMasks
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    ThresholdMasks,
    create_mask,
    create_scan,
    measure_volume,
    read_rows,
    read_table,
    run_cohort,
)
from tests.support.dicom import create_enhanced_image, create_slices, write_images
from tests.support.pacs import StorageScp, start_node

CASE = "P1_20240105_5"
ALL_MODALITIES = ["OT", "SEG", "SR"]


def test_a_study_is_segmented_sent_once_and_reviewable(tmp_path, slices, pacs, log):
    with start_node(tmp_path, pacs.address) as node:
        for _ in range(2):
            assert node.send(slices) == [0] * 16
            node.wait_until_idle()
        assert len(node.provider.calls) == 1
        assert pacs.modalities == ALL_MODALITIES
        assert {dataset.StudyInstanceUID for dataset in pacs.received} == {slices[0].StudyInstanceUID}
        assert np.array_equal(ResultStore(tmp_path).read_scan(CASE).array, create_scan().array)

        assert node.send(pacs.received) == [0] * 3
        assert node.node.is_idle
        assert len(node.list_images()) == 16
    assert log.text.count("routed back") == 3


def test_a_study_waits_for_its_idle_timeout(tmp_path, slices):
    with start_node(tmp_path, idle_timeout=1) as node, node.process_in_background():
        node.send([create_enhanced_image(slices)])
        wait_until(lambda: node.node.is_idle, 60)
        assert len(node.provider.calls) == 1
    assert (tmp_path / f"{CASE}.nii.gz").stat().st_mtime - node.list_images()[0].stat().st_mtime > 0.95


def test_a_prefetched_mask_is_used_only_for_the_same_scan(tmp_path, slices):
    write_images(slices[:8], tmp_path / "in")
    masks = PrefetchedMasks(provider := ThresholdMasks())
    with discover_inputs([tmp_path / "in"]) as plan:
        masks.prefetch_masks(plan.sources)
    assert len(provider.calls) == 1
    write_images(slices[8:], tmp_path / "in")
    assert round(run_cohort(tmp_path / "in", tmp_path / "a", masks)[0].gland_ml, 1) == measure_volume(create_mask())
    with discover_inputs([tmp_path / "in"]) as plan:
        masks.prefetch_masks(plan.sources)
    assert run_cohort(tmp_path / "in", tmp_path / "b", masks).succeeded
    assert len(provider.calls) == 3


@pytest.mark.parametrize(
    ("indices", "expected_message"),
    [
        (range(8), "cut off"),
        (range(13), "cut off"),
        (range(4, 16), "has 12 of at least 16 instances"),
        (range(0, 16, 2), "its headers state 4.0 mm"),
        ([*range(7), *range(8, 16)], "has a gap"),
        (range(3), "only 3 slices"),
    ],
    ids=["half", "all_of_the_gland", "no_start", "interleaved", "gap", "three"],
)
def test_a_series_in_two_parts_gives_one_result(tmp_path, slices, pacs, log, indices, expected_message):
    with start_node(tmp_path, pacs.address) as node:
        node.send([slices[index] for index in indices])
        node.process_studies()
        assert expected_message in log.text
        assert all(record.flags for record in ResultStore(tmp_path).list_records())
        node.send([image for index, image in enumerate(slices) if index not in indices])
        node.wait_until_idle()
    (row,) = read_rows(tmp_path).values()
    assert (float(row["gland_ml"]), row["flags"]) == (measure_volume(create_mask()), "")
    assert pacs.modalities == ALL_MODALITIES
    assert not any("FLAGGED" in dataset.SeriesDescription for dataset in pacs.received)
    assert [entry["status"] for entry in read_table(tmp_path / "inputs.csv")] == ["result"]


def test_a_series_that_stays_cut_off_is_sent_flagged(tmp_path, slices, pacs):
    with start_node(tmp_path, pacs.address, partial_timeout=0.1) as node:
        node.send(slices[:8])
        node.wait_until_idle()
    assert ["FLAGGED" in dataset.SeriesDescription for dataset in pacs.received] == [True] * 3
    assert read_rows(tmp_path)[CASE]["gland_ml"] == ""


def test_a_better_series_that_arrives_late_becomes_the_primary_one(tmp_path, slices):
    scan = create_scan(1)
    finer = Volume(scan.array.repeat(2, 0).repeat(2, 1), scan.affine / [2, 2, 1, 1])
    with start_node(tmp_path) as node:
        for images in (slices, create_slices(finer, SeriesNumber=7)):
            node.send(images)
            node.wait_until_idle()
    records = ResultStore(tmp_path).list_records()
    assert {record.identity.series_number: record.identity.primary for record in records} == {"5": False, "7": True}


def test_unusable_studies_are_logged_and_the_node_continues(tmp_path, slices, log):
    ct = create_slices(create_scan(), PatientID="CT1", Modality="CT", SOPClassUID=CTImageStorage)
    t1 = create_slices(create_scan(), PatientID="T1", EchoTime=10, SeriesDescription="t1 of Testname")
    with start_node(tmp_path) as node:
        assert node.send([*slices, *ct[:2], *t1[:6]]) == [0] * 24
        node.wait_until_idle()
    assert "CT, not MR" in log.text
    assert "not T2-weighted (TE 10 ms)" in log.text
    assert list(read_rows(tmp_path)) == [CASE]


def test_a_restart_finishes_pending_studies_and_queued_results(tmp_path, slices, log):
    with StorageScp().serve() as pacs:
        pass
    with start_node(tmp_path, pacs.address) as node:
        node.send(slices)
        with pytest.raises(InputError, match="another DICOM node"), start_node(tmp_path):
            pass
    with start_node(tmp_path, pacs.address) as node:
        node.process_studies()
        wait_until(lambda: "the connection failed" in log.text, 60)
    with StorageScp().serve() as other_pacs, start_node(tmp_path, other_pacs.address) as node:
        node.wait_until_idle()
    assert other_pacs.modalities == ALL_MODALITIES
    assert pydicom.dcmread(tmp_path / f"{CASE}.sr.dcm").SOPInstanceUID in [
        dataset.SOPInstanceUID for dataset in other_pacs.received
    ]


def test_a_study_that_keeps_crashing_the_node_does_not_block_others(tmp_path, slices, log):
    with start_node(tmp_path) as node:
        node.send(create_slices(create_scan(1), PatientID="P2"))
    os.truncate(next(tmp_path.glob(".crfi/pacs/pending/*")), 5)
    with start_node(tmp_path) as node, node.process_in_background():
        node.send(slices)
        wait_until((tmp_path / "measurements.csv").exists, 60)
    assert list(read_rows(tmp_path)) == [CASE]
    assert "postponed" in log.text


def test_expired_images_are_deleted_and_results_stay(tmp_path, slices):
    with start_node(tmp_path) as node:
        node.send(slices)
        node.wait_until_idle()
        (expired_directory,) = tmp_path.glob(".crfi/pacs/images/*")
        os.utime(expired_directory, (time.time() - 31 * 86_400,) * 2)
        node.send(create_slices(create_scan(1), PatientID="P2"))
        node.wait_until_idle()
        assert not expired_directory.exists()
        assert len(node.list_images()) == 16
    assert len(read_rows(tmp_path)) == 2
