"""The commands, with the shipped model and a real study, against DCMTK and Orthanc."""

import re
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pydicom
import pytest
import requests

from benchmarks.pacs import NODE_OPTIONS, Delivery, measure_load, run_full_disk, run_kills, wait_until_idle
from benchmarks.pacs_servers import (
    ISOLATION_COMMAND,
    NODE_PORT,
    ORTHANC_ADDRESS,
    ORTHANC_URL,
    RESULT_MODALITIES,
    copy_study,
    count_results,
    run_node,
    run_orthanc,
    send_files,
    wait_until,
)
from benchmarks.processes import find_axial_series
from tests.support import require_executable
from tests.support.cohort import read_rows, read_table
from tests.support.dicom_reports import dump_report, get_table_numbers, list_validator_errors, parse_report_numbers
from tests.support.pacs import start_node

WEB_URL = f"{ORTHANC_URL}/dicom-web"


def test_in_a_network_namespace(data):
    """Debian's Orthanc listens on every interface, so the `check_` functions run where there is only loopback."""
    for program in ("unshare", "ip", "Orthanc", "dcmdump"):
        require_executable(program)
    if subprocess.run([*ISOLATION_COMMAND, "true"], check=False).returncode:
        pytest.skip("needs permission to create network and mount namespaces")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", __file__, "-o", "python_functions=check_"]
    process = subprocess.run([*ISOLATION_COMMAND, *command], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "7 passed" in process.stdout


@pytest.fixture(scope="module")
def study(data):
    return data / "dicom/ProstateX-0001"


@pytest.fixture(scope="module")
def small_series(data, tmp_path_factory):
    """The central 96 mm of an axial T2, at half its resolution."""
    directory = tmp_path_factory.mktemp("series")
    for path in find_axial_series(data).iterdir():
        image = pydicom.dcmread(path)
        pixels = image.pixel_array[96:288:2, 96:288:2]
        image.PixelData, (image.Rows, image.Columns) = pixels.tobytes(), pixels.shape
        image.PixelSpacing = [2 * spacing for spacing in image.PixelSpacing]
        image.save_as(directory / path.name)
    return directory


def upload_files(paths, **options):
    for path in paths:
        requests.post(f"{ORTHANC_URL}/instances", path.read_bytes(), timeout=60, **options).raise_for_status()


def check_results_reach_the_study_and_are_not_processed_again(study, tmp_path):
    paths = sorted(study.rglob("*.dcm"))
    study_uid = pydicom.dcmread(paths[0]).StudyInstanceUID
    with run_orthanc(tmp_path / "orthanc"), run_node(tmp_path / "out", tmp_path / "log.txt", *NODE_OPTIONS) as node:
        assert send_files(paths) == paths
        wait_until_idle(node, 300)
        assert count_results() == {(study_uid, modality): 2 for modality in RESULT_MODALITIES}
        study_ids = requests.get(f"{ORTHANC_URL}/studies", timeout=60).json()
        requests.post(f"{ORTHANC_URL}/modalities/crfi/store", json=study_ids, timeout=300).raise_for_status()
        assert not node.has_pending_studies()
        assert not find_spec("onnxruntime") or "libtorch" not in Path(f"/proc/{node.process.pid}/maps").read_text()
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(60) == 0
    assert node.log_path.read_text().count("routed back") == 6
    assert [list_validator_errors(path) for path in node.output_directory.glob("*.dcm")] == [[]] * 6
    for name, row in read_rows(node.output_directory).items():
        assert parse_report_numbers(dump_report(node.output_directory / f"{name}.sr.dcm")) == get_table_numbers(row)


def check_concurrent_senders(small_series, tmp_path):
    assert measure_load(small_series, tmp_path, 8)[0] == Delivery(8, 0, 0, 0)


def check_kills_and_a_destination_that_is_down(small_series, tmp_path):
    assert run_kills(small_series, tmp_path, 2) == Delivery(2, 0, 0, 0)


def check_full_disk(small_series, tmp_path):
    assert run_full_disk(small_series, tmp_path) == Delivery(2, 0, 0, 0)
    log = (tmp_path / "log.txt").read_text()
    assert "status A700" in log
    assert "No space left on device" in log


def check_segment_from_and_to_dicomweb(crfi, data, study, small_series, tmp_path, monkeypatch):
    output = tmp_path / "out"
    study_uid = pydicom.dcmread(next(study.rglob("*.dcm"))).StudyInstanceUID
    paths = [*study.rglob("*.dcm"), *copy_study(small_series, tmp_path / "P2")]
    paths += (data / "dicom/QIN-PROSTATE-001").rglob("*.dcm")
    monkeypatch.setattr("crfi_monai.pacs.retrieval._PAGE_SIZE", 2)
    settings = {"AuthenticationEnabled": True, "RegisteredUsers": {"alice": "secret"}}
    with run_orthanc(tmp_path / "orthanc", **settings):
        upload_files(paths, auth=("alice", "secret"))
        refused = crfi("segment", WEB_URL, "-o", output)
        assert (refused.status, "CRFI_SOURCE_USERNAME" in refused.err) == (1, True)
        for prefix in ("CRFI_SOURCE", "CRFI_DESTINATION"):
            monkeypatch.setenv(f"{prefix}_USERNAME", "alice")
            monkeypatch.setenv(f"{prefix}_PASSWORD", "secret")

        for query, expected_count in (("PatientID=P2", 1), ("StudyDate=20110101-20111231", 3)):
            assert crfi("segment", f"{WEB_URL}/studies?{query}", "--dry-run").out.count("take ") == expected_count
        assert "no study matches" in crfi("segment", f"{WEB_URL}/studies?PatientID=none", "-o", output).err
        assert not output.exists()

        result = crfi("segment", f"{WEB_URL}/studies/{study_uid}", "-o", output, "--adc", "--destination", WEB_URL)
        assert result.status == 0, result.err
        retrieved = {pydicom.dcmread(path).SeriesNumber for path in output.glob(".crfi/pacs/retrieved/*/*/*")}
        assert retrieved == {6, 8, 10}
        assert all(row["gland_adc_mean"] for row in read_rows(output).values())

        rerun = crfi("segment", WEB_URL, "-o", output, "--destination", WEB_URL)
        assert "1 written, 2 done before" in rerun.err
        assert (rerun.status, "has no axial T2" in rerun.err) == (1, True)
        assert "no_t2" in [entry["cause"] for entry in read_table(output / "inputs.csv")]
        assert (result.err.count("Sent "), rerun.err.count("Sent ")) == (6, 3)
        assert "secret" not in result.err + rerun.err
        statistics = requests.get(f"{ORTHANC_URL}/statistics", auth=("alice", "secret"), timeout=60).json()
        assert statistics["CountInstances"] == len(paths) + 9
    with run_orthanc(tmp_path / "orthanc", LimitFindResults=1):
        truncated = crfi("segment", f"{WEB_URL}/studies/{study_uid}", "--dry-run")
        assert (truncated.status, "lists 2 of its 12 series" in truncated.out) == (1, True)


def check_segment_sends_later_what_it_could_not_send(crfi, small_series, tmp_path):
    arguments = ("segment", small_series, "-o", tmp_path / "out", "--destination", ORTHANC_ADDRESS)
    result = crfi(*arguments)
    assert (result.status, "3 files are not sent" in result.err) == (1, True)
    with run_orthanc(tmp_path / "orthanc"):
        assert crfi(*arguments).status == 0
        assert sorted(count_results().values()) == [1, 1, 1]


def check_the_documented_routing_script(small_series, tmp_path):
    page = (Path(__file__).parents[2] / "docs/pacs.md").read_text(encoding="utf-8")
    (tmp_path / "crfi.lua").write_text(re.search(r"```lua\n(.*?)```", page, re.DOTALL)[1])
    settings = {"LuaScripts": [str(tmp_path / "crfi.lua")], "StableAge": 2}
    with run_orthanc(tmp_path / "orthanc", **settings), start_node(tmp_path / "out", port=NODE_PORT) as node:
        upload_files(small_series.iterdir())
        wait_until(lambda: len(list(node.directory.glob(".crfi/pacs/images/*/*/[!.]*"))) == 19, 60)
