import json
import re
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.losses import DiceCELoss
from monai.networks.layers import Conv
from monai.networks.nets import DynUNet, SegResNetDS, UNet

from crfi_monai.networks import CRFIRefinement


def read_documented_code(language):
    page = (Path(__file__).parents[2] / "docs/crfi.md").read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))


def test_documented_example_trains():
    namespace = {}
    exec(read_documented_code("python"), namespace)
    # With a second softmax, the loss of a perfect prediction would be above 0.9.
    assert namespace["loss"] < 0.3
    assert (namespace["prediction"] == namespace["labels"]).float().mean() > 0.95
    assert namespace["network"].crfi.message.weight.any()
    assert (namespace["features"].shape, namespace["logits"].shape) == ((8, 16, 16, 16), (8, 3, 32, 32))


def test_documented_config_initially_equals_the_wrapped_network():
    network = ConfigParser(json.loads(read_documented_code("json"))).get_parsed_content("network_def")
    image = MetaTensor(torch.rand(1, 1, 16, 16, 8))
    assert network.crfi.message.kernel_size == (5, 5, 1)
    assert torch.equal(network(image), network.network(image))


def test_single_channel_output_trains_every_parameter():
    network = CRFIRefinement(torch.nn.Conv2d(1, 1, 1), 2, 1, 1, zero_init=False)
    image = torch.rand(2, 1, 8, 8)
    DiceCELoss(sigmoid=True)(network(image), (image > 0.5).float()).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("stacked", [False, True])
def test_deep_supervision_refines_only_the_first_output(stacked):
    if stacked:
        inner = DynUNet(2, 1, 2, [3] * 3, [1, 2, 2], [2, 2], filters=[4] * 3, deep_supervision=True)
    else:
        inner = SegResNetDS(2, 4, 1, 2, blocks_down=(1, 1, 1), dsdepth=2)
    image = torch.rand(1, 1, 16, 16)
    outputs = CRFIRefinement(inner, 2, 1, 2, zero_init=False)(image), inner(image)
    refined, original = [output.unbind(1) if stacked else output for output in outputs]
    assert [torch.equal(*pair) for pair in zip(refined, original, strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("spatial_dims", "options"),
    [
        (2, {"kernel_size": 3, "padding": 1, "stride": 2, "bias": False}),
        (2, {"kernel_size": 4, "padding": "same", "groups": 2}),
        (2, {"kernel_size": 2, "padding": 2, "dtype": torch.float64}),
        (3, {"kernel_size": (3, 3, 1), "dilation": 2, "padding": "valid"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_factory_layer_replaces_a_convolution(spatial_dims, options):
    layer, conv = Conv["crfi", spatial_dims](2, 4, **options), Conv["conv", spatial_dims](2, 4, **options)
    conv.weight, conv.bias = layer.weight, layer.bias
    x = torch.randn(1, 2, *[9] * spatial_dims).to(conv.weight)
    torch.testing.assert_close(layer(x), conv(x))
    layer(x).square().sum().backward()
    assert layer.crfi.message.weight.grad.any()


@pytest.fixture
def composite_network():
    strided = Conv["crfi", 2](1, 3, 3, stride=2, crfi={"zero_init": False, "iterations": 1})
    refined = CRFIRefinement(UNet(2, 3, 1, (4, 8), (2,)), 2, 3, 1, (5, 3), iterations=1, zero_init=False)
    return torch.nn.Sequential(strided, refined).eval()


def test_wrappers_export_to_torchscript(composite_network):
    image = torch.rand(1, 1, 17, 17)
    torch.testing.assert_close(torch.jit.script(composite_network)(image), composite_network(image))


def test_wrappers_export_to_onnx(composite_network, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    pytest.importorskip("onnxruntime")
    image = torch.rand(1, 1, 17, 17)
    program = torch.onnx.export(composite_network, (image,), optimize=False, verbose=False)
    torch.testing.assert_close(program(image)[0], composite_network(image), atol=1e-4, rtol=1e-4)
