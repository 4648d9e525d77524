"""The plain convolution block that encoders and decoders share."""

from monai.networks.blocks import Convolution
from torch import nn


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, *, depth: int, norm: str | None
) -> nn.Sequential:
    """Return a sequence of 2D convolutions with "same" padding, each followed by `norm` and a ReLU.

    Args:
        in_channels: number of input channels.
        out_channels: number of output channels of every convolution.
        kernel_size: odd or even kernel size.
        depth: number of convolutions.
        norm: name of a MONAI normalization layer, or None.
    """
    layers: list[nn.Module] = []
    for channels in [in_channels] + [out_channels] * (depth - 1):
        if kernel_size % 2 == 0:
            # TensorFlow, which the paper used, pads an 8×8 kernel by 3 before and 4 after.
            layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
        layers.append(
            Convolution(
                2,
                channels,
                out_channels,
                kernel_size=kernel_size,
                padding=(kernel_size - 1) // 2,
                norm=norm,
                act=("relu", {"inplace": True}),
                bias=norm is None,
            )
        )
    return nn.Sequential(*layers)
