import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks.nets import resnet18

from crfi_monai.networks import CRFI, CRFINet
from crfi_monai.networks.blocks import create_conv_block
from tests.support import CONFIGS

CRFI_COUNTS = {"unet": 0, "segnet": 0, "segnet_encoder_crfi": 3, "segnet_end_crfi": 1, "segnet_both_crfi": 4}


def create_network(*names):
    parser = ConfigParser()
    parser.read_config([str(CONFIGS / name) for name in names])
    return parser.get_parsed_content("network_def")


@pytest.mark.parametrize(("preset", "crfi_count"), CRFI_COUNTS.items())
def test_presets_have_the_papers_sizes(preset, crfi_count):
    network = create_network("train.json", f"preset_{preset}.json")
    modules = dict(network.named_modules())
    convolutions = [
        module for name, module in modules.items() if isinstance(module, torch.nn.Conv2d) and "crfi" not in name
    ]
    assert [(conv.out_channels, conv.kernel_size) for conv in convolutions] == [(32, (8, 8))] * 18 + [(3, (1, 1))]
    assert sum(isinstance(module, CRFI) for module in modules.values()) == crfi_count
    assert sum(isinstance(module, torch.nn.ConvTranspose2d) for module in modules.values()) == 3 * (preset == "unet")
    volume = torch.rand(1, 1, 19, 16, 2)
    torch.testing.assert_close(torch.jit.script(network)(volume), network(volume))


def test_even_kernel_is_padded_as_in_tensorflow():
    block, image = create_conv_block(1, 2, 8, depth=1, norm=None), torch.randn(1, 1, 12, 12)
    torch.testing.assert_close(
        block(image),
        torch.nn.functional.conv2d(torch.nn.functional.pad(image, (3, 4, 3, 4)), *block.parameters()).relu(),
    )


def test_output_slice_depends_only_on_adjacent_slices():
    network, volume = create_network("inference.json").eval(), torch.rand(2, 1, 37, 50, 6)
    changed = volume.clone()
    changed[1, ..., 2] = torch.rand(37, 50)
    differs = (network(volume) != network(changed)).flatten(1, 3).any(1)
    assert differs.tolist() == [[False] * 6, [False, True, True, True, False, False]]
    torch.testing.assert_close(network(volume, True), network(volume)[..., 1:-1])


def test_scores_before_and_after_the_end_crfi():
    network, volume = CRFINet(backbone="segnet", width=4, end_crfi={}), torch.rand(1, 1, 16, 16, 2)
    before, after = network.before_and_after_end_crfi(volume)
    assert torch.equal(after, network(volume))
    network.end_crfi = None
    assert torch.equal(before, network(volume))
    assert not torch.equal(before, after)


@pytest.mark.parametrize("context", [0, 1])
def test_imagenet_weights_load_and_a_missing_key_raises(context):
    weights = resnet18(spatial_dims=2, n_input_channels=3, bias_downsample=False).state_dict()
    encoder = CRFINet(context=context, encoder_crfi={}).encoder
    encoder.load_imagenet(weights)
    assert torch.equal(encoder.layer3.block[1].conv2.weight, weights["layer3.1.conv2.weight"])
    torch.testing.assert_close(encoder.conv1.weight.sum(1), weights["conv1.weight"].sum(1))
    del weights["layer2.0.bn1.running_var"]
    with pytest.raises(KeyError):
        encoder.load_imagenet(weights)


def test_one_block_per_level_keeps_the_first_imagenet_blocks():
    weights = resnet18(spatial_dims=2, n_input_channels=3, bias_downsample=False).state_dict()
    encoder = CRFINet(context=1, block_count=1).encoder
    encoder.load_imagenet(weights)
    assert [len(level) for level in (encoder.layer1, encoder.layer2.block, encoder.layer3.block)] == [1, 1, 1]
    assert torch.equal(encoder.layer3.block[0].conv2.weight, weights["layer3.0.conv2.weight"])
    with pytest.raises(ValueError, match="block_count must be 1 or 2, got 3"):
        CRFINet(block_count=3)
