"""The MONAI inferer that runs a torch network through `GlandLocalizer`."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from crfi_monai.bundles.network_adapter import compute_slab_scores, get_spatial_dims
from crfi_monai.networks import CRFINet
from crfi_monai.networks.inference_optimization import optimize_for_inference
from crfi_monai.segmentation.localization import GlandLocalizer, SliceProbabilities, gather_slabs

_PIXELS_PER_BATCH = 4 * 128 * 128
_OPTIMIZATION_LOCK = threading.Lock()


class GlandInferer(Inferer):
    """Maps (B, contrasts, X, Y, Z) intensities to (B, 1 + classes, X, Y, Z) probabilities, on the CPU.

    It finds the gland anywhere in the field of view and runs the network on a window around it. The network is a
    `CRFINet`, or any 2D or 3D network that maps an image to class scores of the same size.

    Args:
        window: the minimum width of the window in pixels, as in training.
        context: the number of neighbouring slices that a slice-wise network takes on each side.
        mirror: average the probabilities with those of the left-right mirror image.
        tune: search the centre first, skip empty slices, and run an optimized copy of a `CRFINet`.
        mixed_precision: make that copy in bfloat16, if the hardware supports it natively.
        divisor: pad the input of other networks to a multiple of this, which must cover their total stride.
        max_mirrored_slices: mirror only this many slices, the most uncertain ones. None mirrors all with foreground.
    """

    def __init__(
        self,
        window: int,
        context: int = 0,
        mirror: bool = True,
        *,
        tune: bool = True,
        mixed_precision: bool = True,
        divisor: int = 16,
        max_mirrored_slices: int | None = None,
    ) -> None:
        self.localizer = GlandLocalizer(window, mirror, skip_empty=tune, max_mirrored_slices=max_mirrored_slices)
        self.context = context
        self.mixed_precision = mixed_precision
        self.divisor = divisor
        self._optimized: dict[Hashable, CRFINet] = {}

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if self.localizer.skip_empty and isinstance(network, CRFINet):
            network = self._get_optimized_network(network)
        is_slice_wise = isinstance(network, CRFINet) or get_spatial_dims(network) == 2
        predict = partial(self._predict_slices if is_slice_wise else self._predict_volume, network, inputs.device)
        with torch.no_grad():
            results = [self.localizer.predict_probabilities(image, predict) for image in inputs.numpy(force=True)]
        return torch.from_numpy(results[0][None] if len(results) == 1 else np.stack(results))

    def _get_optimized_network(self, network: CRFINet) -> CRFINet:
        # Validation and MONAI Label change a network's weights in place, so their sums are the cache key.
        sums = [tensor.detach().sum() for tensor in (*network.parameters(), *network.buffers())]
        key = (sums[0].device, *torch.stack(sums).tolist())
        with _OPTIMIZATION_LOCK:
            if key not in self._optimized:
                self._optimized = {key: optimize_for_inference(network, mixed_precision=self.mixed_precision)}
            return self._optimized[key]

    def _predict_slices(
        self, network: Callable[..., Tensor], device: torch.device, image: np.ndarray, indices: Sequence[int]
    ) -> SliceProbabilities:
        """Run a few slices at a time, which bounds memory and keeps the features in the CPU cache."""
        pixel_count = _PIXELS_PER_BATCH * (32 if device.type == "cuda" else 1)
        slabs = torch.from_numpy(gather_slabs(image, indices, self.context)).permute(0, 1, 3, 4, 2)
        batches = slabs.split(_get_batch_sizes(len(indices), max(1, pixel_count // image[0, ..., 0].size)))
        scores = (compute_slab_scores(network, batch.to(device), self.context, self.divisor) for batch in batches)
        foreground = np.concatenate([_compute_foreground(batch[..., 0]) for batch in scores])
        return dict(zip(indices, foreground, strict=True))

    def _predict_volume(
        self, network: Callable[..., Tensor], device: torch.device, image: np.ndarray, indices: Sequence[int]
    ) -> SliceProbabilities:
        """Run a 3D network on all slices, since it cannot compute `indices` alone."""
        volume = torch.from_numpy(image.copy())[None].to(device)
        foreground = _compute_foreground(compute_slab_scores(network, volume, 0, self.divisor))[0]
        return dict(enumerate(np.moveaxis(foreground, 3, 0)))


def _compute_foreground(scores: Tensor) -> np.ndarray:
    return scores.float().softmax(1)[:, 1:].contiguous().numpy(force=True)


def _get_batch_sizes(count: int, max_size: int) -> list[int]:
    """Split `count` into powers of two, since torch compiles and keeps a set of kernels for each batch size."""
    largest = 1 << (max_size.bit_length() - 1)
    remainder = count % largest
    return [largest] * (count // largest) + [1 << bit for bit in range(remainder.bit_length()) if remainder >> bit & 1]
