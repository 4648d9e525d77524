"""What users stored with a released version still opens, and means the same.

`released_0.1.0.zip` was written by commit 08dafad, from phantoms. Its run lists its tensors' shapes instead of 12 MB
of weights, and holds the scores that that commit computed from deterministic weights.
"""

import inspect
import json
import shutil
from pathlib import Path
from pydoc import locate

import numpy as np
import pytest
import torch

from crfi_monai import Segmenter
from crfi_monai.bundles import load_model
from crfi_monai.bundles.record import read_record
from crfi_monai.io import read_volume
from crfi_monai.training.launch import train_bundle
from tests.support import compute_zone_dice

RELEASED_TARGETS = json.loads(Path(__file__).with_name("released_targets.json").read_bytes())


def create_deterministic_tensor(shape, scale=None):
    """Values that look random, and depend on no library's generator."""
    count = int(np.prod(shape))
    values = torch.from_numpy(np.sin(np.arange(1, count + 1) ** 2 % 10007 + count)).float().reshape(shape)
    return values * (scale or (count / shape[0]) ** -0.5) if len(shape) > 1 else 0.5 + 0.4 * values


def write_deterministic_weights(run):
    shapes = json.loads((run / "shapes.json").read_text())
    torch.save({name: create_deterministic_tensor(shape) for name, shape in shapes.items()}, run / "models/model.pt")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released_0.1.0.zip"), directory)
    write_deterministic_weights(directory / "run")
    return directory


@pytest.mark.parametrize(("target", "keywords"), RELEASED_TARGETS.items(), ids=RELEASED_TARGETS)
def test_a_stored_target_resolves_and_takes_its_keywords(target, keywords):
    inspect.signature(locate(target)).bind(**dict.fromkeys(keywords))


def test_a_model_keeps_its_identity(released):
    """The expected value is what the released version computes for this directory."""
    assert load_model(released / "atlas").identity == "f380c41135352037"


def test_a_run_gives_the_same_scores(released):
    with torch.no_grad():
        scores = load_model(released / "run", "cpu").network(create_deterministic_tensor((1, 1, 32, 32, 3), 1).abs())
    np.testing.assert_allclose(scores, np.load(released / "run/scores.npy"), atol=1e-3, rtol=1e-3)


def test_a_run_is_fine_tuned_with_its_own_config(released, dataset, tmp_path):
    train_bundle(dataset, tmp_path, parent=str(released / "run"), settings={"epochs": 1})
    assert read_record(tmp_path).finished
    assert set(read_record(tmp_path).trained_on) > set(read_record(released / "run").trained_on)


def test_an_atlas_gives_the_same_mask(released):
    mask = Segmenter(released / "atlas")(released / "scan.nii.gz")
    assert min(compute_zone_dice(mask, read_volume(released / "results/scan.nii.gz").array)) > 0.97


def test_results_count_as_done(released, crfi):
    rerun = crfi("segment", released / "scan.nii.gz", "-o", released / "results", "--model", released / "atlas")
    assert rerun.status == 0
    assert "0 written, 1 done before" in rerun.err
