"""A wrapper that appends an end CRFI to any segmentation network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crfi_monai.networks.crfi import CRFI


class CRFIRefinement(nn.Module):
    """Runs `network`, then refines its logits with a `CRFI` guided by the input image. The output is logits.

    With deep supervision, only the full-resolution output is refined: the first item of a list, as `SegResNetDS`
    returns, or index 0 of axis 1, as `DynUNet` returns.

    Args:
        network: maps an image (B, in_channels, *spatial) to logits (B, out_channels, *spatial).
        spatial_dims: 2 or 3.
        in_channels: number of channels of the image.
        out_channels: number of channels of the logits. One channel is a sigmoid output.
        kernel_size: odd kernel size of the CRFI: one integer, or one for each spatial axis.
        iterations: number of mean-field updates.
        distance_sees_q: see `CRFI`.
        depthwise: see `CRFI`.
        zero_init: initialize the CRFI as the identity, so that the output of a trained `network` is unchanged.
    """

    def __init__(
        self,
        network: nn.Module,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int] | int = 5,
        *,
        iterations: int = 5,
        distance_sees_q: bool = True,
        depthwise: bool = False,
        zero_init: bool = True,
    ) -> None:
        super().__init__()
        self.network = network
        self.crfi = CRFI(
            spatial_dims,
            in_channels,
            out_channels,
            kernel_size,
            iterations=iterations,
            distance_sees_q=distance_sees_q,
            depthwise=depthwise,
            return_logits=True,
            zero_init=zero_init,
        )

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        """Return refined logits, with the type and shape of `network(image)`."""
        output = self.network(image)
        if isinstance(output, list):
            return [self.crfi(image, output[0])] + output[1:]  # noqa: RUF005 (TorchScript has no list unpacking.)
        if isinstance(output, Tensor):
            if output.dim() == image.dim() + 1:
                return torch.cat([self.crfi(image, output[:, 0]).unsqueeze(1), output[:, 1:]], 1)
            return self.crfi(image, output)
        raise TypeError("network must return logits as a tensor or a list of tensors")
