import numpy as np
import pytest
import torch
from monai.networks.nets import SegResNet, UNet
from torch import nn

from crfi_monai import InputError
from crfi_monai.inference import GlandInferer

NETWORKS = {
    "2D UNet": (lambda: UNet(2, 1, 3, (2, 4, 8), (2, 2)), 0),
    "2D UNet with neighbours": (lambda: UNet(2, 3, 3, (2, 4, 8), (2, 2)), 1),
    "3D UNet": (lambda: UNet(3, 1, 3, (2, 4, 8), (2, 2)), 0),
    "2D SegResNet": (lambda: SegResNet(2, 8, 1, 3), 0),
    "3D SegResNet": (lambda: SegResNet(3, 8, 1, 3), 0),
}


@pytest.mark.parametrize(("create_network", "context"), NETWORKS.values(), ids=NETWORKS)
def test_a_monai_network_gives_probabilities_at_any_size(create_network, context):
    torch.manual_seed(0)
    probabilities = GlandInferer(48, context)(torch.rand(1, 1, 30, 27, 5), create_network().eval())
    assert probabilities.shape == (1, 3, 30, 27, 5)
    assert probabilities[0, 1:].std() > 0
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(("network", "context", "channel"), [(nn.Conv2d(3, 2, 1), 1, 1), (nn.Conv3d(1, 2, 1), 0, 0)])
def test_the_scores_stay_on_their_voxels(network, context, channel):
    with torch.no_grad():
        network.weight.zero_()[1, channel] = 40
        network.bias.copy_(torch.tensor([20, 0]))
    image = torch.zeros(1, 1, 90, 70, 13)
    image[..., 60:75, 9:20, 4:9] = 1
    assert torch.equal(GlandInferer(32, context)(image, network)[:, 1:] > 0.5, image > 0)


def test_a_network_that_changes_the_size_is_refused():
    with pytest.raises(InputError, match="spatial size of its input"):
        GlandInferer(32)(torch.rand(1, 1, 32, 32, 3), nn.Conv2d(1, 3, 3))
