import logging
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai.transforms import Compose

from crfi_monai.bundles import load_model
from crfi_monai.bundles.record import RunRecord
from crfi_monai.data import SlabDataset, Split
from crfi_monai.pipelines.segmenter import segment_volume
from crfi_monai.training import VolumeCalibrationHandler
from crfi_monai.training.state import RunState
from crfi_monai.transforms import LoadScand, SplitSlabd, ToWorkingGridd
from tests.support.training import make_coarse_phantom, train_tiny_run, write_coarse_dataset


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("partial")
    return [
        write_coarse_dataset(directory / "zones", range(4)),
        write_coarse_dataset(directory / "glands", [4], is_gland_only=True),
    ]


@pytest.fixture
def slabs(datasets, tmp_path):
    cases = Split(list(map(str, datasets)), "all", folds=2, seed=0).cases
    preprocessing = Compose([LoadScand(), ToWorkingGridd(spacing=2.5)])
    dataset = SlabDataset(cases, preprocessing, Compose([SplitSlabd(12)]), (32, 32, 12), 6, anywhere=0)
    dataset.cache_in(tmp_path)
    return dataset.set_random_state(0)


def test_data_sets_are_sampled_by_the_square_root_of_their_size(slabs):
    assert Counter(slabs.data[index]["dataset"] for index in slabs.case_indices) == {"zones": 20, "glands": 10}


def test_a_gland_only_label_is_unassigned_until_the_network_divides_it(slabs):
    assert slabs[0]["label"].flatten(1).any(1).tolist() == [True, True, False, False]
    before = slabs.set_random_state(0)[-1]["label"]
    assert before.flatten(1).any(1).tolist() == [False, False, True, False]
    odds = torch.tensor([0.25, 0.75]).reshape(2, 1, 1, 1)
    assert slabs.assign_classes(lambda image: odds.expand(-1, *image.shape[1:])) == 1
    after = slabs.set_random_state(0)[-1]["label"]
    torch.testing.assert_close(after[:2], odds * before[2], atol=1e-3, rtol=0)
    assert not after[2:].any()


def test_a_run_pseudo_labels_and_gives_no_intervals_without_validation_cases(datasets, tmp_path, caplog):
    logger = logging.getLogger("crfi_monai.training.pseudo_labels")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger.name):
        record = train_tiny_run(datasets, tmp_path, epochs=2, fold="all")
    logger.removeHandler(caplog.handler)
    assert "Divided 1 gland-only labels" in caplog.text
    assert record.finished
    assert record.volume_quantiles == {}


def test_intervals_are_calibrated_on_nine_validation_cases_that_are_not_training_cases(model, tmp_path):
    cases = Split(str(write_coarse_dataset(tmp_path, range(200, 209))), "all", folds=2, seed=0).cases
    evaluator = SimpleNamespace(cases=cases, model=load_model(model, "cpu", **{"inferer#mirror": False}))
    run = RunState(tmp_path, RunRecord(), evaluator)
    VolumeCalibrationHandler()(SimpleNamespace(state=SimpleNamespace(run=run)))
    assert run.record.volume_quantiles.keys() == {"pz", "tz", "gland"}
    # With nine cases, the quantile is the largest score, so every calibration case is covered.
    scan, labels = make_coarse_phantom(200)
    result = segment_volume(replace(evaluator.model, volume_quantiles=run.record.volume_quantiles), scan)
    low, high = result.intervals["gland"]
    assert low - 1e-3 <= np.count_nonzero(labels.array) * labels.voxel_ml <= high + 1e-3
    assert low < result.measurements.gland_ml < high

    run.record.trained_on = [cases[0]["fingerprint"]]
    VolumeCalibrationHandler()(SimpleNamespace(state=SimpleNamespace(run=run)))
    assert run.record.volume_quantiles == {}
