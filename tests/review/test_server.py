import io
import re
import shutil
import subprocess
import sys

import httpx
import numpy as np
import pytest
from PIL import Image

from crfi_monai.io import read_volume, write_volume
from crfi_monai.io.labels import read_labels
from crfi_monai.review.access import MAX_REQUEST_BYTES
from crfi_monai.review.encoding import encode_mask
from tests.support import read_measurements
from tests.support.dicom import write_series


def clear_largest_slice(mask):
    array = mask.lps.array.copy()
    array[..., np.count_nonzero(array, axis=(0, 1)).argmax()] = 0
    return mask.with_array(mask.from_lps(array))


def save_mask(server, name, mask):
    revision = server.store.read_record(name).revision
    return server.send_request("PUT", "mask", name, json={"revision": revision, "mask": encode_mask(mask)})


def save_review(server, name, **fields):
    revision = server.store.read_record(name).revision
    return server.send_request("PUT", "review", name, json={"revision": revision, **fields})


def test_requests_need_the_token_a_loopback_host_and_the_same_origin(server):
    for path in ("/", "/api/cases", "/api/scan?name=a", "/api/cases?token=é", "/docs"):
        assert server.client.get(path).status_code == 403
    assert server.client.put("/api/review?name=a", json={"revision": 1, "status": "rejected"}).status_code == 403
    for headers in (
        {"Host": "example.org"},
        {"Host": f"localhost.example.org:{server.port}"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert server.send_request("GET", "cases", headers=headers).status_code == 403
    tunnel_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    response = server.send_request("GET", "cases", headers=tunnel_headers)
    assert response.status_code == 200
    assert response.headers["Cache-Control"] == "no-store"
    assert server.url.startswith("http://127.0.0.1:")
    assert server.store.read_record("a").review.status == "unreviewed"


def test_invalid_requests_are_refused_and_change_nothing(server):
    record = server.store.read_record("a")
    runs = server.send_request("GET", "case", "a").json()["mask"]
    for method, endpoint, body, status_code, message in (
        ("PUT", "mask", {"mask": []}, 400, "must be pairs"),
        ("PUT", "mask", {"mask": [1, 2**70]}, 400, "must be pairs"),
        ("PUT", "mask", {"mask": [3, sum(runs[1::2])]}, 400, "has 2 classes"),
        ("PUT", "mask", {"mask": [0, -1]}, 422, "body.mask.1"),
        ("PUT", "mask", {"mask": runs, "revision": 99}, 409, "revision"),
        ("PUT", "review", {"status": "approved"}, 422, "body.status"),
        ("PUT", "review", {"comment": "x" * 10_001}, 422, "body.comment"),
        ("POST", "click", {"mask": runs, "voxel": [104, 0, 0], "label": 1}, 400, "outside the scan"),
        ("POST", "click", {"mask": runs, "voxel": [0, 0, 0], "label": 3}, 400, "has 2 classes"),
    ):
        response = server.send_request(method, endpoint, "a", json={"revision": record.revision, **body})
        assert (response.status_code, message in response.text) == (status_code, True), response.text
    assert server.send_request("PUT", "mask", "a", content=bytes(MAX_REQUEST_BYTES + 1)).status_code == 413
    assert server.send_request("PUT", "mask", "a", content=iter([b"{}"])).status_code == 411
    for name in ("missing", "../cases/a", "", "a\0"):
        assert server.send_request("GET", "case", name).status_code == 404
    assert server.store.read_record("a") == record


def test_correction_reaches_the_files_and_the_table_and_keeps_the_model_mask(server, results):
    model_mask = read_volume(results / "b.nii.gz")
    corrected = clear_largest_slice(model_mask)
    assert save_mask(server, "b", corrected).json()["status"] == "corrected"
    assert save_review(server, "b", status="accepted").json()["status"] == "corrected"
    assert save_review(server, "a", comment="=1+1").json()["status"] == "unreviewed"
    assert save_review(server, "a", status="rejected").json()["comment"] == "=1+1"
    server.stop()

    assert np.array_equal(read_volume(results / "b.nii.gz").array, corrected.array)
    assert np.array_equal(server.store.read_model_mask("b").array, model_mask.array)
    rows = read_measurements(results)
    assert float(rows["b"]["gland_ml"]) == pytest.approx(np.count_nonzero(corrected) * corrected.voxel_ml, abs=0.06)
    assert (rows["b"]["review_status"], rows["b"]["reviewer"]) == ("corrected", "tester")
    assert rows["b"]["reviewed_at"]
    assert rows["a"]["review_status"] == "rejected"
    assert not rows["a"]["review_comment"].startswith("=")


def test_edit_by_another_program_is_shown_and_not_overwritten(server, results):
    detail = server.send_request("GET", "case", "a").json()
    edited = clear_largest_slice(read_volume(results / "a.nii.gz"))
    write_volume(edited, results / "a.nii.gz")
    update = {"revision": detail["summary"]["revision"], "mask": [0, edited.array.size]}
    assert server.send_request("PUT", "mask", "a", json=update).status_code == 409
    reopened = server.send_request("GET", "case", "a").json()
    assert (reopened["mask"], reopened["model_mask"]) == (encode_mask(edited), detail["mask"])


@pytest.mark.parametrize("input_name", ["dicom", "dicom.zip"])
def test_dicom_input_is_shown_and_its_seg_is_rewritten(start_server, segment, small_phantom, tmp_path, input_name):
    write_series(small_phantom.scan, tmp_path / "dicom")
    shutil.make_archive(tmp_path / "dicom", "zip", tmp_path / "dicom")
    results = tmp_path / "results"
    assert segment(tmp_path / input_name, "-o", results, "--format", "dicom-seg").status == 0
    server = start_server(results)
    [name] = (case["name"] for case in server.send_request("GET", "cases").json()["cases"])
    voxels = np.frombuffer(server.send_request("GET", "scan", name).content, "<u2")
    assert np.corrcoef(voxels, small_phantom.scan.lps.array.ravel("F"))[0, 1] > 0.99
    assert Image.open(io.BytesIO(server.send_request("GET", "thumbnail", name).content)).format == "JPEG"
    corrected = clear_largest_slice(server.store.read_mask(name))
    assert save_mask(server, name, corrected).status_code == 200
    server.stop()
    seg_path = results / server.store.read_record(name).get_file("dicom-seg")
    assert np.array_equal(read_labels(seg_path, grid=corrected).volume.array, corrected.array)


def test_killed_server_loses_nothing_and_the_next_one_completes_the_outputs(start_server, results):
    corrected = clear_largest_slice(read_volume(results / "a.nii.gz"))
    command = [sys.executable, "-m", "crfi_monai", "review", results, "--port", "0", "--reviewer", "second"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url, token = re.search(r"(http://\S+)\?token=(\S+)", process.stdout.readline()).groups()
            with httpx.Client(base_url=base_url, params={"token": token, "name": "a"}, trust_env=False) as client:
                revision = client.get("api/case", timeout=60).json()["summary"]["revision"]
                update = {"revision": revision, "mask": encode_mask(corrected)}
                client.put("api/mask", json=update, timeout=60).raise_for_status()
        finally:
            process.kill()
    start_server(results).stop()
    assert np.array_equal(read_volume(results / "a.nii.gz").array, corrected.array)
    assert read_measurements(results)["a"]["reviewer"] == "second"


def test_command_reports_a_missing_directory_and_a_used_port(crfi, server, results, tmp_path):
    outcome = crfi("review", tmp_path / "missing")
    assert (outcome.status, "holds no results" in outcome.err) == (1, True)
    assert not (tmp_path / "missing").exists()
    for port in (server.port, 70_000):
        outcome = crfi("review", results, "--port", port)
        assert (outcome.status, "--port" in outcome.err) == (1, True)
