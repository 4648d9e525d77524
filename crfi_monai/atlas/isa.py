"""Independent subspace analysis: unsupervised feature learning."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

SMALL_PATCH = (16, 16, 2)
LARGE_PATCH = (20, 20, 3)
_OFFSETS = tuple(large - small for large, small in zip(LARGE_PATCH, SMALL_PATCH, strict=True))
_FLAT_VARIANCE = 1e-4


class ISA(nn.Module):
    """PCA whitening, then filters with `W Wᵀ = I`, whose squares are pooled per subspace (Eq. 1).

    Args:
        input_count: dimension of a sample.
        unit_count: number of filters.
        subspace_size: number of filters in each subspace.
    """

    mean: Tensor
    whitening: Tensor
    weight: Tensor

    def __init__(self, input_count: int, unit_count: int, subspace_size: int = 2) -> None:
        super().__init__()
        self.subspace_size = subspace_size
        self.register_buffer("mean", torch.zeros(input_count))
        self.register_buffer("whitening", torch.eye(unit_count, input_count))
        self.register_buffer("weight", torch.eye(unit_count))

    @property
    def filters(self) -> Tensor:
        """The linear filters (unit_count, input_count) that apply to a centred sample."""
        return self.weight @ self.whitening

    def forward(self, samples: Tensor) -> Tensor:
        """Map (N, input_count) to the pooled responses (N, unit_count / subspace_size)."""
        return self.pool((samples - self.mean) @ self.filters.T)

    def pool(self, responses: Tensor) -> Tensor:
        return _pool_subspaces(responses, self.subspace_size)

    def fit(self, samples: Tensor, steps: int = 75) -> "ISA":
        """Minimize the mean pooled response to `samples` (N, input_count). The start depends on torch's seed."""
        unit_count = len(self.weight)
        self.mean = samples.mean(0)
        variances, directions = torch.linalg.eigh(torch.cov(samples.T).double())
        self.whitening = (
            (directions[:, -unit_count:] / variances[-unit_count:].clamp(min=1e-9).sqrt()).T.flip(0).float()
        )
        whitened = (samples - self.mean) @ self.whitening.T
        # Gradient descent cannot move filters between subspaces, so they are first fitted ungrouped, then grouped.
        ungrouped = _minimize_energy(_orthonormalize_rows(torch.randn(unit_count, unit_count)), whitened, 1, steps)
        self.weight = _minimize_energy(
            ungrouped[_group_correlated_units(whitened @ ungrouped.T, self.subspace_size)],
            whitened,
            self.subspace_size,
            steps,
        )
        return self


