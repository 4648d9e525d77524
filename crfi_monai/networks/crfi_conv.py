"""A drop-in replacement for a convolution, registered in MONAI's layer factory as `Conv["crfi", spatial_dims]`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn

from crfi_monai.networks.crfi import CRFI


class CRFIConv(nn.Module):
    """A convolution followed by a `CRFI`, with the arguments, input shape and output shape of that convolution.

    The CRFI returns logits and is initialized as the identity, so the layer initially equals its convolution.

    Args:
        spatial_dims: 2 or 3.
        *args: positional arguments of `torch.nn.Conv2d` or `torch.nn.Conv3d`.
        crfi: keyword arguments of the `CRFI`, such as `{"iterations": 2}`.
        **kwargs: keyword arguments of the convolution.
    """

    __jit_unused_properties__ = ("weight", "bias")

    def __init__(self, spatial_dims: int, *args: Any, crfi: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__()
        self.conv = conv = Conv[Conv.CONV, spatial_dims](*args, **kwargs)
        self.in_channels, self.out_channels = conv.in_channels, conv.out_channels
        options = {"return_logits": True, "zero_init": True, **(crfi or {})}
        self.crfi = CRFI(spatial_dims, conv.in_channels, conv.out_channels, **options).to(conv.weight)
        centres = [dilation * (size - 1) // 2 for dilation, size in zip(conv.dilation, conv.kernel_size, strict=True)]
        padding = {"same": centres, "valid": [0] * spatial_dims}.get(conv.padding, conv.padding)
        self.offsets = [centre - width for centre, width in zip(centres, padding, strict=True)]
        self.strides = list(conv.stride)

    @property
    def weight(self) -> Tensor:
        """The weight of the convolution."""
        return self.conv.weight

    @property
    def bias(self) -> Tensor | None:
        """The bias of the convolution."""
        return self.conv.bias

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (B, in_channels, *spatial) to the output shape of the convolution."""
        unary = self.conv(x)
        # The CRFI needs `x` on the output grid, so sample it at the centre of each output's receptive field.
        for axis, (offset, stride) in enumerate(zip(self.offsets, self.strides), 2):  # noqa: B905 (TorchScript)
            if offset != 0 or stride != 1 or x.shape[axis] != unary.shape[axis]:
                indices = torch.arange(unary.shape[axis], device=x.device) * stride + offset
                x = x.index_select(axis, indices.clamp(0, x.shape[axis] - 1))
        return self.crfi(x, unary)


@Conv.factory_function("crfi")
def get_crfi_conv_type(spatial_dims: int) -> Callable[..., CRFIConv]:
    """A convolution followed by a conditional random field insert."""
    return partial(CRFIConv, spatial_dims)
