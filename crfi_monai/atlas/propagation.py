"""Label propagation (Eq. 2): each voxel takes the weighted vote of similar atlas voxels nearby."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from crfi_monai.atlas.sparse_coding import solve_non_negative_lasso
from crfi_monai.io.bounding_box import compute_bounding_box

L1_PENALTY = 1e-4
_VOXELS_PER_BATCH = 1024
_SMOOTHING_VOXELS = (2.0, 2.0, 0.5)
_PZ_ODDS = 1.3


def compute_sparse_weights(atoms: Tensor, targets: Tensor) -> Tensor:
    """Solve Eq. 3 for `atoms` (N, K, D) and `targets` (N, D) of unit length."""
    return solve_non_negative_lasso(atoms, targets, L1_PENALTY)


@dataclass
class Propagation:
    """Fuses registered atlases by a weighted vote at the voxels where their labels disagree.

    Args:
        extract_features: maps an image (X, Y, Z) to a signature for each voxel (D, X, Y, Z).
        compute_weights: maps candidates (N, K, D) and their targets (N, D) to weights (N, K).
        radius: radius of the search neighbourhood in each atlas, in voxels.
        stride: distance between candidates in that neighbourhood, in voxels.
        candidate_count: number of most similar candidates that receive a weight.
    """

    extract_features: Callable[[Tensor], Tensor]
    compute_weights: Callable[[Tensor, Tensor], Tensor] = compute_sparse_weights
    radius: tuple[int, int, int] = (2, 2, 1)
    stride: tuple[int, int, int] = (2, 2, 1)
    candidate_count: int = 24

    def __call__(self, image: Tensor, atlases: Tensor) -> Tensor:
        """Return PZ and TZ probabilities (2, X, Y, Z), given `atlases` (T, 3, X, Y, Z) registered to `image`."""
        zones = atlases[:, 1:].mean(0)
        disputed = torch.cat([1 - zones.sum(0, keepdim=True), zones]).amax(0) < 1 - 0.5 / len(atlases)
        box = compute_bounding_box(disputed.numpy(), (8, 8, 1))
        if box is None:
            return zones
        cropped_zones = zones[(slice(None), *box)]
        cropped_zones[:, disputed[box]] = self._compute_votes(
            image[box], atlases[(slice(None), slice(None), *box)], disputed[box]
        ).T
        return zones

    def _compute_votes(self, image: Tensor, atlases: Tensor, disputed: Tensor) -> Tensor:
        voxels = disputed.nonzero()
        scan_signatures = self.extract_features(image).movedim(0, -1)[disputed]
        mean = scan_signatures.mean(0)
        targets = functional.normalize(scan_signatures - mean, dim=1)
        offsets = torch.cartesian_prod(
            *(torch.arange(-(r // s) * s, r + 1, s) for r, s in zip(self.radius, self.stride, strict=True))
        )
        neighbour_voxels = (voxels[:, None] + offsets).clamp(min=0).minimum(torch.tensor(image.shape) - 1)
        used_indices, neighbours = torch.from_numpy(
            np.ravel_multi_index(tuple(neighbour_voxels.movedim(-1, 0).numpy()), image.shape)
        ).unique(return_inverse=True)
        used_voxels = torch.unravel_index(used_indices, image.shape)
        signatures = torch.empty(len(atlases), len(used_indices), len(mean))
        for signature, atlas in zip(signatures, atlases, strict=True):
            functional.normalize(
                self.extract_features(atlas[0]).movedim(0, -1)[used_voxels] - mean, dim=1, out=signature
            )
        labels = atlases[:, 1:].flatten(2)[..., used_indices].mT.flatten(0, 1)
        atlas_offsets = torch.arange(len(atlases))[:, None] * len(used_indices)

        votes = []
        for target, batch_neighbours in zip(
            targets.split(_VOXELS_PER_BATCH), neighbours.split(_VOXELS_PER_BATCH), strict=True
        ):
            products = [
                target[:, None] @ functional.embedding(batch_neighbours, signature).mT for signature in signatures
            ]
            similarity = torch.cat(products, 2)[:, 0]
            top_indices = similarity.topk(min(self.candidate_count, similarity.shape[1])).indices
            candidate_indices = (batch_neighbours[:, None] + atlas_offsets).flatten(1).gather(1, top_indices)
            # The epsilon gives equal weights where all sparse codes are zero.
            weights = (
                self.compute_weights(functional.embedding(candidate_indices, signatures.flatten(0, 1)), target) + 1e-9
            )
            votes.append((weights[..., None] * labels[candidate_indices]).sum(1) / weights.sum(1, keepdim=True))
        return torch.cat(votes)


def smooth_votes(zones: Tensor) -> Tensor:
    """Smooth votes (2, X, Y, Z) into probabilities (3, X, Y, Z). `_PZ_ODDS` offsets the erosion of the thin PZ."""
    pz, tz = torch.from_numpy(ndimage.gaussian_filter(zones.numpy(), (0, *_SMOOTHING_VOXELS)))
    return torch.stack([1 - pz - tz, _PZ_ODDS * pz, tz]) / (1 + (_PZ_ODDS - 1) * pz)
