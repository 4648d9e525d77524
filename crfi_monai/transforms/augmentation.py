"""Anatomical augmentations that MONAI lacks. Each runs on the device of its input."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import convert_to_tensor
from torch import Tensor
from torch.nn import functional


class SplitSlabd(MapTransform):
    """Split a slab (C, X, Y, Z) into `image` and `label`. Resampling them as one tensor halves its cost.

    Args:
        slices: the number of middle slices that `label` keeps.
        contrasts: the number of leading channels that form `image`.
        keys: the key of the slab.
    """

    def __init__(self, slices: int, contrasts: int = 1, keys: KeysCollection = "slab") -> None:
        super().__init__(keys)
        self.slices, self.contrasts = slices, contrasts

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        slab = convert_to_tensor(result.pop(self.keys[0]), track_meta=False)
        start = (slab.shape[-1] - self.slices) // 2
        result["image"] = slab[: self.contrasts]
        result["label"] = slab[self.contrasts :, ..., start : start + self.slices]
        return result


class RandomSlabTransform(RandomizableTransform, MapTransform):
    """Base class of the augmentations of an image (C, X, Y, Z) and the class fractions of its middle slices.

    Args:
        prob: the probability of applying the transform.
        keys: the keys of the image and of the label.
    """

    def __init__(self, prob: float = 1.0, keys: KeysCollection = ("image", "label")) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        augmented = self.augment(*(convert_to_tensor(data[key], track_meta=False) for key in self.keys))
        return {**data, **dict(zip(self.keys, augmented, strict=True))}

    @abstractmethod
    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Return the augmented image and label, leaving the arguments unmodified."""

    def sample_smooth_noise(self, image: Tensor, knots: int, count: int = 1) -> Tensor:
        """Return (count, X, Y) fields of about unit deviation, interpolated from `knots` random values per side."""
        values = torch.from_numpy(self.R.standard_normal((1, count, knots, knots))).to(image)
        return functional.interpolate(values, image.shape[1:3], mode="bicubic", align_corners=True)[0]

    def perturb_masks(self, masks: Tensor, image: Tensor) -> Tensor:
        """Extend `masks` to all slices of `image`, and displace and blur their edges.

        An intensity change that ended exactly on a label's edge would reveal that edge to the network.
        """
        context = (image.shape[-1] - masks.shape[-1]) // 2
        masks = warp_in_plane(masks, 1.2 * self.sample_smooth_noise(image, 12, 2).movedim(0, -1))
        masks = functional.avg_pool2d(masks.movedim(-1, 0), 3, 1, 1).movedim(0, -1)
        return masks[..., (torch.arange(image.shape[-1]) - context).clamp(0, masks.shape[-1] - 1)]


class RandWarpd(RandomSlabTransform):
    """A smooth in-plane deformation of up to about `pixels`, several times cheaper than `Rand3DElasticd`."""

    def __init__(self, prob: float, pixels: float, keys: KeysCollection = ("image", "label")) -> None:
        super().__init__(prob, keys)
        self.pixels = pixels

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        displacement = self.R.uniform(0, self.pixels) * self.sample_smooth_noise(image, 6, 2).movedim(0, -1)
        return warp_in_plane(image, displacement), warp_in_plane(label, displacement)


class RandZoneContrastd(RandomSlabTransform):
    """Darken or brighten each labelled zone, uniformly and in patches, as age and inflammation do."""

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        zones = self.perturb_masks(label, image)
        levels = torch.from_numpy(self.R.uniform(-0.5, 0.3, (len(label), 1, 1))).to(image)
        log_gains = levels + self.R.uniform(0, 0.3) * self.sample_smooth_noise(image, 12, len(label))
        return image * (log_gains[..., None] * zones).sum(0).exp(), label


class RandDecoyd(RandomSlabTransform):
    """Insert a round, textured organ into the image, outside the gland.

    Small data sets hold few distended rectums, full bladders or hips. A network that has seen none classifies them
    as a large gland.
    """

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        random, (width, height, depth) = self.R, image.shape[1:]
        radii = width * np.exp(random.uniform(-2.3, -0.7)) * random.uniform(0.8, 1.25, 2)
        offsets = create_pixel_grid(image) - image.new_tensor(random.uniform(0, (width, height)))
        taper = image.new_tensor(np.linspace(random.uniform(0.85, 1.15), random.uniform(0.85, 1.15), depth))
        distance = (offsets / image.new_tensor(radii)).norm(dim=-1, keepdim=True) * taper

        texture = self.sample_smooth_noise(image, max(2, int(width / random.uniform(1, 6))), depth).movedim(0, -1)
        level = random.uniform(0, 0.15) if random.random() < 0.5 else random.uniform(0, 1)
        organ = (level + random.uniform(0, 0.12) * texture).abs()
        organ = organ.masked_fill(distance > 1 - random.uniform(0, 4) / radii.mean(), random.uniform(0.05, 0.2))

        near_gland = label.amax((0, 3))[None].ceil()
        near_gland = functional.max_pool1d(functional.max_pool1d(near_gland, 7, 1, 3).mT, 7, 1, 3).mT[0]
        opacity = ((1 - distance) * float(radii.mean()) / 1.5).clamp(0, 1) * (near_gland == 0)[..., None]
        return image + opacity * (organ - image), label


def create_pixel_grid(image: Tensor) -> Tensor:
    """Return the (X, Y, 2) pixel indices of `image` (C, X, Y, Z)."""
    axes = [torch.arange(size).to(image) for size in image.shape[1:3]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


def warp_in_plane(maps: Tensor, displacement: Tensor) -> Tensor:
    """Sample every slice of `maps` (C, X, Y, Z) at each pixel's index plus `displacement` (X, Y, 2)."""
    grid = ((2 * (create_pixel_grid(maps) + displacement) + 1) / maps.new_tensor(maps.shape[1:3]) - 1).flip(-1)[None]
    planes = maps.movedim(-1, 1).flatten(0, 1)[None]
    planes = functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return planes[0].unflatten(0, (len(maps), -1)).movedim(1, -1)
