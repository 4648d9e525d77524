"""2D convolutions on 2×2 pixel blocks, which use the SIMD lanes that a tensor with few channels leaves idle.

A packed tensor (B, C, 4 · H/2, W/2) holds the four pixels of each block in four planes, so pixelwise operations,
including a softmax over channels, apply to it unchanged.
"""

import torch
from torch import Tensor
from torch.nn import functional

MAX_PACKED_KERNEL_SIZE = 5
"""The largest kernel, in pixels, that spans at most 3×3 blocks."""


def pack_pixels(x: Tensor) -> Tensor:
    """Convert (B, C, H, W), with even H and W, to the packed layout."""
    return x.unflatten(3, [-1, 2]).unflatten(2, [-1, 2]).permute(0, 1, 3, 5, 2, 4).contiguous().flatten(2, 4)


def unpack_pixels(x: Tensor) -> Tensor:
    """Invert `pack_pixels`."""
    return functional.pixel_shuffle(_move_planes_to_channels(x), 2)


def convolve_packed(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return the packed result of a convolution with "same" zero padding.

    Args:
        x: packed input with C channels.
        weight: (out_channels, C, height, width), with odd sizes of at most `MAX_PACKED_KERNEL_SIZE`.
        bias: (out_channels,), or None.
    """
    top, left = 2 - weight.shape[-2] // 2, 2 - weight.shape[-1] // 2
    shifted_weights = [
        functional.pad(weight, [left + column, left + 1 - column, top + row, top + 1 - row])
        for row, column in [(0, 0), (0, 1), (1, 0), (1, 1)]
    ]
    blocks = functional.conv2d(
        _move_planes_to_channels(x).contiguous(memory_format=torch.channels_last),
        functional.pixel_unshuffle(torch.stack(shifted_weights, 1).flatten(0, 1), 2),
        None if bias is None else bias[:, None].expand(-1, 4).flatten(),
        padding=1,
    )
    return blocks.contiguous().reshape(x.shape[0], -1, x.shape[2], x.shape[3])


def _move_planes_to_channels(x: Tensor) -> Tensor:
    return x.unflatten(2, [4, -1]).flatten(1, 2)
