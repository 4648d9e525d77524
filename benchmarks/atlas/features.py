"""The hand-crafted features that the paper compares with, for the 20×20 patch around each voxel of (X, Y, Z)."""

import numpy as np
import torch
from skimage.feature import haar_like_feature_coord, local_binary_pattern
from torch import Tensor
from torch.nn import functional

from crfi_monai.atlas.isa import LARGE_PATCH, compute_box_means, convolve_slices, pad_for_patches

_PATCH = (*LARGE_PATCH[:2], 1)
_GRID = 5
_ORIENTATIONS = 9
_NEIGHBOURS = 8


def extract_haar(image: Tensor) -> Tensor:
    """Every fourth of scikit-image's Haar-like rectangles on a 5×5 grid over the patch, and 2 through-plane filters."""
    cell = _PATCH[0] // _GRID
    rectangles, _ = haar_like_feature_coord(_GRID, _GRID)
    kernels = torch.zeros(len(rectangles[::4]) + 2, 1, _GRID, _GRID, 3)
    for kernel, parts in zip(kernels, rectangles[::4], strict=False):
        for index, ((top, left), (bottom, right)) in enumerate(parts):
            kernel[0, top : bottom + 1, left : right + 1, 1] = (-1) ** index
        kernel[kernel != 0] -= kernel[kernel != 0].mean()
    kernels[-2], kernels[-1] = torch.tensor([1.0, 0, -1]), torch.tensor([1.0, -2, 1])
    kernels /= kernels.flatten(1).norm(dim=1)[:, None, None, None, None]
    cells = compute_box_means(pad_for_patches(image, LARGE_PATCH), (cell, cell, 1))
    return functional.normalize(convolve_slices(cells[0].permute(3, 0, 1, 2), kernels, cell), dim=1).permute(1, 2, 3, 0)


def extract_hog(image: Tensor) -> Tensor:
    """Nine orientations in each quadrant of the patch. Libraries give HOG on a grid of cells, not at every voxel."""
    gradient_x, gradient_y = torch.gradient(image, dim=(0, 1))
    bins = (torch.atan2(gradient_y, gradient_x) % np.pi / np.pi * _ORIENTATIONS).long() % _ORIENTATIONS
    return _compute_quadrant_histograms(
        functional.one_hot(bins, _ORIENTATIONS).movedim(-1, 0) * torch.hypot(gradient_x, gradient_y)
    )


def extract_lbp(image: Tensor) -> Tensor:
    """Scikit-image's uniform patterns of radius 2, counted in each quadrant of the patch."""
    grey = (image * 4095).int().numpy()
    codes = np.stack(
        [local_binary_pattern(grey[..., index], _NEIGHBOURS, 2, "uniform") for index in range(grey.shape[2])], -1
    )
    return _compute_quadrant_histograms(
        functional.one_hot(torch.from_numpy(codes).long(), _NEIGHBOURS + 2).movedim(-1, 0).float()
    )


def extract_combined(image: Tensor) -> Tensor:
    return torch.cat([extract_haar(image), extract_hog(image), extract_lbp(image)])


def extract_intensity_patches(image: Tensor) -> Tensor:
    """Return Coupé's features: 7×7×3 intensity patches minus their mean."""
    size = (7, 7, 3)
    patches = pad_for_patches(image, size)[0, 0]
    for axis, width in enumerate(size):
        patches = patches.unfold(axis, width, 1)
    flat = patches.flatten(3).movedim(-1, 0)
    return flat - flat.mean(0)


def _compute_quadrant_histograms(votes: Tensor) -> Tensor:
    half = _PATCH[0] // 2
    cells = compute_box_means(torch.cat([pad_for_patches(channel, _PATCH)[0] for channel in votes]), (half, half, 1))
    width, height = votes.shape[1:3]
    quadrants = [cells[:, x : x + width, y : y + height] for x in (0, half) for y in (0, half)]
    return functional.normalize(torch.cat(quadrants), dim=0)
