import json
import logging
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import torch

from crfi_monai import InputError
from crfi_monai.bundles import load_model
from crfi_monai.bundles.record import read_record
from crfi_monai.bundles.weights import write_tensors
from crfi_monai.training.launch import run_configs, train_bundle
from tests.support import CONFIGS, TINY, build_bundle_command
from tests.support.training import TINY_NETWORK, assert_equal_weights, read_weights, train_tiny_run


def interrupt_after_epoch_2(record):
    """A logging filter that acts as Ctrl-C."""
    if record.getMessage().startswith("Epoch: 2/"):
        signal.raise_signal(signal.SIGINT)
    return True


def test_a_killed_or_interrupted_run_resumes_to_the_same_weights(coarse_dataset, tmp_path):
    settings = {**TINY, **TINY_NETWORK, "epochs": 5, "val_interval": 2, "average_over": 0.2, "device": "cpu"}
    interrupted, killed = tmp_path / "interrupted", tmp_path / "killed"
    command = build_bundle_command(
        "training", CONFIGS / "train.json", dataset_dir=coarse_dataset, output_dir=interrupted, **settings
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and read_record(interrupted).epoch < 2:
            time.sleep(0.02)
        # The directory of a stopped process is what a kill at that moment would leave.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        shutil.copytree(interrupted, killed)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not read_record(killed).finished
    load_model(killed)

    expected_record = train_tiny_run(coarse_dataset, tmp_path / "uninterrupted", **settings)
    assert train_tiny_run(coarse_dataset, killed, **settings).validation == expected_record.validation
    assert_equal_weights(killed, tmp_path / "uninterrupted")
    overrides = {"dataset_dir": str(coarse_dataset), "output_dir": str(interrupted), "export_onnx": False}
    run_configs([interrupted / "configs/train.json"], overrides | {"device": "cpu"})
    assert_equal_weights(interrupted, tmp_path / "uninterrupted")


def test_a_run_with_workers_exits_with_130_and_resumes_to_the_same_weights(coarse_dataset, tmp_path, crfi, monkeypatch):
    settings = {**TINY, **TINY_NETWORK, "epochs": 3, "num_workers": 2, "device": "cpu"}
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    command = ["train", coarse_dataset, "-o", tmp_path / "interrupted", *options]
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger("crfi_monai.training.monitoring"), "filters", [interrupt_after_epoch_2])
        interrupted = crfi(*command)
    assert interrupted.status == 130
    assert "Traceback" not in interrupted.err
    resumed = crfi(*command)
    assert "Resuming after epoch 2" in resumed.err
    assert "Epoch: 1/3" not in resumed.err
    train_tiny_run(coarse_dataset, tmp_path / "uninterrupted", **settings)
    assert_equal_weights(tmp_path / "interrupted", tmp_path / "uninterrupted")


def test_an_interrupt_during_a_checkpoint_stays_a_keyboard_interrupt(tmp_path):
    tensors, path = [torch.zeros(100_000) for _ in range(20)], tmp_path / "checkpoint.pt"
    write_tensors(tensors, path)
    for delay_ms in range(1, 30, 2):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay_ms / 1000, os.kill, [os.getpid(), signal.SIGINT]).start()
            while True:
                write_tensors(tensors, path)
        assert len(torch.load(path)) == 20


def test_other_settings_are_refused_and_a_finished_run_is_left_alone(coarse_dataset, tmp_path):
    train_tiny_run(coarse_dataset, tmp_path)
    modified_ns = (tmp_path / "models/model.pt").stat().st_mtime_ns
    assert train_tiny_run(coarse_dataset, tmp_path, num_workers=1).finished
    with pytest.raises(InputError, match=r"other settings \(data, epochs, fold"):
        train_tiny_run(coarse_dataset, tmp_path, epochs=2, fold=1)
    assert (tmp_path / "models/model.pt").stat().st_mtime_ns == modified_ns


@pytest.fixture
def released(tmp_path):
    """Runs of 3 epochs that commit 31a20b5 (version 0.1.0) wrote from the phantoms in `data`.

    `interrupted` fine-tunes `finished`, and stopped after epoch 2. `uninterrupted.pt` holds its final weights.
    """
    shutil.unpack_archive(Path(__file__).with_name("runs_0.1.0.zip"), tmp_path)
    return tmp_path


def test_a_released_run_resumes_with_its_own_config_and_without_its_parent(released):
    run, expected = released / "interrupted", torch.load(released / "uninterrupted.pt")
    shutil.rmtree(released / "finished")
    checkpoint = torch.load(run / ".resume/checkpoint.pt")["network"]
    run_configs([run / "configs/train.json"], {"dataset_dir": str(released / "data"), "output_dir": str(run)})
    record = read_record(run)
    assert (record.finished, record.epoch, record.best_epoch) == (True, 3, 3)
    errors = [
        sum((weights[name] - expected[name]).square().sum() for name in expected)
        for weights in (read_weights(run), checkpoint)
    ]
    assert errors[0] < 0.1 * errors[1]


def test_the_same_command_resumes_a_run_of_another_version(released):
    metadata_path = released / "finished/configs/metadata.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"version": "0.2.0"}))
    (released / "finished/configs/train.json").write_text("{}")
    with pytest.raises(InputError, match=r"other settings \(epochs\)"):
        train_bundle(
            released / "data", released / "interrupted", parent=str(released / "finished"), settings={"epochs": 9}
        )
    train_bundle(released / "data", released / "interrupted", parent=str(released / "finished"))
    assert read_record(released / "interrupted").finished


def test_a_finished_released_run_opens_and_counts_as_finished(released):
    run = released / "finished"
    record, identity = read_record(run), load_model(run).identity
    run_configs([run / "configs/train.json"], {"dataset_dir": str(released / "data"), "output_dir": str(run)})
    assert (read_record(run), load_model(run).identity) == (record, identity)
    assert load_model(run).predict(released / "data/images/case0.nii.gz")["pred"].shape == (1, 40, 40, 14)
