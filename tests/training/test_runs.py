import json
import shutil
import sys
from importlib.machinery import ModuleSpec

import pytest
import torch
from filelock import FileLock
from monai.bundle import ConfigParser
from monai.networks.nets import resnet18
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from crfi_monai import InputError
from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.record import read_record
from crfi_monai.training import RunEvents
from crfi_monai.training.launch import run_configs
from tests.support import CONFIGS, TINY
from tests.support.training import TINY_NETWORK, read_weights, train_small_unet, train_tiny_run, write_coarse_dataset

RESNET = {"network_def#backbone": "resnet18"}


@pytest.fixture(scope="module")
def run(coarse_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    settings = {"train#dataset#slabs_per_case": 12}
    train_small_unet(coarse_dataset, directory, epochs=5, val_interval=2, fold=0, folds=2, **settings)
    return directory


def test_a_run_is_a_complete_bundle_without_paths_of_its_data(run, coarse_dataset):
    files = {path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()}
    assert {"LICENSE", "docs/README.md", "configs/evaluate.json", "models/clicks.safetensors"} <= files
    assert not (run / ".resume").exists()
    assert not any(coarse_dataset.name in (run / file).read_text() for file in files if file.endswith(".json"))
    assert read_config(run, "metadata.json")["data_source"].startswith("2 scans")
    inference_config = read_config(run, "inference.json")
    assert (inference_config["spacing"], inference_config["window"]) == (2.5, 32)


def test_tensorboard_has_scalars_and_images_and_the_best_epoch_is_kept(run):
    events = EventAccumulator(str(run / "logs")).Reload()
    expected_tags = {"loss", "learning_rate", "loading_share", "pz_dice", "tz_dice", "gland_dice", "gland_slice_dice"}
    assert expected_tags <= set(events.Tags()["scalars"])
    assert events.Tags()["images"] == ["reference_above_prediction"]
    assert [event.step for event in events.Scalars("loss")] == [1, 2, 3, 4, 5]
    assert [event.step for event in events.Scalars("dice")] == [2, 4, 5]
    assert max((event.value, event.step) for event in events.Scalars("dice"))[1] == read_record(run).best_epoch


def test_the_evaluate_config_repeats_the_runs_validation(run, coarse_dataset, capsys):
    configs = [run / "configs" / name for name in ("train.json", "evaluate.json")]
    run_configs(configs, {"dataset_dir": str(coarse_dataset), "fold": 0})
    scores = json.loads(capsys.readouterr().out)
    assert scores.pop("trained_on") == []
    assert scores["gland_dice"] > 0
    assert scores == pytest.approx({"cases": 2, **read_record(run).validation}, abs=1e-3)


def test_a_plain_config_parser_trains_and_another_handler_amends_the_record(coarse_dataset, tmp_path):
    parser = ConfigParser()
    parser.read_config(CONFIGS / "train.json")
    paths = {"bundle_root": get_shipped_bundle(), "dataset_dir": coarse_dataset, "output_dir": tmp_path}
    parser.update({**TINY, **TINY_NETWORK, "epochs": 1} | {key: str(path) for key, path in paths.items()})
    trainer = parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(RunEvents.FINALIZING, lambda: trainer.state.run.record.validation.update(added=1.0))
    trainer.run()
    assert read_record(tmp_path).validation["added"] == 1
    assert load_model(tmp_path).classes == ("pz", "tz")


def test_fine_tuning_a_run_takes_its_defaults_from_that_run(run, coarse_dataset, tmp_path):
    parent = shutil.copytree(run, tmp_path / "parent")
    (parent / "configs/train.json").write_text(json.dumps(read_config(run, "train.json") | {"num_workers": 7}))
    record = train_tiny_run(
        coarse_dataset, tmp_path / "child", parent=str(parent), fold=1, num_workers=0, learning_rate=1e-7
    )
    assert read_config(tmp_path / "child", "train.json")["num_workers"] == 7
    assert len(record.trained_on) == 4
    torch.testing.assert_close(read_weights(tmp_path / "child"), read_weights(parent), atol=1e-5, rtol=0)


def test_fine_tuning_starts_from_the_shipped_weights_and_leaves_them(coarse_dataset, tmp_path):
    shipped_weights = read_weights(get_shipped_bundle())
    spacing = read_config(get_shipped_bundle(), "train.json")["spacing"]
    train_tiny_run(
        coarse_dataset, tmp_path, parent="shipped", spacing=spacing, fold="all", encoder_weights="hf:not/used"
    )
    assert 0 < (read_weights(tmp_path)["head.weight"] - shipped_weights["head.weight"]).abs().max() < 0.01
    torch.testing.assert_close(read_weights(get_shipped_bundle()), shipped_weights, rtol=0, atol=0)


def test_encoder_weights_load_from_a_file(coarse_dataset, tmp_path):
    imagenet = resnet18(spatial_dims=2, n_input_channels=3, bias_downsample=False).state_dict()
    save_file(imagenet, tmp_path / "resnet.safetensors")
    settings = {**RESNET, "encoder_weights": str(tmp_path / "resnet.safetensors"), "learning_rate": 1e-7, "fold": "all"}
    train_tiny_run(coarse_dataset, tmp_path / "run", **settings)
    weights = read_weights(tmp_path / "run")
    torch.testing.assert_close(weights["encoder.conv1.weight"], imagenet["conv1.weight"], atol=1e-5, rtol=0)


def test_a_download_is_announced_and_its_failure_explained(coarse_dataset, tmp_path, crfi):
    result = crfi("train", coarse_dataset, "-o", tmp_path / "run", "--encoder-weights", "hf:not/cached")
    assert result.status == 1
    assert "Downloading the encoder's starting weights, not/cached" in result.err
    assert "--encoder_weights FILE" in result.err


@pytest.mark.parametrize(("case_count", "expected_counts"), [(1, (1, 0)), (2, (1, 1))])
def test_one_or_two_cases_train(tmp_path, case_count, expected_counts):
    record = train_tiny_run(write_coarse_dataset(tmp_path / "data", range(case_count)), tmp_path / "run")
    assert (len(record.trained_on), len(record.validated_on)) == expected_counts
    assert record.finished


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "--epoch is not an option.*Did you mean --epochs"),
        ({"epochs": 0}, "--epochs must be"),
        ({"batch_size": "four"}, "--batch_size must be"),
        ({"fold": 5}, "--fold must be 0 to 4"),
        ({"augmentations#scale": 0.1}, "augmentations#scale is not an entry"),
        ({"parent": "shipped"}, "another network or spacing"),
        ({"preset": "segnt"}, "The presets are segnet"),
        ({"overlays": ["resnet"]}, "--overlay resnet is neither"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(coarse_dataset, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train_tiny_run(coarse_dataset, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_shipped_foreign_and_locked_directories_are_refused(coarse_dataset, tmp_path):
    with FileLock(tmp_path / ".resume" / "lock"):
        for directory, message in (
            (get_shipped_bundle(), "never overwritten"),
            (coarse_dataset, "not a training run"),
            (tmp_path, "another training"),
        ):
            with pytest.raises(InputError, match=message):
                train_tiny_run(coarse_dataset, directory)


def test_monai_bundle_refuses_a_path_read_as_a_number_in_one_line(coarse_dataset, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", ModuleSpec("monai.bundle.__main__", None))
    with pytest.raises(SystemExit, match=r"^error: --output_dir was read as 202401, not as a path"):
        run_configs([CONFIGS / "train.json"], {"dataset_dir": str(coarse_dataset), "output_dir": 2024_01})
