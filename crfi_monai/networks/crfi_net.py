"""One family of slice-wise networks: the five rows of Cao 2020's Table 1, and the compact default."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.networks.crfi import CRFI
from crfi_monai.networks.decoder import AddingLevel, Decoder, PaperLevel
from crfi_monai.networks.encoders import PaperEncoder, ResNetEncoder


class CRFINet(nn.Module):
    """Maps a volume (B, in_channels, X, Y, Z) of any size to class scores (B, out_channels, X, Y, Z).

    Args:
        backbone: `unet` or `segnet` as in the paper, or the compact `resnet18`.
        in_channels: number of image contrasts.
        out_channels: number of classes, including the background.
        context: number of neighbouring slices on each side that are stacked as input channels.
        standardize: correct the bias field of each slice stack, then scale it to zero mean and unit variance.
        block_count: number of residual blocks in each level of `resnet18`, 1 or 2.
        width: number of channels of every `unet` and `segnet` convolution.
        kernel_size: kernel size of those convolutions.
        encoder_crfi: options of the encoder's `CRFI`s (`{}` for the paper's), or None for no inserts.
        end_crfi: options of the `CRFI` on the logits, or None.
    """

    def __init__(
        self,
        *,
        backbone: str = "resnet18",
        in_channels: int = 1,
        out_channels: int = 3,
        context: int = 0,
        standardize: bool = False,
        block_count: int = 2,
        width: int = 32,
        kernel_size: int = 8,
        encoder_crfi: Mapping[str, Any] | None = None,
        end_crfi: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.context = context
        self.standardize = standardize
        stack_channels = in_channels * (2 * context + 1)
        self.encoder: ResNetEncoder | PaperEncoder
        if backbone == "resnet18":
            widths = [16, 32, 48, 64]
            self.encoder = ResNetEncoder(stack_channels, encoder_crfi, block_count)
            self.decoder = Decoder(self.encoder.channels, widths, AddingLevel)
        elif backbone in ("unet", "segnet"):
            widths = [width] * 3
            self.encoder = PaperEncoder(stack_channels, width, kernel_size, encoder_crfi)
            level = partial(PaperLevel, kernel_size=kernel_size, unpool=backbone == "segnet")
            self.decoder = Decoder(self.encoder.channels, widths, level)
        else:
            raise ValueError(f"backbone must be resnet18, unet or segnet, got {backbone!r}")
        self.stride = 2 ** len(widths)
        self.head = Conv[Conv.CONV, 2](widths[0], out_channels, 1)
        self.end_crfi = (
            None if end_crfi is None else CRFI(2, stack_channels, out_channels, **end_crfi, return_logits=True)
        )
        if backbone != "resnet18":
            self.apply(_initialize_like_tensorflow)
        self.to(memory_format=torch.channels_last)

    def forward(self, volume: Tensor, has_context: bool = False) -> Tensor:
        """Return logits. With `has_context`, the outer `context` slices are input only and are not in the output."""
        return self.before_and_after_end_crfi(volume, has_context)[1]

    @torch.jit.export
    def before_and_after_end_crfi(self, volume: Tensor, has_context: bool = False) -> tuple[Tensor, Tensor]:
        """Return the logits before and after the end CRFI. They are equal if `end_crfi` is None."""
        slices = self._to_slice_stacks(volume, has_context)
        skips, coarse, indices = self.encoder(
            slices.to(self.head.weight.dtype).contiguous(memory_format=torch.channels_last)
        )
        before = self.head(self.decoder(skips, coarse, indices)).to(volume.dtype)
        after = before
        if self.end_crfi is not None:
            after = self.end_crfi(slices, before)
        return self._to_volume(before, volume), self._to_volume(after, volume)

    def _to_slice_stacks(self, volume: Tensor, has_context: bool) -> Tensor:
        margin = 0 if has_context else self.context
        padding = [0, -volume.shape[3] % self.stride, 0, -volume.shape[2] % self.stride, margin, margin]
        stacks = functional.pad(volume.movedim(4, 2), padding, mode="replicate").unfold(2, 2 * self.context + 1, 1)
        slices = stacks.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1).contiguous()
        return self.standardize_slices(slices) if self.standardize else slices

    def standardize_slices(self, slices: Tensor) -> Tensor:
        """Correct the bias field of slice stacks (N, C, X, Y) and scale each contrast to unit variance."""
        # The coil's bias field is multiplicative, so divide by the local mean intensity within about 3 cm.
        slices = slices.unflatten(1, [self.in_channels, -1])
        bias_field = functional.avg_pool2d(slices.mean(2), 8)
        for _ in range(2):
            bias_field = functional.avg_pool2d(bias_field, 5, 1, 2, count_include_pad=False)
        bias_field = bias_field + 0.2 * bias_field.mean([2, 3], keepdim=True) + 1e-4
        corrected = slices / functional.interpolate(bias_field, scale_factor=8.0, mode="bilinear").unsqueeze(2)
        return functional.group_norm(corrected.flatten(1, 2), self.in_channels)

    def _to_volume(self, scores: Tensor, volume: Tensor) -> Tensor:
        scores = scores[:, :, : volume.shape[2], : volume.shape[3]]
        return scores.unflatten(0, [volume.shape[0], -1]).permute(0, 2, 3, 4, 1)


def _initialize_like_tensorflow(module: nn.Module) -> None:
    # With torch's default initialization, activations vanish over 18 convolutions without normalization.
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None and module.weight.any():
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
