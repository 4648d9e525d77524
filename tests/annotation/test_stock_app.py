import json
import os
import shutil
import sys
from importlib import metadata

import numpy as np

from crfi_monai.annotation import MODEL_NAME
from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.io import write_volume
from tests.support import reorient_volume
from tests.support.monai_label import Client
from tests.support.server import find_free_port, run_server


def test_bundle_in_the_stock_app(phantoms, shipped, real_scan, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", str(tmp_path)))
    # uv and pip install the sample apps in different directories.
    main_file = next(file for file in metadata.files("monailabel") if file.match("sample-apps/monaibundle/main.py"))
    app = shutil.copytree(main_file.locate().parent, tmp_path / "monaibundle")
    served_directory = shutil.copytree(get_shipped_bundle(), app / "model" / MODEL_NAME)
    config = json.loads((served_directory / "configs/train.json").read_bytes())
    config["train"]["dataset"]["slabs_per_case"] = 8
    (served_directory / "configs/train.json").write_text(json.dumps(config))
    studies, reoriented_scan = tmp_path / "studies", reorient_volume(real_scan, [2, 0, 1], [-1, 1, -1])
    write_volume(reoriented_scan, studies / "real.nrrd")
    for image_id, (scan, _) in phantoms.items():
        write_volume(scan, studies / f"{image_id}.nii.gz")

    client = Client(find_free_port(), tmp_path)
    command = [
        *(sys.executable, "-m", "monailabel.main", "start_server", "--app", app, "--studies", studies),
        *("--host", "127.0.0.1", "--port", client.port),
        *("--conf", "models", MODEL_NAME, "--conf", "zoo_source", "local", "--conf", "sam2", "false"),
    ]
    with run_server(command, f"{client.url}/info/", client.log_path):
        mask = client.get_mask("real")
        assert np.array_equal(mask.array, load_model().predict(reoriented_scan)["pred"][0])
        np.testing.assert_allclose(mask.affine, reoriented_scan.affine, atol=1e-3)
        voxel = np.argwhere(mask.array == 2)[900].tolist()
        assert client.get_mask("real", {"pz": [voxel]}).array[tuple(voxel)] == 1

        for image_id in ("phantom0", "phantom1"):
            mask = phantoms[image_id][1]
            swapped_mask = mask.with_array(np.choose(mask.array, [0, 2, 1]).astype(np.uint8))
            assert client.submit_label(image_id, swapped_mask, ["tz", "pz"]).ok
        assert not client.request_training(max_epochs=1).ok
        assert client.request_training(max_epochs=5, val_split=0.5).ok
        retrained = load_model(served_directory)
        assert retrained.identity != shipped.model.identity
        assert np.array_equal(client.get_mask("phantom3").array, retrained.predict(phantoms["phantom3"][0])["pred"][0])
    assert "No case is held out" in client.log_path.read_text()
