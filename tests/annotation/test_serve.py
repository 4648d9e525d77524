"""One server on a directory. Each test writes to image ids of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from crfi_monai import InputError
from crfi_monai.annotation import AUTOMATIC_MODEL_NAME, MODEL_NAME
from crfi_monai.annotation.layout import get_served_model_directory, install_app
from crfi_monai.io import read_volume, write_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.labels.slicer import build_segment_fields
from crfi_monai.labels import LabelScheme
from tests.support import reorient_volume
from tests.support.monai_label import start_crfi_serve


def swap_zones(mask):
    return mask.with_array(np.choose(mask.array, [0, 2, 1]).astype(np.uint8))


def flip_rows(volume):
    """Return the left-handed layout in which dcm2niix writes an axial scan."""
    flipped = reorient_volume(volume.lps, [0, 1, 2], [1, -1, 1])
    assert np.linalg.det(flipped.affine) < 0
    return flipped


@pytest.fixture(scope="module")
def damaged_scan(real_scan):
    array = real_scan.lps.array.copy()
    array[:, :, array.shape[2] // 2] = 0
    return real_scan.lps.with_array(array)


@pytest.fixture(scope="module")
def studies(real_scan, damaged_scan, phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("studies")
    noise = real_scan.with_array(np.random.default_rng(0).integers(0, 999, real_scan.array.shape, np.int16))
    scans = {"real": real_scan.lps, "left_handed": flip_rows(real_scan), "damaged": damaged_scan, "noise": noise}
    for image_id, scan in (scans | {"phantom0": phantoms["phantom0"][0]}).items():
        write_volume(scan, directory / f"{image_id}.nii.gz")
    (directory / "._real.nii.gz").write_text("AppleDouble metadata")
    return directory


@pytest.fixture(scope="module")
def client(studies, tmp_path_factory):
    with start_crfi_serve(studies, tmp_path_factory.mktemp("client")) as client:
        assert client.request("GET", "/datastore/").json()["total"] == 5
        yield client


@pytest.fixture(scope="module")
def expected_mask(shipped, real_scan):
    return shipped(real_scan.lps).mask


def test_info_lists_both_models(client):
    models = client.request("GET", "/info/").json()["models"]
    assert [(name, model["type"], model["dimension"]) for name, model in models.items()] == [
        (AUTOMATIC_MODEL_NAME, "segmentation", 3),
        (MODEL_NAME, "deepedit", 3),
    ]
    assert models[AUTOMATIC_MODEL_NAME]["labels"] == {"pz": 1, "tz": 2}
    assert client.url in client.log_path.read_text()


def test_mask_equals_the_segmenters_and_clicks_do_not_persist(client, expected_mask):
    mask = client.get_mask("real", extension=".nrrd")
    assert np.array_equal(mask.array, expected_mask.array)
    np.testing.assert_allclose(mask.affine, expected_mask.affine, atol=1e-3)
    voxel = np.argwhere(mask.array == 1)[50].tolist()
    assert client.get_mask("real", {"background": [voxel], "pz": []}).array[tuple(voxel)] == 0
    assert np.array_equal(client.get_mask("real", {}).array, mask.array)


def test_flags_and_refusals_equal_the_segmenters(client, shipped, damaged_scan):
    expected = shipped(damaged_scan)
    response = client.request_inference("damaged", output="json").json()
    assert response["flags"] == list(expected.doubts) != []
    assert response["confidence"] == pytest.approx(expected.confidence)
    assert expected.doubts[0] in client.log_path.read_text()
    for clicks in (None, {"pz": [[50, 50, 5]]}):
        response = client.request_inference("noise", clicks)
        assert response.status_code == 400
        assert "no prostate was found" in response.json()["detail"]


def test_least_confident_offers_scans_by_ascending_confidence(client, shipped, damaged_scan):
    status = client.request("GET", "/datastore/").json()
    samples = {}
    for _ in range(status["total"]):
        sample = client.get_next_sample()
        samples.setdefault(sample["id"], sample)
    confidences = [sample["confidence"] for sample in samples.values()]
    assert confidences == sorted(confidences)
    assert {"real", "left_handed", "damaged"} <= samples.keys()
    assert "noise" not in samples
    assert samples["damaged"]["confidence"] == pytest.approx(shipped(damaged_scan).confidence)
    assert np.linalg.det(read_volume(samples["left_handed"]["path"]).affine) > 0


def assert_click_erases_its_voxel(client, image_id, client_volume, automatic_mask):
    """Click on the lowest slice of the gland, with indices of the volume that the client holds."""
    mask = align_labels(automatic_mask, client_volume).array
    voxels = np.argwhere(mask)
    voxel = voxels[voxels[:, 2].argmin()].tolist()
    corrected = align_labels(client.get_mask(image_id, {"background": [voxel]}), client_volume).array
    assert corrected[tuple(voxel)] == 0
    assert np.array_equal(corrected[:, :, voxel[2] + 5 :], mask[:, :, voxel[2] + 5 :])


def test_left_handed_scan_is_served_right_handed(client, studies, expected_mask, real_scan):
    served = client.download_image("left_handed")
    assert np.linalg.det(served.affine) > 0
    assert served.fingerprint == real_scan.fingerprint
    assert_click_erases_its_voxel(client, "left_handed", served, expected_mask)
    assert client.submit_label("left_handed", client.get_mask("left_handed"), ["pz", "tz"]).ok
    assert np.array_equal(
        read_volume(studies / "labels/final/left_handed.nii.gz").array, flip_rows(expected_mask).array
    )


def test_upload_keeps_its_series_name_and_axis_order(client, studies, expected_mask, real_scan):
    image_id = "5: t2_tse_tra"
    # Slicer 5.6 uploads a left-handed scan unchanged, and Slicer 5.8 with its slices reversed.
    for upload in (flip_rows(real_scan), reorient_volume(flip_rows(real_scan), [0, 1, 2], [1, 1, -1])):
        assert client.upload_image(image_id, upload).ok
        assert_click_erases_its_voxel(client, image_id, upload, expected_mask)
    assert client.submit_label(image_id, expected_mask, ["pz", "tz"]).ok
    assert read_volume(studies / "labels/final/5_ t2_tse_tra.nii.gz").fingerprint == expected_mask.fingerprint


def test_segments_are_read_by_name_and_earlier_labels_are_kept(client, studies, phantoms):
    scan, mask = phantoms["phantom1"]
    assert client.upload_image("phantom1", scan).ok
    second_mask = mask.with_array(np.roll(mask.array, 2, 0))
    assert client.submit_label("phantom1", swap_zones(mask), ["TZ", "PZ"]).ok
    fields = build_segment_fields(LabelScheme(("tz", "pz")), mask.array.shape)
    assert client.submit_label("phantom1", swap_zones(second_mask), ["pz", "tz"], ".seg.nrrd", fields).ok
    assert np.array_equal(read_volume(studies / "labels/final/phantom1.nii.gz").array, second_mask.array)
    first_final, first_upload = map(read_volume, sorted((studies / "labels/previous/phantom1").iterdir()))
    assert np.array_equal(first_final.array, mask.array)
    assert np.array_equal(first_upload.array, swap_zones(mask).array)


def test_invalid_requests_get_a_cause_and_change_nothing(client, studies, phantoms):
    mask = phantoms["phantom0"][1]
    assert client.submit_label("phantom0", mask, ["pz", "tz"]).ok
    status = client.request("GET", "/datastore/").json()
    truncated = {"file": ("scan.nii.gz", (studies / "real.nii.gz").read_bytes()[:9000])}
    for cause, response in [
        ("truncated", client.request_inference("", files=truncated)),
        ("truncated", client.request("PUT", "/datastore/?image=new", files=truncated)),
        ("truncated", client.upload_label("phantom0", *truncated["file"], ["pz", "tz"])),
        ("Another scan is stored", client.upload_image("real", phantoms["phantom1"][0])),
        ("1 to 200 bytes", client.upload_image("a" * 300, phantoms["phantom1"][0])),
        ("2 (lesion)", client.submit_label("phantom0", mask, ["pz", "lesion"])),
        ("look swapped", client.submit_label("phantom0", mask, ["tz", "pz"])),
        ("none of its segments", client.submit_label("phantom0", mask.with_array(0 * mask.array), ["pz", "tz"])),
        ("no image with the id", client.submit_label("unknown", mask, ["pz", "tz"])),
        ("outside the image", client.request_inference("real", {"pz": [[5000, 1, 1]]})),
        ("no label 'urethra'", client.request_inference("real", {"urethra": [[5, 1, 1]]})),
        ("result_extension", client.request_inference("real", extension=".png")),
        ("no image with that id", client.request_inference("unknown")),
    ]:
        assert response.status_code == 400, cause
        assert cause in response.json()["detail"]
    assert np.array_equal(read_volume(studies / "labels/final/phantom0.nii.gz").array, mask.array)
    assert client.request("GET", "/datastore/").json() == status


def test_other_web_origins_are_rejected(client):
    for headers in ({"Origin": "http://elsewhere.example"}, {"Origin": "null"}, {"Host": "elsewhere.example"}):
        assert client.request("GET", "/info/", headers=headers).status_code == 403
    assert client.request("GET", "/info/", headers={"Origin": "http://localhost:9000", "Host": "localhost:9000"}).ok


def test_concurrent_requests_equal_sequential_ones(client):
    jobs = [("real", None), ("damaged", {"tz": [[80, 80, 9]]}), ("damaged", None), ("real", {"pz": [[150, 200, 8]]})]
    with ThreadPoolExecutor(len(jobs)) as executor:
        masks = list(executor.map(lambda job: client.get_mask(*job).array, jobs))
    assert all(np.array_equal(mask, client.get_mask(*job).array) for mask, job in zip(masks, jobs, strict=True))


def test_host_other_than_loopback_needs_authentication(tmp_path):
    command = [sys.executable, "-m", "crfi_monai", "serve", "--studies", tmp_path, "--host", "0.0.0.0"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == 1
    assert "--without-authentication" in process.stderr


def test_damaged_served_model_is_reported_and_not_replaced(tmp_path):
    install_app(tmp_path, None)
    (get_served_model_directory(tmp_path) / "models/model.pt").write_bytes(b"damaged")
    with pytest.raises(InputError, match="truncated"):
        install_app(tmp_path, None)
