import json
import shutil

import pytest

from crfi_monai import Segmenter
from crfi_monai.bundles import load_model
from crfi_monai.bundles.config import read_config
from crfi_monai.io import write_volume
from crfi_monai.training.launch import run_configs
from crfi_monai.training.replacement import decide_promotion


def retrain_served_model(served, cases, learning_rate):
    """Run the served config with the overrides that MONAI Label makes, and return the outcome."""
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": str(served / "models/model.pt"),
        "load_dict": {"model": "$@network"},
    }
    overrides = {
        "bundle_root": str(served),
        "learning_rate": learning_rate,
        "train#trainer#max_epochs": 1,
        "train#dataset#slabs_per_case": 4,
        "train#dataset#data": cases[:1],
        "validate#dataset#data": cases[1:2],
        "train#handlers": [loader, *read_config(served, "train.json")["train"]["handlers"]],
    }
    run_configs([served / "configs/train.json"], overrides)
    return json.loads(next(served.glob("runs/*/outcome.json")).read_bytes())


@pytest.fixture
def served(model, tmp_path):
    return shutil.copytree(model, tmp_path / "served")


@pytest.fixture
def cases(dataset):
    images = sorted((dataset / "imagesTr").iterdir())
    return [{"image": str(path), "label": str(dataset / "labelsTr" / path.name)} for path in images]


def test_a_worse_model_is_not_served(served, cases, model):
    outcome = retrain_served_model(served, cases, learning_rate=5.0)
    assert outcome["dice_after"] < outcome["dice_before"]
    assert not outcome["replaced"]
    assert load_model(served).identity == load_model(model).identity


def test_the_served_models_own_mask_does_not_decide_against_a_new_model(served, cases, model, tmp_path):
    write_volume(Segmenter(served)(cases[1]["image"]).mask, tmp_path / "accepted.nii")
    cases[1]["label"] = str(tmp_path / "accepted.nii")
    outcome = retrain_served_model(served, cases, learning_rate=1e-3)
    assert outcome["dice_after"] < outcome["dice_before"]
    assert outcome["replaced"]
    assert (
        load_model(served).identity
        != load_model(next(served.glob("previous/*"))).identity
        == load_model(model).identity
    )


@pytest.mark.parametrize(
    ("served_dice", "new_dice", "is_replaced", "case_count"),
    [
        ([1.0, 0.99, 0.80], [0.90, 0.90, 0.82], True, 1),
        ([1.0, 0.99, 0.80], [1.00, 1.00, 0.79], False, 1),
        ([1.0, 1.0], [0.9, 0.9], True, 2),
        ([1.0, 1.0], [0.5, 0.6], False, 2),
    ],
)
def test_only_independent_labels_compare_the_models(served_dice, new_dice, is_replaced, case_count):
    decision = decide_promotion(served_dice, new_dice)
    assert (decision.replaced, decision.case_count) == (is_replaced, case_count)
