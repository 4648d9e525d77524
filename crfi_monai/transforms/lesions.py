"""Simulated tumours."""

import numpy as np
import torch
from monai.config import KeysCollection
from torch import Tensor

from crfi_monai.transforms.augmentation import RandomSlabTransform, create_pixel_grid

RADIUS_RANGE_MM = (4.0, 16.0)
_SLICE_MM = 3.5
_FIRST_CLASS_PROBABILITY = 0.5
_ZONE_CONFINED_PROBABILITY = 0.5
_UNCONFINED_PROBABILITY = 0.15


class RandLesiond(RandomSlabTransform):
    """Insert a hypointense lesion into the T2 channel, and leave the label unchanged.

    A tumour is darker and more homogeneous than either zone, and belongs to the zone that it grows in. Its centre is a
    labelled voxel, more often of the first class (the PZ). It is confined to that class, or to the gland, or extends
    through the capsule. A confined lesion ends on a perturbed copy of the label's edge.

    Args:
        prob: the probability of applying the transform.
        spacing: the pixel size in mm.
        keys: the keys of the image (C, X, Y, Z) and of the label (classes, X, Y, middle slices).
    """

    def __init__(self, prob: float, spacing: float, keys: KeysCollection = ("image", "label")) -> None:
        super().__init__(prob, keys)
        self.spacing = spacing

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        random, context = self.R, (image.shape[-1] - label.shape[-1]) // 2
        gland = label.sum(0)
        prefers_first_class = random.random() < _FIRST_CLASS_PROBABILITY and bool(label[0].max() > 0.5)
        candidates = ((label[0] if prefers_first_class else gland) > 0.5).nonzero()
        if len(candidates) == 0:
            return image, label
        x, y, z = candidates[random.randint(len(candidates))].tolist()

        opacity = self._sample_shape(image, (x, y, z + context))
        confinement = random.random()
        if confinement > _UNCONFINED_PROBABILITY:
            region = label[label[:, x, y, z].argmax()] if confinement > 1 - _ZONE_CONFINED_PROBABILITY else gland
            opacity = opacity * (random.uniform(1, 2) * self.perturb_masks(region[None], image)[0]).clamp(max=1)

        t2 = image[0]
        gland_level = (t2[..., context : context + label.shape[-1]] * gland).sum() / gland.sum()
        texture = self.sample_smooth_noise(image, max(2, image.shape[1] // 2), image.shape[-1]).movedim(0, -1)
        homogeneous = gland_level * random.uniform(0.35, 0.9) * (1 + random.uniform(0, 0.18) * texture).abs()
        lesion = homogeneous.lerp(t2 * random.uniform(0.3, 0.65), random.random())
        return torch.cat([t2.lerp(lesion, opacity)[None], image[1:]]), label

    def _sample_shape(self, image: Tensor, centre: tuple[int, int, int]) -> Tensor:
        """Return the opacity (X, Y, Z) of an irregular ellipsoid around the voxel `centre`."""
        radius = self.R.uniform(*RADIUS_RANGE_MM)
        angle, elongation = self.R.uniform(0, np.pi), np.exp(self.R.uniform(0, 0.45))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        offsets = (create_pixel_grid(image) - image.new_tensor(centre[:2])) * self.spacing
        in_plane = (offsets @ image.new_tensor(rotation * [elongation, 1 / elongation])).square().sum(-1, keepdim=True)
        heights = (np.arange(image.shape[-1]) - centre[2] + self.R.uniform(-1, 1)) * _SLICE_MM
        distance = (in_plane + image.new_tensor(heights**2)).sqrt()
        boundary = radius * (1 + self.R.uniform(0, 0.2) * self.sample_smooth_noise(image, 10)[0, ..., None])
        return ((boundary - distance) / self.R.uniform(1, 4) + 0.5).clamp(0, 1)
