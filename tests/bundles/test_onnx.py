import pytest
import torch

from crfi_monai.bundles import load_model
from crfi_monai.segmentation.onnx_backend import import_onnxruntime

onnx = pytest.importorskip("onnx")


def test_the_file_gives_torchs_scores_at_any_size(crfi, model, phantom, tmp_path):
    path = tmp_path / "model.onnx"
    assert crfi("onnx", "--model", model, "-o", path).status == 0
    loaded, session = load_model(model, "cpu"), import_onnxruntime().InferenceSession(path)
    image = loaded.run_network(phantom.scan)["image"][None, :, 8:72, 17:65, 7:10].contiguous()
    scores = torch.from_numpy(session.run(["scores"], {"image": image.numpy()})[0])
    torch.testing.assert_close(scores, loaded.network(image), atol=1e-3, rtol=1e-3)
    assert scores.argmax(1).unique().tolist() == [0, 1, 2]
    onnx.checker.check_model(path, full_check=True)
    assert '["background", "pz", "tz"]' in [entry.value for entry in onnx.load(path).metadata_props]
    assert b"crfi_net.py" not in path.read_bytes()
    assert "exists already" in crfi("onnx", "-o", path).err
