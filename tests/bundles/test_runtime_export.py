import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

from crfi_monai import Segmenter
from crfi_monai.bundles import get_shipped_bundle, load_model, load_models
from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.onnx_export import write_runtime_export
from crfi_monai.io import write_volume
from tests.support import compute_zone_dice, require_executable

pytest.importorskip("onnxruntime")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(get_shipped_bundle(), tmp_path / "model")


def edit_config(root, **entries):
    (root / "configs/inference.json").write_text(json.dumps(read_config(root, "inference.json") | entries))


def replace_network(root, definition, context):
    edit_config(
        root,
        network_def=definition,
        inferer={"_target_": "crfi_monai.inference.GlandInferer", "window": 32, "context": context},
        spacing=3.0,
    )
    torch.manual_seed(0)
    torch.save(ConfigParser({"net": definition}).get_parsed_content("net").state_dict(), root / "models/model.pt")


def test_the_shipped_export_is_current_and_agrees_with_torch(real_scan):
    exported, reference = load_models([None], "cpu"), load_model(device="cpu", **{"inferer#mixed_precision": False})
    assert exported.backend == "onnxruntime", "Run `crfi onnx --update`."
    actual, expected = (Segmenter(model)(real_scan) for model in (exported, reference))
    assert min(compute_zone_dice(actual, expected)) > 0.9995
    np.testing.assert_allclose(actual.probability("pz"), expected.probability("pz"), atol=1e-3)
    assert exported.identity == load_model().identity
    assert (exported.weights_checksum, exported.trained_on) == (reference.weights_checksum, reference.trained_on)


def test_an_edited_config_runs_on_torch_until_the_export_is_updated(copy, crfi):
    edit_config(copy, mirror=False)
    edited = load_models([copy], "cpu")
    assert (edited.backend, edited.inferer.localizer.mirror) == ("torch", False)
    assert crfi("onnx", "--update", "--model", copy).status == 0
    updated = load_models([copy], "cpu")
    assert (updated.backend, updated.localizer.mirror, updated.identity) == ("onnxruntime", False, edited.identity)
    assert (copy / "models/runtime.onnx").stat().st_size < 500_000


@pytest.mark.parametrize("name", ["model.pt", "runtime.onnx", "runtime.json"])
def test_other_weights_or_a_damaged_export_run_on_torch(copy, name):
    path = copy / "models" / name
    if name == "model.pt":
        torch.save({key: value / 2 for key, value in torch.load(path).items()}, path)
    else:
        path.write_bytes(path.read_bytes()[:1000])
    assert load_models([copy], "cpu").backend == "torch"


def test_torch_runs_where_onnx_runtime_is_missing(monkeypatch, copy):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert load_models([None], "cpu").backend == "torch"
    assert not write_runtime_export(copy)


UNET = {"_target_": "UNet", "in_channels": 1, "out_channels": 3, "channels": [4, 8, 8], "strides": [2, 2]}
PAPER = {"_target_": "crfi_monai.networks.CRFINet", "width": 4, "encoder_crfi": {}, "end_crfi": {}}


@pytest.mark.parametrize("definition", [UNET | {"spatial_dims": 2}, PAPER | {"backbone": "segnet"}])
def test_other_slice_wise_networks_are_exported(copy, phantom, definition):
    replace_network(copy, definition, 0)
    assert write_runtime_export(copy)
    exported, reference = load_models([copy], "cpu"), load_model(copy, "cpu", **{"inferer#mixed_precision": False})
    assert exported.backend == "onnxruntime"
    np.testing.assert_allclose(*(model.run_network(phantom.scan)["pred"] for model in (exported, reference)), atol=1e-3)


def test_a_3d_network_stays_on_torch(copy):
    replace_network(copy, UNET | {"spatial_dims": 3}, 0)
    assert not write_runtime_export(copy)
    assert load_models([copy], "cpu").backend == "torch"


def test_a_model_with_another_transform_stays_on_torch(copy):
    preprocessing = read_config(copy, "inference.json")["preprocessing"]
    preprocessing["transforms"].append({"_target_": "AdjustContrastd", "keys": "image", "gamma": 2})
    edit_config(copy, preprocessing=preprocessing)
    assert not write_runtime_export(copy)
    assert load_models([copy], "cpu").backend == "torch"


def test_the_command_opens_neither_torch_nor_a_network_connection(real_scan, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    write_volume(real_scan, tmp_path / "scan.nii")
    trace = [require_executable("strace"), "-f", "-e", "trace=connect,sendto,openat", "-o", tmp_path / "trace"]
    command = [sys.executable, "-m", "crfi_monai", "segment", tmp_path / "scan.nii", "-o", tmp_path / "out"]
    subprocess.run([*trace, *command, "--device", "cpu"], check=True)
    calls = (tmp_path / "trace").read_text()
    assert "/onnxruntime/" in calls
    assert [text for text in ("AF_INET", "site-packages/torch/", "site-packages/monai/") if text in calls] == []
