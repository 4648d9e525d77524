"""The small network that turns an annotator's clicks into corrections."""

import torch
from torch import Tensor, nn

REACH_MM = (28.0, 28.0, 11.0)
"""A click changes nothing outside the ellipsoid with these radii."""

_CLICK_LOGIT = 12.0


class ClickNet(nn.Module):
    """Sums, over the clicks, a change to each voxel's logits.

    The change depends on the clicked label, on the features at the voxel and at the click, and on the offset
    between them. The order of the clicks does not matter.

    Args:
        features: number of features of each voxel.
        classes: number of classes, including the background.
        width: number of hidden units.
    """

    def __init__(self, features: int, classes: int = 3, width: int = 48) -> None:
        super().__init__()
        self.classes = classes
        self.at_voxel = nn.Linear(features, width)
        self.at_click = nn.Sequential(nn.Linear(features + classes, width), nn.ReLU(), nn.Linear(width, 2 * width))
        self.pair = nn.Linear(features + 8, width, bias=False)
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes))

    def forward(self, features: Tensor, positions: Tensor, clicks: Tensor, labels: Tensor) -> Tensor:
        """Return the logit changes (N, classes).

        Args:
            features: (N, features) of each voxel.
            positions: (N, 3) in mm, with the gland's midline at 0 on the first axis.
            clicks: (K,) indices of the clicked voxels.
            labels: (K,) their classes.
        """
        change = features.new_zeros(len(features), self.classes)
        for click, label in zip(clicks, nn.functional.one_hot(labels, self.classes).to(features), strict=True):
            squared_radius = ((positions - positions[click]) / positions.new_tensor(REACH_MM)).square().sum(1)
            nearby_indices = (squared_radius < 1).nonzero()[:, 0]
            nearby_features, offset = features[nearby_indices], positions[nearby_indices] - positions[click]
            # Use left-right symmetry: the offset on the first axis is positive away from the midline.
            offset[:, 0] *= 1 if positions[click, 0] >= 0 else -1
            in_plane = offset[:, :2].norm(dim=1, keepdim=True)
            same_slice = offset[:, 2:] == 0
            geometry = [
                offset / 10,
                in_plane / 10,
                (-in_plane / 4).exp(),
                offset[:, 2:].abs() / 4,
                same_slice,
                squared_radius[nearby_indices, None],
            ]
            pair = self.pair(torch.cat([(nearby_features - features[click]).abs(), *geometry], 1))
            gain, shift = self.at_click(torch.cat([features[click], label])).chunk(2)
            learnt_change = self.mix((self.at_voxel(nearby_features) + pair) * (1 + gain) + shift)
            # A fixed term forces the voxels next to the click to take its label.
            fixed_change = _CLICK_LOGIT * label * same_slice * (-in_plane.square() / 2).exp()
            change = change.index_add(
                0,
                nearby_indices,
                4 * learnt_change * (1 - squared_radius[nearby_indices, None].square()) + fixed_change,
            )
        return change
