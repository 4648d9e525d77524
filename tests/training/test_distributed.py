import json
import socket
import subprocess
import sys

import pytest
import torch

from crfi_monai.bundles import load_model
from crfi_monai.bundles.record import read_record
from crfi_monai.data import Split
from crfi_monai.data.cases import load_case
from tests.support import build_bundle_command, compute_zone_dice
from tests.support.training import read_weights, write_coarse_dataset


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_on_gloo(model, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    save_weights = (
        f"$torch.save(@network_def.state_dict(), '{tmp_path.as_posix()}/rank%d.pt' % torch.distributed.get_rank())"
    )
    overlay = {"finalize": [save_weights, {"_target_": "crfi_monai.training.distributed.stop"}]}
    (tmp_path / "overlay.json").write_text(json.dumps(overlay))
    configs = [
        str(model / "configs/train.json"),
        str(model / "configs/multi_gpu_train.json"),
        str(tmp_path / "overlay.json"),
    ]
    dataset, run = write_coarse_dataset(tmp_path / "data", range(5)), tmp_path / "run"
    options = {"dataset_dir": dataset, "output_dir": run, "from": model, "epochs": 1, "folds": 2, "learning_rate": 1e-4}
    command = build_bundle_command("training", configs, **options, **{"train#dataset#slabs_per_case": 4})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, f"--master_port={find_free_port()}", *command[1:]], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr

    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"rank{rank}.pt"), read_weights(run), rtol=0, atol=0)
    assert result.stderr.count("Epoch: 1/1") == len(list((run / "logs").iterdir())) == 1
    cases, trained = [load_case(case) for case in Split(str(dataset), 0, folds=2, seed=0).validation], load_model(run)
    scores = [compute_zone_dice(trained.predict(scan)["pred"][0], labels)[0] for scan, labels in cases]
    assert len(set(scores)) == 3
    assert read_record(run).validation["pz_dice"] == pytest.approx(sum(scores) / 3, abs=1e-4)
    assert "Distributed" not in (run / "configs/train.json").read_text()
