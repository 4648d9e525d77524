import json

import numpy as np
import pytest

from crfi_monai import Segmenter
from crfi_monai.bundles.record import read_record
from crfi_monai.io import write_volume
from crfi_monai.io.phantom import make_phantom
from crfi_monai.training.launch import run_configs
from tests.support import TINY, compute_zone_dice
from tests.support.training import TINY_NETWORK, write_coarse_dataset


def test_each_case_is_scored_on_what_it_annotates(model, tmp_path, capsys):
    expected = {}
    for seed, name in enumerate(("zones", "glands", "ignoring"), 20):
        scan, labels = make_phantom(seed, shape=(80, 80, 18), spacing=(1.4, 1.4, 3.6))
        is_ignored = (np.arange(18) < 9) & (name == "ignoring")
        prediction = Segmenter(model)(scan).array
        expected[name] = compute_zone_dice(prediction[..., ~is_ignored], labels.array[..., ~is_ignored])
        stored = np.where(is_ignored, 3, labels.array.clip(0, 1 if name == "glands" else 2)).astype(np.uint8)
        write_volume(scan, tmp_path / name / "images/case.nii")
        write_volume(labels.with_array(stored), tmp_path / name / "labels/case.nii")
    overrides = {"dataset_dir": [str(tmp_path / name) for name in expected], "labels": "ignoring:3=ignore"}
    run_configs([model / "configs" / name for name in ("train.json", "evaluate.json")], overrides)
    scores = json.loads(capsys.readouterr().out)

    case_dice = [np.mean(expected["zones"][:2]), expected["glands"][2], np.mean(expected["ignoring"][:2])]
    assert [scores[f"{name}/dice"] for name in expected] == pytest.approx(case_dice, abs=2e-3)
    assert scores["dice"] == pytest.approx(np.mean(case_dice), abs=2e-3)
    assert scores["pz_dice"] == pytest.approx((expected["zones"][0] + expected["ignoring"][0]) / 2, abs=2e-3)
    assert "glands/pz_dice" not in scores


def test_the_commands_take_several_datasets(crfi, tmp_path):
    datasets = [
        write_coarse_dataset(tmp_path / "zones", [0, 1]),
        write_coarse_dataset(tmp_path / "glands", [2, 3], is_gland_only=True),
    ]
    report = crfi("check", *datasets)
    assert report.status == 0
    assert "glands: 2 usable cases" in report.out
    settings = [
        part for key, value in (TINY | TINY_NETWORK).items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]
    assert crfi("train", *datasets, "-o", tmp_path / "run", "--epochs", 2, "--folds", 2, *settings).status == 0
    assert {"zones/pz_dice", "zones/dice", "glands/gland_dice"} <= read_record(tmp_path / "run").validation.keys()
