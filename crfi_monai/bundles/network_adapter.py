"""Calling any 2D or 3D network on a volume, in the same way for training and inference."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.errors import InputError
from crfi_monai.networks import CRFINet


def get_spatial_dims(network: Callable[..., Tensor]) -> int:
    """Return 2 if `network` is a module with only 2D convolutions and no `CRFINet`, and 3 otherwise."""
    modules = list(network.modules()) if isinstance(network, nn.Module) else []
    takes_volumes = any(isinstance(module, nn.Conv3d | CRFINet) for module in modules)
    return 2 if not takes_volumes and any(isinstance(module, nn.Conv2d) for module in modules) else 3


def compute_slab_scores(network: Callable[..., Tensor], slab: Tensor, context: int, divisor: int = 16) -> Tensor:
    """Call `network(image)` on a slab, and return the scores (B, classes, X, Y, Z) of its inner slices.

    Args:
        network: a `CRFINet`, a 3D network, or a 2D network. A 2D network receives each slice with its neighbours, as
            contrasts × (2 · context + 1) channels.
        slab: (B, contrasts, X, Y, Z + 2 · context).
        context: the number of slices at each end that are only input.
        divisor: the input is padded to a multiple of this along each axis that the network convolves.
    """
    module = network.module if isinstance(network, nn.parallel.DistributedDataParallel) else network
    if isinstance(module, CRFINet) and module.context == context:
        return network(slab, has_context=True)
    if get_spatial_dims(network) == 3:
        return _call_padded(network, slab, divisor)[..., context : slab.shape[4] - context]
    slices = slab.unfold(4, 2 * context + 1, 1).permute(0, 4, 1, 5, 2, 3).flatten(2, 3).flatten(0, 1)
    return _call_padded(network, slices, divisor).unflatten(0, [len(slab), -1]).permute(0, 2, 3, 4, 1)


def _call_padded(network: Callable[..., Tensor], image: Tensor, divisor: int) -> Tensor:
    sizes = image.shape[2:]
    padded = functional.pad(image, [pad for size in reversed(sizes) for pad in (0, -size % divisor)], mode="replicate")
    scores = network(padded)
    if not isinstance(scores, Tensor) or scores.shape[2:] != padded.shape[2:]:
        raise InputError("`network_def` must return one tensor of class scores with the spatial size of its input.")
    return scores[(slice(None), slice(None), *(slice(size) for size in sizes))]
