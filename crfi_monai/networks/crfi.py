"""The conditional random field insert (CRFI) of Cao et al. 2020."""

from collections.abc import Sequence
from functools import partial

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.networks.packing import MAX_PACKED_KERNEL_SIZE, convolve_packed, pack_pixels, unpack_pixels


class CRFI(nn.Module):
    """Mean-field refinement of a block's output `U`, guided by the block's input `I` (Algorithm 2).

    Starting from `Q = softmax(U)`, each iteration computes `d = conv(I ‖ Q)`, `P = exp(-d²) · conv(Q)` and
    `Q = softmax(U - P)` with shared weights. If `out_channels` is 1, a sigmoid replaces the softmax.

    Args:
        spatial_dims: 2 or 3.
        in_channels: number of channels of `I`.
        out_channels: number of channels of `U` and of the output.
        kernel_size: odd kernel size of both convolutions: one integer, or one for each spatial axis.
        iterations: number of mean-field updates.
        distance_sees_q: if true, `d = conv(I ‖ Q)` as in Eq. 6; if false, `d = conv(I)` as in Algorithm 2.
        depthwise: pass messages within each channel only, which reduces the cost for a large `out_channels`.
        return_logits: return the logits `U - P` instead of the probabilities `Q`. Set it if the loss or the
            postprocessing applies its own softmax or sigmoid.
        zero_init: initialize `P = 0`. With `return_logits`, the block is then the identity on `U`.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int] | int = 5,
        *,
        iterations: int = 5,
        distance_sees_q: bool = True,
        depthwise: bool = False,
        return_logits: bool = False,
        zero_init: bool = False,
    ) -> None:
        super().__init__()
        if spatial_dims not in (2, 3):
            raise ValueError(f"spatial_dims must be 2 or 3, got {spatial_dims!r}")
        kernel_shape = tuple(kernel_size) if isinstance(kernel_size, Sequence) else (kernel_size,) * spatial_dims
        if len(kernel_shape) != spatial_dims or any(size < 1 or size % 2 == 0 for size in kernel_shape):
            raise ValueError(f"kernel_size must be 1 or {spatial_dims} positive odd integers, got {kernel_size!r}")
        if iterations < 1:
            raise ValueError(f"iterations must be at least 1, got {iterations!r}")
        self.spatial_dims = spatial_dims
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.padding = [size // 2 for size in kernel_shape]
        self.iterations = iterations
        self.distance_sees_q = distance_sees_q
        self.depthwise = depthwise
        self.return_logits = return_logits
        self.use_packing = (
            spatial_dims == 2 and max(kernel_shape) <= MAX_PACKED_KERNEL_SIZE and out_channels <= 8 and not depthwise
        )

        create_conv = partial(Conv[Conv.CONV, spatial_dims], kernel_size=kernel_shape, padding=self.padding)
        self.distance = create_conv(in_channels + out_channels * distance_sees_q, 1)
        self.message = create_conv(out_channels, out_channels, groups=out_channels if depthwise else 1)
        if zero_init:
            nn.init.zeros_(self.message.weight)
            nn.init.zeros_(self.message.bias)

    def forward(self, image: Tensor, unary: Tensor) -> Tensor:
        """Return `Q`, or `U - P` with `return_logits`, in the shape of `unary`.

        Args:
            image: `I`, of shape (B, in_channels, *spatial), with values of the order of 1.
            unary: the logits `U`, of shape (B, out_channels, *spatial).
        """
        self._check_shapes(image, unary)
        packed = self.use_packing and unary.shape[-2] % 2 == 0 and unary.shape[-1] % 2 == 0
        if packed:
            image, unary = pack_pixels(image), pack_pixels(unary)
        # conv(I ‖ Q) = conv(I) + conv(Q), so the term of I is loop-invariant.
        image_distance = self._convolve(image, self.distance.weight[:, : self.in_channels], self.distance.bias, packed)
        logits = unary
        for _ in range(self.iterations):
            message, distance = self._compute_message_and_distance(self._activate(logits), image_distance, packed)
            logits = torch.addcmul(unary, torch.exp(-distance.square()), message, value=-1)
        output = logits if self.return_logits else self._activate(logits)
        return unpack_pixels(output) if packed else output

    def _check_shapes(self, image: Tensor, unary: Tensor) -> None:
        if (
            image.dim() != self.spatial_dims + 2
            or image.shape[2:] != unary.shape[2:]
            or image.shape[1] != self.in_channels
            or unary.shape[1] != self.out_channels
        ):
            raise ValueError(
                f"The CRFI expects an image (B, {self.in_channels}, *spatial) and logits (B, {self.out_channels}, "
                f"*spatial) with the same {self.spatial_dims} spatial sizes, got {image.shape} and {unary.shape}"
            )

    def _activate(self, logits: Tensor) -> Tensor:
        if self.out_channels == 1:
            return logits.sigmoid()
        # In channels-last memory, a softmax over axis 1 would copy the tensor twice.
        return logits.softmax(1) if logits.is_contiguous() else logits.movedim(1, -1).softmax(-1).movedim(-1, 1)

    def _compute_message_and_distance(self, q: Tensor, image_distance: Tensor, packed: bool) -> tuple[Tensor, Tensor]:
        if not self.distance_sees_q:
            message = (
                self.message(q) if self.depthwise else self._convolve(q, self.message.weight, self.message.bias, packed)
            )
            return message, image_distance
        q_weight = self.distance.weight[:, self.in_channels :]
        if self.depthwise:
            return self.message(q), image_distance + self._convolve(q, q_weight, None, packed)
        # A convolution with one output channel leaves most SIMD lanes idle, so it is fused with the messages.
        fused = self._convolve(q, torch.cat([self.message.weight, q_weight]), _append_zero(self.message.bias), packed)
        message, distance = fused.split([q.shape[1], 1], 1)
        return message, image_distance + distance

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None, packed: bool) -> Tensor:
        if packed:
            return convolve_packed(x, weight, bias)
        if self.spatial_dims == 3:
            return functional.conv3d(x, weight, bias, padding=self.padding)
        if weight.shape[0] > 1 or x.shape[1] < 16:
            return functional.conv2d(x, weight, bias, padding=self.padding)
        # From many channels to one, a depthwise convolution and a sum vectorize over the input channels.
        total = functional.conv2d(x, weight.transpose(0, 1), padding=self.padding, groups=x.shape[1]).sum(1, True)
        return total if bias is None else total + bias.to(total.dtype)


def _append_zero(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else functional.pad(bias, (0, 1))
