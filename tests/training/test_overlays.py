"""Presets, other networks and MLflow: everything that is applied over train.json."""

import json
import os
import re
from pathlib import Path

import pytest

from crfi_monai import Segmenter
from crfi_monai.bundles import load_model
from crfi_monai.bundles.config import read_config
from tests.support import compute_zone_dice
from tests.support.training import QUICK_LEARNING, make_coarse_phantom, train_tiny_run, write_coarse_dataset

TRAINING_DOCS = Path(__file__).parents[2] / "docs" / "training.md"


def test_a_preset_takes_the_papers_recipe_and_accepts_nested_settings(coarse_dataset, tmp_path):
    train_tiny_run(
        coarse_dataset,
        tmp_path,
        preset="segnet_both_crfi",
        **{"network_def#width": 4, "augmentation#scale": 0.2, "paper#augmentation#shift_pixels": 9},
    )
    config = read_config(tmp_path, "train.json")
    assert (config["optimizer"]["_target_"], config["learning_rate"], config["mirror"]) == (
        "torch.optim.Adam",
        1e-4,
        False,
    )
    assert (config["augmentation"]["scale"], config["augmentation"]["shift_pixels"]) == (0.2, 9)
    assert load_model(tmp_path).network.head.in_channels == 4


@pytest.mark.parametrize(
    ("overlay", "size", "network_name"),
    [
        ("unet", {"network_def#channels": [16, 16, 16, 16]}, "UNet"),
        ("segresnet", {"network_def#init_filters": 8}, "SegResNet"),
    ],
)
def test_a_monai_network_learns_and_runs_on_onnx_runtime(coarse_dataset, tmp_path, overlay, size, network_name):
    train_tiny_run(
        coarse_dataset,
        tmp_path,
        overlays=[overlay],
        export_onnx=True,
        **QUICK_LEARNING | size | {"epochs": 2, "learning_rate": 0.01},
    )
    assert type(load_model(tmp_path).network).__name__ == network_name
    (scan, labels), segmenter = make_coarse_phantom(9), Segmenter(tmp_path, device="cpu")
    assert segmenter.model.backend != "torch"
    assert compute_zone_dice(segmenter.model.predict(scan)["pred"][0], labels)[2] > 0.5


def test_the_documented_3d_overlay_trains_on_partial_labels_without_a_download(tmp_path):
    (tmp_path / "network.json").write_text(re.search(r"```json\n(.*?)```", TRAINING_DOCS.read_text("utf-8"), re.S)[1])
    datasets = [
        write_coarse_dataset(tmp_path / "zones", [0]),
        write_coarse_dataset(tmp_path / "glands", [1], is_gland_only=True),
    ]
    settings = {
        "encoder_weights": "hf:timm/resnet18.a1_in1k",
        "epochs": 2,
        "fold": "all",
        "train#dataset#slabs_per_case": 1,
    }
    record = train_tiny_run(datasets, tmp_path / "run", overlays=[str(tmp_path / "network.json")], **settings)
    assert record.finished
    assert load_model(tmp_path / "run").predict(make_coarse_phantom(9)[0])["pred"].shape == (1, 40, 40, 14)


def test_an_overlay_needs_only_the_network(coarse_dataset, tmp_path):
    network = {
        "_target_": "UNet",
        "spatial_dims": 2,
        "in_channels": 1,
        "out_channels": 3,
        "channels": [4, 8],
        "strides": [2],
    }
    (tmp_path / "network.json").write_text(json.dumps({"network_def": network}))
    assert (
        "dice" in train_tiny_run(coarse_dataset, tmp_path / "run", overlays=[str(tmp_path / "network.json")]).validation
    )


def test_mlflow_tracks_a_run_without_telemetry_and_is_no_part_of_its_settings(coarse_dataset, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    record = train_tiny_run(coarse_dataset, tmp_path / "run", tracking="mlflow", epochs=2)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/run/mlruns.db")
    (tracked_run,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    assert tracked_run.info.status == "FINISHED"
    assert [metric.step for metric in client.get_metric_history(tracked_run.info.run_id, "loss")] == [1, 2]
    assert tracked_run.data.metrics["gland_dice"] == pytest.approx(record.validation["gland_dice"])
    assert "MLFlow" not in (tmp_path / "run/configs/train.json").read_text()
    assert train_tiny_run(coarse_dataset, tmp_path / "run", epochs=2) == record
