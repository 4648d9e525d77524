import json
import os
import shutil

import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, ckpt_export, verify_metadata, verify_net_in_out
from monai.transforms import Compose

from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.bundles.config import MODEL_KEYS, read_config
from crfi_monai.transforms import KeepOneGlandd, LoadScand, ToNativeGridd, ToWorkingGridd
from tests.support import CONFIGS, compute_zone_dice

METADATA, INFERENCE = str(CONFIGS / "metadata.json"), str(CONFIGS / "inference.json")


def test_metadata_follows_the_schema(tmp_path):
    if not os.environ.get("CRFI_METADATA_SCHEMA"):
        pytest.skip("MONAI's schema is a download: save it and set CRFI_METADATA_SCHEMA")
    verify_metadata(meta_file=METADATA, filepath=shutil.copy(os.environ["CRFI_METADATA_SCHEMA"], tmp_path))


def test_network_matches_the_metadata():
    verify_net_in_out("network_def", METADATA, INFERENCE, n=2, any=3)
    with pytest.raises(ValueError, match="output channel number"):
        verify_net_in_out("network_def", METADATA, INFERENCE, **{"network_def#out_channels": 2})


@pytest.mark.parametrize(("config", "kind"), [("train.json", "train"), ("inference.json", "infer")])
def test_has_the_required_properties(config, kind):
    workflow = ConfigWorkflow(str(CONFIGS / config), workflow_type=kind, logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_a_plain_config_parser_runs_the_model_with_its_overrides(model, phantom):
    parser = ConfigParser(read_config(get_shipped_bundle(), "inference.json"))
    run_config = read_config(model, "inference.json")
    overrides = {"bundle_root": str(model), "mirror": False} | {key: run_config[key] for key in ("spacing", "window")}
    parser.update(overrides)
    parsed = parser.get_parsed_content("evaluator").model
    assert parsed.identity == load_model(**overrides).identity
    assert min(compute_zone_dice(parsed.predict(phantom.scan)["pred"][0], phantom.labels)) > 0.7


def test_the_transforms_take_keys(phantom):
    load = Compose([LoadScand(["t2", "adc"]), ToWorkingGridd(1.0, keys=["t2", "adc"], grid_key="geometry")])
    data = load({"t2": phantom.scan, "adc": phantom.scan})
    assert (data["t2"] - data["adc"]).abs().mean() < 0.02
    data["zones"] = torch.stack(
        [torch.from_numpy(data["geometry"].resample(phantom.labels.array == v)) for v in range(3)]
    )
    mask = Compose([KeepOneGlandd("zones"), ToNativeGridd("zones", grid_key="geometry")])(data)["zones"][0]
    assert min(compute_zone_dice(mask, phantom.labels)) > 0.95


def test_torchscript_export_gives_the_same_scores(tmp_path):
    ckpt_export("network_def", tmp_path / "model.ts", config_file=INFERENCE, bundle_root=str(get_shipped_bundle()))
    volume = torch.rand(1, 1, 50, 64, 3)
    exported = torch.jit.load(tmp_path / "model.ts").eval()
    torch.testing.assert_close(exported(volume), load_model(device="cpu").network(volume), atol=1e-2, rtol=1e-3)


def test_training_and_inference_define_the_same_model():
    training, inference = (read_config(get_shipped_bundle(), name) for name in ("train.json", "inference.json"))
    assert [training[key] for key in MODEL_KEYS] == [inference[key] for key in MODEL_KEYS]


def test_presets_differ_in_the_network_alone():
    presets = [json.loads(path.read_bytes()) | {"network_def": None} for path in CONFIGS.glob("preset_*.json")]
    assert presets == [presets[0]] * 5


def test_weights_stay_small():
    assert sum(path.stat().st_size for path in (get_shipped_bundle() / "models").iterdir()) < 15e6