class StackedISA(nn.Module):
    """ISA on 16×16×2 patches, and a second on the responses to the eight that make up a 20×20×3 patch.

    A voxel's signature joins both levels: the leading principal components of the first, and the second's responses.
    """

    def __init__(self, low_units: int = 96, high_units: int = 96) -> None:
        super().__init__()
        self.low = ISA(math.prod(SMALL_PATCH), low_units)
        self.high = ISA(8 * low_units // self.low.subspace_size, high_units)

    def fit(self, patches: Tensor) -> "StackedISA":
        """Learn both levels from (N, 20, 20, 3) patches."""
        self.low.fit(_standardize_patches(patches[(slice(None), *map(slice, SMALL_PATCH))]))
        self.high.fit(self._compute_low_responses(patches))
        return self

    def compute_patch_signatures(self, patches: Tensor) -> Tensor:
        """Map patches (N, 20, 20, 3) to signatures (N, features). This is the reference for `forward`."""
        centred = self._compute_low_responses(patches) - self.high.mean
        return self._concatenate_levels(centred @ self.high.whitening.T, centred @ self.high.filters.T)

    def forward(self, volume: Tensor) -> Tensor:
        """Return the signatures (features, X, Y, Z) of the patches around all voxels of `volume` (X, Y, Z)."""
        low = self._compute_dense_low_responses(pad_for_patches(volume, LARGE_PATCH))
        components = self.high.whitening
        kernels = components.reshape(len(components), -1, 2, 2, 2)
        whitened = convolve_slices(low, kernels, _OFFSETS[0]).sub_((components @ self.high.mean)[:, None, None])
        return self._concatenate_levels(
            whitened, functional.conv2d(whitened, self.high.weight[..., None, None])
        ).permute(1, 2, 3, 0)

    def compute_low_level_signatures(self, volume: Tensor) -> Tensor:
        """Like `forward`, but with the first level only."""
        return self._compute_dense_low_responses(pad_for_patches(volume, SMALL_PATCH)).permute(1, 2, 3, 0)

    def _concatenate_levels(self, whitened: Tensor, responses: Tensor) -> Tensor:
        return torch.cat([whitened, self.high.pool(responses)], 1)

    def _compute_low_responses(self, patches: Tensor) -> Tensor:
        for axis, (size, step) in enumerate(zip(SMALL_PATCH, _OFFSETS, strict=True), 1):
            patches = patches.unfold(axis, size, step)
        responses = self.low(_standardize_patches(patches.flatten(0, 3)))
        return responses.reshape(len(patches), 8, -1).transpose(1, 2).flatten(1)

    def _compute_dense_low_responses(self, volume: Tensor) -> Tensor:
        # A zero-mean filter is invariant to the patch mean, so standardizing only divides by the deviation.
        filters = self.low.filters - self.low.filters.mean(1, keepdim=True)
        volume = volume - volume.mean()
        mean, mean_square = (compute_box_means(values, SMALL_PATCH) for values in (volume, volume.square()))
        responses = convolve_slices(volume[0].permute(3, 0, 1, 2), filters.reshape(-1, 1, *SMALL_PATCH))
        responses /= ((mean_square - mean.square()).clamp(min=0) + _FLAT_VARIANCE).sqrt()[0].permute(3, 0, 1, 2)
        return self.low.pool(responses.sub_((self.low.filters @ self.low.mean)[:, None, None]))


def convolve_slices(slices: Tensor, kernels: Tensor, dilation: int = 1) -> Tensor:
    """Compute an unpadded 3D convolution with `conv2d`, which is several times faster than `conv3d` on a CPU.

    Args:
        slices: (Z, C, X, Y).
        kernels: (out_channels, C, x, y, z).
        dilation: in-plane dilation.
    """
    depth = kernels.shape[-1]
    stacked = torch.cat([slices[first : len(slices) - depth + 1 + first] for first in range(depth)], 1)
    flat = kernels.movedim(-1, 1).flatten(1, 2)
    return functional.conv2d(stacked.contiguous(memory_format=torch.channels_last), flat, dilation=dilation)


def pad_for_patches(volume: Tensor, patch: Sequence[int]) -> Tensor:
    """Return `volume` as (1, 1, …), edge-padded so that every voxel is the centre of a complete `patch`."""
    padding = [side for size in reversed(patch) for side in (size // 2, (size - 1) // 2)]
    return functional.pad(volume[None, None], padding, mode="replicate")


def compute_box_means(volumes: Tensor, box: Sequence[int]) -> Tensor:
    """Return the mean of every complete window of shape `box` over the last three axes."""
    for axis, size in zip((-3, -2, -1), box, strict=True):
        volumes = volumes.unfold(axis, size, 1).mean(-1)
    return volumes


def _pool_subspaces(responses: Tensor, subspace_size: int) -> Tensor:
    """Return the L2 norm of each group of `subspace_size` responses along axis 1."""
    squares = responses.square()
    return sum((squares[:, first::subspace_size] for first in range(subspace_size)), squares.new_tensor(1e-6)).sqrt()


def _minimize_energy(weight: Tensor, whitened: Tensor, subspace_size: int, steps: int) -> Tensor:
    """Run projected gradient descent on Eq. 1, with a step size that grows while the energy decreases."""
    step_size, energy = 1.0, math.inf
    for _ in range(steps):
        responses = whitened @ weight.T
        pooled = _pool_subspaces(responses, subspace_size)
        step_size *= 1.2 if pooled.mean() < energy else 0.5
        energy = float(pooled.mean())
        gradient = (responses / pooled.repeat_interleave(subspace_size, 1)).T @ whitened / len(whitened)
        # Keep the skew-symmetric part, which rotates the filters. Orthonormalization would cancel the rest.
        rotation = gradient @ weight.T - weight @ gradient.T
        weight = _orthonormalize_rows(weight - step_size * rotation @ weight)
    return weight


def _group_correlated_units(responses: Tensor, size: int) -> list[int]:
    """Return a permutation of the units in which each run of `size` has correlated response magnitudes."""
    correlations = torch.corrcoef(responses.abs().T).fill_diagonal_(-1)
    order: list[int] = []
    while len(order) < len(correlations):
        first = int(correlations.amax(1).argmax())
        group = [first, *correlations[first].topk(size - 1).indices.tolist()]
        correlations[group], correlations[:, group] = -2, -2
        order += group
    return order


def _standardize_patches(patches: Tensor) -> Tensor:
    flat = patches.flatten(1)
    return functional.layer_norm(flat, flat.shape[1:], eps=_FLAT_VARIANCE)


def _orthonormalize_rows(matrix: Tensor) -> Tensor:
    """Apply Gram-Schmidt to the rows, so that `W Wᵀ = I`."""
    return torch.as_tensor(torch.linalg.qr(matrix.T).Q.T)
