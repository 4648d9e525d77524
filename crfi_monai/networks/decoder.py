"""The decoder of `CRFINet`."""

from collections.abc import Callable, Sequence

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.networks.blocks import create_conv_block


class PaperLevel(nn.Module):
    """Upsamples by unpooling or a transposed convolution, concatenates the skip, and applies 3 convolutions."""

    def __init__(self, coarse_channels: int, skip_channels: int, width: int, *, kernel_size: int, unpool: bool) -> None:
        super().__init__()
        self.transpose = None if unpool else Conv[Conv.CONVTRANS, 2](coarse_channels, coarse_channels, 2, stride=2)
        self.block = create_conv_block(coarse_channels + skip_channels, width, kernel_size, depth=3, norm=None)

    def forward(self, x: Tensor, skip: Tensor, indices: Tensor | None) -> Tensor:
        if self.transpose is not None:
            x = self.transpose(x)
        elif indices is not None:
            x = functional.max_unpool2d(x, indices, [2, 2])
        output: Tensor = self.block(torch.cat([x, skip], 1))
        return output


class AddingLevel(nn.Module):
    """Upsamples and adds the skip after projecting both to `width` channels, at a third of a concatenation's cost."""

    def __init__(self, coarse_channels: int, skip_channels: int, width: int) -> None:
        super().__init__()
        self.coarse = Conv[Conv.CONV, 2](coarse_channels, width, 1, bias=False)
        self.skip = nn.Identity() if skip_channels == width else Conv[Conv.CONV, 2](skip_channels, width, 1, bias=False)
        self.block = create_conv_block(width, width, 3, depth=1, norm="batch")

    def forward(self, x: Tensor, skip: Tensor, indices: Tensor | None) -> Tensor:
        output: Tensor = self.block(functional.interpolate(self.coarse(x), scale_factor=2.0) + self.skip(skip))
        return output


class Decoder(nn.Module):
    """Maps an encoder's outputs to `widths[0]` feature maps at full resolution.

    Args:
        encoder_channels: number of channels of each encoder output, from fine to coarse.
        widths: number of output channels of each level, from fine to coarse.
        create_level: creates a level from the channel counts of its coarse input, its skip and its output.
    """

    def __init__(
        self, encoder_channels: Sequence[int], widths: Sequence[int], create_level: Callable[[int, int, int], nn.Module]
    ) -> None:
        super().__init__()
        coarse_channels = [*widths[1:], encoder_channels[-1]]
        levels = [
            create_level(*channels) for channels in zip(coarse_channels, encoder_channels[:-1], widths, strict=True)
        ]
        self.levels = nn.ModuleList(reversed(levels))

    def forward(self, skips: list[Tensor], x: Tensor, indices: list[Tensor]) -> Tensor:
        for index, level in enumerate(self.levels):
            x = level(x, skips[-1 - index], indices[-1 - index] if len(indices) > 0 else None)
        return x
