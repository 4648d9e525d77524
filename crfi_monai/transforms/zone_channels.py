"""Zone probabilities as input channels of another model."""

import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

import crfi_monai
from crfi_monai.errors import InputError
from crfi_monai.labels import ZONES


class AppendZoneChannelsd(MapTransform):
    """Append the PZ and TZ probabilities to channel-first `MetaTensor`s (C, I, J, K), on their own grid.

    Place it before any transform that crops into the gland. It raises `NoProstateError` if an image shows no prostate.

    Args:
        keys: the images. The result is floating-point, with the image's affine and metadata.
        t2_channel: the channel that holds the axial T2.
        structures: the probabilities to append: any of the model's classes, and `gland`.
        model: a run or atlas directory, or None for the shipped model.
        device: where the network runs. The workers of a forking data loader cannot use CUDA.
        allow_missing_keys: do not raise an exception if a key is missing.
    """

    def __init__(
        self,
        keys: KeysCollection,
        t2_channel: int = 0,
        structures: Sequence[str] = ZONES,
        model: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.t2_channel, self.structures, self.model, self.device = t2_channel, structures, model, device

    @cached_property
    def _segmenter(self) -> Any:
        return crfi_monai.Segmenter(self.model, device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        # An ONNX Runtime session cannot be pickled, so each worker process loads its own.
        return {name: value for name, value in vars(self).items() if name != "_segmenter"}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            image = data[key]
            if not isinstance(image, MetaTensor) or image.ndim != 4 or image.shape[0] > min(image.shape[1:]):
                raise InputError(
                    f"{key!r} must be a MetaTensor of shape (C, I, J, K). "
                    "Load it with LoadImaged(keys, ensure_channel_first=True)."
                )
            if not 0 <= self.t2_channel < len(image):
                raise InputError(f"t2_channel must be from 0 to {len(image) - 1}, got {self.t2_channel}.")
            segmentation = self._segmenter(image[self.t2_channel])
            maps = torch.from_numpy(np.stack([segmentation.probability(name).array for name in self.structures]))
            result[key] = MetaTensor(torch.cat([image.as_tensor(), maps.to(image.device)])).copy_meta_from(image)
        return result
