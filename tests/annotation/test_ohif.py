"""OHIF in a real browser, and the datastore, over a real DICOMweb server."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import requests
from PIL import Image

from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.labels import read_labels
from tests.support import require_executable
from tests.support.browser import browser
from tests.support.monai_label import start_crfi_serve
from tests.support.server import find_free_port, run_server

PZ, TZ = "PZ (peripheral zone)", "TZ (transition zone)"


def test_dicomweb_in_a_network_namespace(data):
    """Debian's Orthanc listens on every interface, so the `check_` functions run where there is only loopback."""
    if subprocess.run([require_executable("unshare"), "-n", "true"], check=False).returncode:
        pytest.skip("needs permission to create a network namespace")
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--tb=short", __file__, "-o", "python_functions=check_"]
    command = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *pytest_command]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "2 passed" in process.stdout


@pytest.fixture(scope="module")
def study(data):
    return data / "dicom/ProstateX-0001"


@pytest.fixture(scope="module")
def series(study):
    """Each series of the study by its number. 6 and 10 are axial T2."""
    return {entry.number: entry for entry in find_series(sorted(study.rglob("*.dcm")))}


@pytest.fixture(scope="module")
def result(shipped, study):
    return shipped(study, series_number=6)


@pytest.fixture(scope="module")
def orthanc_url(study, series, result, tmp_path_factory):
    """An Orthanc that holds the study and the SEG that `crfi segment` writes for series 6."""
    port, directory = find_free_port(), tmp_path_factory.mktemp("orthanc")
    settings = {
        "HttpPort": port,
        "DicomServerEnabled": False,
        "StorageDirectory": str(directory),
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (directory / "orthanc.json").write_text(json.dumps(settings))
    write_seg(result.mask, series[6], directory / "seg.dcm", result.scheme, MaskProvenance())
    url = f"http://127.0.0.1:{port}"
    with run_server(
        [require_executable("Orthanc"), directory / "orthanc.json"], f"{url}/system", directory / "log.txt"
    ):
        for path in (*study.rglob("*.dcm"), directory / "seg.dcm"):
            requests.post(f"{url}/instances", path.read_bytes(), timeout=60).raise_for_status()
        yield url


@pytest.fixture(scope="module")
def client(orthanc_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    with start_crfi_serve(f"{orthanc_url}/dicom-web", directory, "--app-dir", directory / "app") as client:
        yield client


def get_tinted_pixels(page):
    """Return the coordinates of the pixels that have PZ's red, and of those that have TZ's blue."""
    red, _, blue = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int).T[:, 400:1100, 100:700]
    return [np.argwhere(tinted) + np.array([400, 100]) for tinted in (red > blue + 30, blue > red + 30)]


def run_model(page, title, is_rendered):
    """Press the button `title`, and return the tinted pixels as soon as they satisfy `is_rendered`."""
    with page.expect_response("**/infer/**") as response:
        page.get_by_title(title, exact=True).click()
    assert response.value.ok
    for _ in range(30):
        page.wait_for_timeout(2000)
        if is_rendered(*(pixels := get_tinted_pixels(page))):
            break
    return pixels


def annotate_in_ohif(page, url):
    page.get_by_text("Confirm and Hide").click()
    page.locator("#monailabelServerURL").fill(f"{url}/")
    page.wait_for_load_state("networkidle")
    page.wait_for_timeout(5000)
    page.locator(".settingsTable button").click()
    page.get_by_text("Auto-Segmentation").wait_for()
    page.wait_for_timeout(2000)
    page.mouse.dblclick(440, 200)
    pz, tz = run_model(page, "Run Segmentation", lambda pz, tz: min(len(pz), len(tz)) > 1500)
    if os.environ.get("CRFI_SCREENSHOT"):
        page.screenshot(path=os.environ["CRFI_SCREENSHOT"], quality=80)
    # In this window the gland spans about these pixels, and PZ lies below TZ.
    assert min(len(pz), len(tz)) > 1500
    assert (np.percentile([*pz, *tz], 1, axis=0) > (640, 380)).all()
    assert (np.percentile([*pz, *tz], 99, axis=0) < (870, 540)).all()
    assert pz[:, 1].mean() > tz[:, 1].mean()

    page.get_by_text("Point Prompts").click()
    for label, point in ((TZ, (750, 460)), ("background", (750, 420)), (PZ, (690, 495))):
        page.get_by_role("cell", name=label).first.click()
        page.mouse.click(*point)
        page.wait_for_timeout(500)
    _, corrected = run_model(page, "Run PointPrompts", lambda _, new_tz: [750, 420] not in new_tz.tolist())
    assert [750, 420] in tz.tolist()
    assert [750, 420] not in corrected.tolist()
    assert len(corrected) > len(tz) / 3


def check_ohif(client, series):
    query = f"StudyInstanceUIDs={series[6].study_uid}&SeriesInstanceUIDs={series[6].series_uid}"
    with browser(1500, 850) as page:
        page.set_default_timeout(120_000)
        page.goto(f"{client.url}/ohif/monai-label?{query}")
        annotate_in_ohif(page, client.url)


def check_datastore(client, orthanc_url, series, result, tmp_path):
    def get_counts():
        status = client.request("GET", "/datastore/").json()
        return status["total"], status["completed"]

    image_id = series[6].series_uid
    assert get_counts() == (2, 0)
    assert {client.get_next_sample()["id"] for _ in range(2)} == {image_id, series[10].series_uid}
    other_series = next(entry for number, entry in series.items() if number not in (6, 10))
    assert "has no axial T2" in client.request_inference(other_series.series_uid).json()["detail"]
    assert "has no series" in client.request_inference("1.2.3").json()["detail"]
    mask = client.get_mask(image_id)
    assert np.array_equal(mask.array, result.array)

    assert "original" in client.request("GET", "/datastore/?output=all").json()["objects"][image_id]["labels"]
    assert np.array_equal(client.download_label(image_id, "original").array, result.array)
    assert "there are 0" in client.request_training().json()["detail"]

    corrections = [mask.with_array(np.roll(mask.array, shift, 0)) for shift in (1, 2)]
    for correction in corrections:
        assert client.submit_label(image_id, correction, [PZ, TZ]).ok
    assert get_counts() == (2, 1)
    assert "there are 1" in client.request_training().json()["detail"]
    for tag in ("final", "original"):
        assert np.array_equal(client.download_label(image_id, tag).array, corrections[-1].array)

    search = {"Level": "Instance", "Query": {"Modality": "SEG"}}
    stored = {}
    for instance in requests.post(f"{orthanc_url}/tools/find", json=search, timeout=60).json():
        path = tmp_path / f"{instance}.dcm"
        path.write_bytes(requests.get(f"{orthanc_url}/instances/{instance}/file", timeout=60).content)
        fingerprint = read_labels(path, grid=result.scan).volume.fingerprint
        stored[fingerprint] = pydicom.dcmread(path).SegmentSequence[0].SegmentAlgorithmType
    assert stored == {mask.fingerprint: "AUTOMATIC", **{entry.fingerprint: "SEMIAUTOMATIC" for entry in corrections}}
