"""An atlas as a bundle's `network_def`."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from crfi_monai.atlas.isa import StackedISA
from crfi_monai.atlas.matching import Atlas, Match, match_atlases, normalize_local_contrast
from crfi_monai.atlas.propagation import Propagation, smooth_votes
from crfi_monai.atlas.registration import RegistrationError, WarpedAtlas, register_atlas

logger = logging.getLogger(__name__)

SELECTED_COUNT = 10


class AtlasSegmenter(nn.Module):
    """Maps (B, 1, X, Y, Z) on a grid of `spacing` mm to probabilities (B, 3, X, Y, Z). It runs on the CPU.

    Args:
        shapes: spatial shapes of the stored cases, whose flattened maps are concatenated in the buffer `cases`.
        spacing: voxel size of the working grid in mm, for each of the three axes.
        selected: number of best-matching cases that are registered to a scan.
    """

    cases: Tensor

    def __init__(
        self, shapes: Sequence[Sequence[int]], spacing: Sequence[float], selected: int = SELECTED_COUNT
    ) -> None:
        super().__init__()
        self.shapes = [(3, *shape) for shape in shapes]
        self.spacing = np.array(spacing, float)
        self.selected = selected
        self.isa = StackedISA()
        self.register_buffer("cases", torch.zeros(sum(map(math.prod, self.shapes)), dtype=torch.float16))

    @cached_property
    def atlases(self) -> list[Atlas]:
        parts = self.cases.cpu().split([math.prod(shape) for shape in self.shapes])
        return [
            Atlas(part.reshape(shape).float(), self.spacing) for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def forward(self, volumes: Tensor) -> Tensor:
        results = []
        for image in volumes[:, 0].cpu():
            warped = register_best_atlases(image, self.atlases, self.selected)
            zones = Propagation(self.isa.cpu())(image, warped) if len(warped) else torch.zeros(2, *image.shape)
            results.append(smooth_votes(zones))
        return torch.stack(results)


def register_best_atlases(
    image: Tensor,
    atlases: Sequence[Atlas],
    selected_count: int,
    warp: Callable[[np.ndarray, Atlas, Match], WarpedAtlas] = register_atlas,
) -> Tensor:
    """Return the best-matching atlases on the grid of `image`, as (T, 3, X, Y, Z). T is 0 if none matches.

    Args:
        image: the scan (X, Y, Z) at the spacing of the atlases.
        atlases: the candidates.
        selected_count: the maximum T.
        warp: registers one atlas, with the arguments of `register_atlas`.
    """
    contrast = normalize_local_contrast(image.numpy(), atlases[0].spacing)
    matches = match_atlases(contrast, atlases[0].spacing, atlases)[:selected_count]
    if matches[0].correlation < _get_correlation_threshold(len(atlases)):
        return torch.zeros(0, 3, *image.shape)
    warped = []
    for match in matches:
        try:
            warped.append(warp(contrast, atlases[match.index], match).pad_to(image.shape))
        except RegistrationError as error:
            logger.warning("Dropped atlas case %d for this scan: %s.", match.index + 1, error)
    if not warped:
        raise RegistrationError("no atlas case could be registered to it")
    return torch.stack(warped)


def _get_correlation_threshold(atlas_count: int) -> float:
    """Return the best correlation expected without a prostate. Hip and buttock crops reached 0.37 with 28 atlases."""
    return min(0.4, 0.26 + 0.036 * math.log(atlas_count))
