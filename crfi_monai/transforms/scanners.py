"""Other scanners and coils, simulated on a training slab: `image` (C, X, Y, Z) and its `label`."""

import torch
from monai.config import KeysCollection
from torch import Tensor
from torch.nn import functional

from crfi_monai.transforms.augmentation import RandomSlabTransform, create_pixel_grid, warp_in_plane


class RandEndorectalCoild(RandomSlabTransform):
    """A signal that falls off steeply from the rectum and, half of the time, a balloon that flattens the gland."""

    def __init__(self, prob: float, spacing: float, keys: KeysCollection = ("image", "label")) -> None:
        super().__init__(prob, keys)
        self.spacing = spacing

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        grid, gland = create_pixel_grid(image), (label.sum(0).amax(-1) > 0.5).nonzero().float()
        width, height = image.shape[1:3]
        centre_x, posterior_y = (gland[:, 0].mean(), gland[:, 1].max()) if len(gland) else (width / 2, 0.65 * height)
        radius = self.R.uniform(13, 22) / self.spacing
        centre = grid.new_tensor(
            [centre_x + self.R.uniform(-4, 4) / self.spacing, posterior_y + radius + 2 / self.spacing]
        )
        if self.R.random() < 0.5:
            indentation = self.R.uniform(1, 6) / self.spacing
            centre[1] -= indentation
            distance = (grid - centre).norm(dim=-1) - radius
            shift = indentation * (-distance.clamp(min=0) / radius).exp()
            displacement = torch.stack([torch.zeros_like(shift), shift], -1)
            image, label = warp_in_plane(image, displacement), warp_in_plane(label, displacement)
            tissue = (distance / 1.5).clamp(0, 1)[..., None]
            image, label = image * tissue + self.R.uniform(0, 0.05) * (1 - tissue), label * tissue
        decay_length = self.R.uniform(15, 50) / self.spacing
        distance = ((grid - centre).norm(dim=-1) - radius).clamp(min=0)
        gain = (1 + distance / decay_length)[..., None] ** -self.R.uniform(1, 2.5)
        return image * gain / gain.mean(), label


class RandShadingd(RandomSlabTransform):
    """A surface coil's uneven signal: a smooth gain whose logarithm has a deviation of up to `strength`."""

    def __init__(self, prob: float, strength: float, keys: KeysCollection = ("image", "label")) -> None:
        super().__init__(prob, keys)
        self.strength = strength

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        gain = (self.R.uniform(0, self.strength) * self.sample_smooth_noise(image, 3)[0, ..., None]).exp()
        return image * gain / gain.mean(), label


class RandGhostsd(RandomSlabTransform):
    """Motion ghosts: faint copies of the image, shifted along one axis."""

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        axis = int(self.R.randint(1, 3))
        max_shift = 5 if self.R.random() < 0.5 else image.shape[axis] // 2
        ghosts = sum(image.roll(int(shift), axis) for shift in self.R.randint(-max_shift, max_shift + 1, 2)) / 2
        return (image + self.R.uniform(-0.25, 0.45) * (ghosts - image)).abs(), label


class RandSharpnessd(RandomSlabTransform):
    """A coarser acquisition, or a vendor's edge enhancement."""

    def augment(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        slices = image.movedim(-1, 0)
        size = [max(2, round(length * self.R.uniform(0.35, 0.8))) for length in slices.shape[2:]]
        coarse = functional.interpolate(slices, size, mode="bilinear", antialias=True)
        blurred = functional.interpolate(coarse, slices.shape[2:], mode="bilinear").movedim(0, -1)
        return image.lerp(blurred, 1.0 if self.R.random() < 0.65 else -self.R.uniform(0.3, 1.5)).abs(), label
