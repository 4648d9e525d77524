import torch
from torch import nn

from crfi_monai.bundles import load_model
from crfi_monai.networks.inference_optimization import optimize_for_inference


def test_fusion_removes_batch_normalization_and_preserves_logits():
    network, volume = load_model(device="cpu").network, torch.rand(1, 1, 48, 64, 3)
    optimized = optimize_for_inference(network, mixed_precision=False)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in optimized.modules())
    assert any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(optimized(volume), network(volume), atol=1e-3, rtol=1e-3)


def test_inferer_uses_weights_modified_in_place(model, phantom):
    loaded = load_model(model)
    assert loaded.predict(phantom.scan)["pred"].any()
    loaded.network.head.bias.data[0] = 1000
    assert not loaded.predict(phantom.scan)["pred"].any()
