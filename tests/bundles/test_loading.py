import json
import shutil
import socket
import zipfile

import numpy as np
import pytest
import torch

from crfi_monai import InputError, Segmenter
from crfi_monai.bundles import load_model, running_bundle_root
from crfi_monai.networks import CRFINet


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "moved é")


def test_a_copy_works_from_any_directory_with_no_network(model, copy, phantom, monkeypatch):
    expected = Segmenter(model)(phantom.scan).array
    monkeypatch.chdir(copy / "docs")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a network connection"))
    assert np.array_equal(Segmenter("..")(phantom.scan).array, expected)


def test_weights_saved_on_a_gpu_load(model, copy):
    with zipfile.ZipFile(model / "models/model.pt") as source, zipfile.ZipFile(copy / "models/model.pt", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                assert b"\x03\x00\x00\x00cpu" in content
                content = content.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0")
            target.writestr(name, content)
    torch.testing.assert_close(*(load_model(root, "cpu").network.state_dict() for root in (copy, model)))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: torch.save(CRFINet(backbone="unet", width=2).state_dict(), path), "another network"),
        (lambda path: torch.save(dict(list(torch.load(path).items())[:-1]), path), "another network"),
        (lambda path: torch.save(torch.nn.ReLU(), path), "more than weights"),
        (lambda path: path.write_bytes(path.read_bytes()[:100_000]), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "LFS pointer"),
        (lambda path: path.unlink(), "has no models/model.pt"),
    ],
)
def test_wrong_weights_are_refused(copy, corrupt, cause):
    corrupt(copy / "models/model.pt")
    with pytest.raises(InputError, match=cause):
        Segmenter(copy)


def test_a_newer_format_is_refused(copy):
    (copy / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="newer release"):
        Segmenter(copy)


def test_nothing_falls_back_to_the_shipped_model(tmp_path):
    with pytest.raises(InputError, match="not a model directory"):
        Segmenter(tmp_path)
    with pytest.raises(InputError, match="Set `bundle_root`"):
        running_bundle_root()


def test_a_missing_device_is_refused():
    with pytest.raises(InputError, match="cuda:63 is not available"):
        Segmenter(device="cuda:63")
