"""Template matching of every atlas against a scan, which selects the atlases to register and initializes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional

_COARSE_MM = 3.0
_SCALES = (0.74, 0.86, 1.0, 1.16, 1.35, 1.6)
_CONTEXT_MARGIN_MM = 14.0
_CONSENSUS_RADIUS_MM = 10.0


def normalize_local_contrast(image: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Normalize `image` to zero mean and about unit variance locally, which removes the coil's bias field."""
    sigma = 15.0 / spacing
    centred = image - ndimage.gaussian_filter(image, sigma, truncate=2.5)
    variance = ndimage.gaussian_filter(centred**2, sigma, truncate=2.5)
    return np.asarray(centred / np.sqrt(variance + 0.05 * variance.mean() + 1e-8), np.float32)


@dataclass
class Atlas:
    """One labelled case, cropped around its gland. `maps` (3, X, Y, Z) holds intensity, PZ and TZ fractions."""

    maps: Tensor
    spacing: np.ndarray

    @cached_property
    def contrast(self) -> np.ndarray:
        return normalize_local_contrast(self.maps[0].numpy(), self.spacing)

    @cached_property
    def gland(self) -> np.ndarray:
        return np.asarray(self.maps[1:].sum(0).numpy() > 0.5)

    @cached_property
    def centre(self) -> np.ndarray:
        """The centroid of the gland, in mm from the first voxel."""
        return np.asarray(np.argwhere(self.gland).mean(0) * self.spacing)

    @cached_property
    def context_mask(self) -> np.ndarray:
        """The mask for matching and registration: the gland dilated by `_CONTEXT_MARGIN_MM`."""
        return np.asarray(ndimage.distance_transform_edt(~self.gland, self.spacing) < _CONTEXT_MARGIN_MM)

    @cached_property
    def templates(self) -> list[tuple[Tensor, Tensor]]:
        """For each scale, the downsampled contrast stacked with its mask, and the index of the gland's centroid."""
        maps = torch.from_numpy(np.stack([self.contrast, self.context_mask]).astype(np.float32))
        templates = []
        for scale in _SCALES:
            contrast, mask = _downsample(maps, self.spacing * scale)
            centre = np.round(self.centre / self.spacing / maps.shape[1:] * mask.shape).astype(int)
            mask = (mask > 0.5).float()
            template = torch.stack([(contrast - contrast[mask > 0].mean()) * mask, mask])
            templates.append((template, torch.from_numpy(centre)))
        return templates


@dataclass(frozen=True)
class Match:
    """Atlas `index`, scaled by `scale` with its centroid at `centre` mm, correlates with a scan by `correlation`."""

    index: int
    scale: float
    centre: tuple[float, ...]
    correlation: float


def match_atlases(contrast: np.ndarray, spacing: np.ndarray, atlases: Sequence[Atlas]) -> list[Match]:
    """Return each atlas's best match near the consensus position of all atlases, by descending correlation.

    Args:
        contrast: the scan (X, Y, Z) after `normalize_local_contrast`.
        spacing: its voxel size in mm.
        atlases: the candidates.
    """
    coarse = _downsample(torch.from_numpy(contrast)[None], spacing)[0]
    coarse_spacing = spacing * contrast.shape / np.array(coarse.shape)
    largest = np.max([atlas.templates[-1][0].shape[1:] for atlas in atlases], axis=0)
    size = [fft.next_fast_len(int(count), real=True) for count in np.maximum(coarse.shape + largest * 2 // 3, largest)]
    spectra = torch.fft.rfftn(torch.stack([coarse, coarse.square()]), size)

    def compute_correlation(template: Tensor, centre: Tensor) -> Tensor:
        sums = torch.fft.irfftn(spectra * torch.fft.rfftn(template, size).conj(), size).roll(centre.tolist(), (1, 2, 3))
        product, energy = sums[(slice(None), *map(slice, coarse.shape))]
        # The lower bound on `energy` suppresses constant regions and templates mostly outside the scan.
        return torch.as_tensor(product / (energy.clamp(min=0.2 * float(template[1].sum())).sqrt() * template[0].norm()))

    scale_maxima = [
        torch.stack([compute_correlation(*template) for template in atlas.templates]).max(0) for atlas in atlases
    ]
    consensus = torch.stack([scores.clamp(min=0) ** 3 for scores, _ in scale_maxima]).sum(0)
    consensus_index = np.array(np.unravel_index(int(consensus.argmax()), consensus.shape))
    is_distant = torch.from_numpy(
        np.linalg.norm((np.moveaxis(np.indices(coarse.shape), 0, -1) - consensus_index) * coarse_spacing, axis=-1)
        > _CONSENSUS_RADIUS_MM
    )
    matches = []
    for index, (scores, scales) in enumerate(scale_maxima):
        peak_index = np.unravel_index(int(scores.masked_fill(is_distant, -1).argmax()), scores.shape)
        matches.append(
            Match(
                index,
                _SCALES[int(scales[peak_index])],
                tuple((np.array(peak_index) * coarse_spacing).tolist()),
                float(scores[peak_index]),
            )
        )
    return sorted(matches, key=lambda match: -match.correlation)


def _downsample(maps: Tensor, spacing: np.ndarray) -> Tensor:
    size = np.maximum(1, np.round(spacing * maps.shape[1:] / _COARSE_MM)).astype(int).tolist()
    in_plane = functional.adaptive_avg_pool3d(maps, (size[0], size[1], maps.shape[3]))
    return functional.interpolate(in_plane[None], size, mode="trilinear")[0]
