"""Serving and retraining a model with a third class."""

import json
import shutil

import numpy as np
import pytest
import torch

from crfi_monai import Segmenter
from crfi_monai.annotation import AUTOMATIC_MODEL_NAME
from crfi_monai.annotation.layout import get_served_model_directory, install_app
from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.io import read_volume, write_volume
from tests.support import compute_zone_dice
from tests.support.monai_label import start_crfi_serve

CLASSES = ["pz", "tz", "urethra"]


@pytest.fixture
def three_class_model(tmp_path):
    """The shipped model with a further output channel that it never predicts, and with short epochs."""
    directory = shutil.copytree(get_shipped_bundle(), tmp_path / "model")
    for name in ("inference.json", "train.json"):
        config = json.loads((directory / "configs" / name).read_bytes()) | {"classes": CLASSES}
        if "train" in config:
            config["train"]["dataset"]["slabs_per_case"] = 4
        (directory / "configs" / name).write_text(json.dumps(config))
    weights = torch.load(directory / "models/model.pt", weights_only=True)
    for name, tensor in weights.items():
        if name.startswith(("head.", "end_crfi.message.")):
            weights[name] = tensor = torch.cat([tensor, torch.zeros_like(tensor[:1])])
        if name.startswith("end_crfi.") and name.endswith(".weight"):
            weights[name] = torch.cat([tensor, torch.zeros_like(tensor[:, :1])], 1)
    weights["head.bias"][-1] = -8
    torch.save(weights, directory / "models/model.pt")
    return directory


def add_urethra(mask):
    array, (i, j, _) = mask.array.copy(), np.argwhere(mask.array == 2).mean(0).astype(int)
    core = array[i - 2 : i + 2, j - 2 : j + 2]
    core[core == 2] = 3
    return mask.with_array(array)


def test_annotation_and_retraining(three_class_model, phantoms, real_scan, tmp_path):
    studies = tmp_path / "studies"
    served_directory = get_served_model_directory(studies / ".crfi-app")
    for image_id, scan in {"real": real_scan.lps, **{name: scan for name, (scan, _) in phantoms.items()}}.items():
        write_volume(scan, studies / f"{image_id}.nii.gz")
    initial_identity = load_model(three_class_model).identity
    with start_crfi_serve(studies, tmp_path, "--model", three_class_model) as client:
        labels = client.request("GET", "/info/").json()["models"][AUTOMATIC_MODEL_NAME]["labels"]
        assert labels == {"pz": 1, "tz": 2, "urethra": 3}
        voxel = np.argwhere(client.get_mask("real").array == 2)[900].tolist()
        assert client.get_mask("real", {"pz": [voxel], "urethra": []}).array[tuple(voxel)] == 1

        mask = add_urethra(phantoms["phantom0"][1])
        reordered_mask = mask.with_array(np.choose(mask.array, [0, 3, 2, 1]).astype(np.uint8))
        assert client.submit_label("phantom0", reordered_mask, CLASSES[::-1]).ok
        assert np.array_equal(read_volume(studies / "labels/final/phantom0.nii.gz").array, mask.array)
        response = client.request_training()
        assert response.status_code == 400
        assert "needs labels of 2 patients" in response.json()["detail"]
        assert client.submit_label("phantom1", add_urethra(phantoms["phantom1"][1]), CLASSES).ok
        assert client.submit_label("phantom2", phantoms["phantom2"][1], ["pz", "tz"]).ok

        unseen_scan, reference = phantoms["phantom3"]
        mask_before = client.get_mask("phantom3")
        assert client.request_training(run_sync=False, max_epochs=6).ok
        client.wait_for_first_epoch()
        assert client.request("DELETE", "/train/").json()["status"] == "STOPPED"
        assert load_model(served_directory).identity == initial_identity
        assert client.request_training(max_epochs=6).ok
        assert client.get_training_stats()["replaced"]
        mask_after = client.get_mask("phantom3")

    assert np.mean(compute_zone_dice(mask_after, reference)) > np.mean(compute_zone_dice(mask_before, reference))
    assert len(list((served_directory / "runs").iterdir())) == 1
    assert [load_model(backup).identity for backup in (served_directory / "previous").iterdir()] == [initial_identity]
    # A restart with the same options keeps the retrained model.
    install_app(studies / ".crfi-app", str(three_class_model))
    assert np.array_equal(Segmenter(served_directory)(unseen_scan).mask.lps.array, mask_after.lps.array)
