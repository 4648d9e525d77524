"""The encoders of `CRFINet`: the paper's, and an ImageNet ResNet-18.

Each maps slices to (skips from fine to coarse, the coarsest features, pooling indices or an empty list).
"""

from collections.abc import Mapping
from typing import Any

from monai.networks.nets import resnet18
from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.networks.blocks import create_conv_block
from crfi_monai.networks.crfi import CRFI


class Stage(nn.Module):
    """A convolution block and, if `crfi` holds its options, the insert that refines it."""

    def __init__(self, block: nn.Module, in_channels: int, out_channels: int, crfi: Mapping[str, Any] | None) -> None:
        super().__init__()
        self.block = block
        self.crfi = None if crfi is None else CRFI(2, in_channels, out_channels, **crfi)

    def forward(self, x: Tensor) -> Tensor:
        unary: Tensor = self.block(x)
        if self.crfi is not None:
            stride = x.shape[-1] // unary.shape[-1]
            unary = self.crfi(functional.avg_pool2d(x, stride) if stride > 1 else x, unary)
        return unary


class PaperEncoder(nn.Module):
    """Three blocks of three convolutions, each followed by 2×2 max-pooling."""

    def __init__(self, in_channels: int, width: int, kernel_size: int, crfi: Mapping[str, Any] | None) -> None:
        super().__init__()
        self.channels = [width] * 4
        self.stages = nn.ModuleList(
            Stage(create_conv_block(channels, width, kernel_size, depth=3, norm=None), channels, width, crfi)
            for channels in (in_channels, width, width)
        )

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        skips: list[Tensor] = []
        indices: list[Tensor] = []
        for stage in self.stages:
            skips.append(stage(x))
            x, pooling_indices = functional.max_pool2d(skips[-1], 2, return_indices=True)
            indices.append(pooling_indices)
        return skips, x, indices


class ResNetEncoder(nn.Module):
    """ResNet-18 up to `layer3`, plus a 16-channel stem at full resolution. The two coarsest levels have CRFIs.

    Args:
        in_channels: number of input channels.
        crfi: options of the two `CRFI`s, or None.
        block_count: number of residual blocks that each level keeps: both, or only the first.
    """

    def __init__(self, in_channels: int, crfi: Mapping[str, Any] | None, block_count: int = 2) -> None:
        super().__init__()
        if block_count not in (1, 2):
            raise ValueError(f"block_count must be 1 or 2, got {block_count!r}")
        resnet = resnet18(spatial_dims=2, n_input_channels=in_channels, conv1_t_stride=2, bias_downsample=False)
        self.channels = [16, 64, 64, 128, 256]
        self.stem = create_conv_block(in_channels, 16, 3, depth=1, norm="batch")
        self.conv1, self.bn1, self.maxpool = resnet.conv1, resnet.bn1, resnet.maxpool
        self.layer1 = resnet.layer1[:block_count]
        self.layer2 = Stage(resnet.layer2[:block_count], 64, 128, crfi)
        self.layer3 = Stage(resnet.layer3[:block_count], 128, 256, crfi)

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        half = self.bn1(self.conv1(x)).relu_()
        quarter = self.layer1(self.maxpool(half))
        eighth = self.layer2(quarter)
        indices: list[Tensor] = []
        return [self.stem(x), half, quarter, eighth], self.layer3(eighth), indices

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        """Load a ResNet-18 state dict with timm's or torchvision's keys. A missing or mismatched tensor raises."""
        state = self.state_dict()
        for name in state:
            if not name.startswith("stem.") and ".crfi." not in name and not name.endswith("num_batches_tracked"):
                state[name] = weights[name.replace(".block.", ".")]
        rgb_weight, channel_count = state["conv1.weight"], self.conv1.in_channels
        if channel_count != rgb_weight.shape[1]:
            state["conv1.weight"] = rgb_weight.sum(1, keepdim=True).repeat(1, channel_count, 1, 1) / channel_count
        self.load_state_dict(state)
