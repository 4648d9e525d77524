"""One cohort, several workers."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai import InputError
from crfi_monai.discovery.sources import Source
from crfi_monai.pipelines.sharding import Shard
from tests.support.cohort import list_statuses, read_rows, read_table, run_cohort, write_scan
from tests.support.server import find_free_port

NAMES = [f"case{index}" for index in range(5)]


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate(NAMES):
        write_scan(tmp_path / f"in/{name}.nii", seed)
    return tmp_path / "in"


@given(st.sets(st.text(min_size=1), max_size=20), st.integers(1, 7), st.randoms())
def test_shards_cover_a_cohort_once_whatever_order_each_worker_lists_it_in(names, count, random):
    sources = [Source(name, name) for name in names]
    shards = [Shard(index, count).select_sources(random.sample(sources, len(sources))) for index in range(count)]
    assert sorted(source.name for shard in shards for source in shard) == sorted(names)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_the_shards_of_an_array_share_one_table_and_one_list_of_failures(scans, tmp_path):
    (scans / "case9.nii").write_bytes(b"not a scan")
    assert list_statuses(run_cohort(scans, tmp_path / "out", shard="1/2")) == ["written", "written", "failed"]
    assert list_statuses(run_cohort(scans, tmp_path / "out", shard="0/2")) == ["written"] * 3
    assert list(read_rows(tmp_path / "out")) == NAMES
    assert [row["status"] for row in read_table(tmp_path / "out/inputs.csv")] == ["failed", *["result"] * 5]


def test_under_torchrun_one_failure_stops_no_other_rank(scans, tmp_path):
    run_cohort(scans, tmp_path / "masks")
    (scans / "case0.nii").write_bytes(b"not a scan")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    export = ["-m", "crfi_monai", "export", scans, tmp_path / "masks", "-o", tmp_path / "out"]
    command = [*torchrun, f"--master_port={find_free_port()}", *export]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode != 0
    assert process.stderr.count("case0.nii: is truncated") == 1
    assert sorted(process.stdout.split()) == [str(tmp_path / "out" / f"{name}.nii.gz") for name in NAMES[1:]]
    assert list(read_rows(tmp_path / "out")) == NAMES[1:]
    assert not list((tmp_path / "out").glob("*kept*"))


def test_a_job_without_cases_succeeds_and_a_slurm_array_alone_changes_nothing(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "4")
    assert run_cohort(scans / "case0.nii", tmp_path / "out", shard="3/4").succeeded
    assert not (tmp_path / "out").exists()
    assert list_statuses(run_cohort(scans / "case0.nii", tmp_path / "out")) == ["written"]


@pytest.mark.parametrize("shard", ["2/2", "1", "0/0", "/8", "a/b"])
def test_an_invalid_shard_is_refused(tmp_path, shard):
    with pytest.raises(InputError, match="K from 0 to N - 1"):
        Shard.from_option(shard, [], tmp_path)


def test_workers_may_not_write_among_the_scans(scans):
    with pytest.raises(InputError, match="among the scans"):
        run_cohort(scans, scans / "out", shard="0/2")
