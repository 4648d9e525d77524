"""Soft Dice plus cross-entropy, for complete and partial labels."""

from collections.abc import Sequence

import torch
from monai.losses import DiceLoss
from torch import Tensor, nn

# Finite, so that a target of 0 times the log-probability of an excluded class is 0.
_EXCLUDED_SCORE = -1e4


class DiceCrossEntropyLoss(nn.Module):
    """Maps scores (B, 1 + C, ...) and the labels of `SlabDataset` to a scalar.

    Complete labels (B, C, ...) hold each class's fraction of each voxel. Partial labels (B, C + 2, ...) append two
    channels. The first is the fraction that lies in the gland with an unknown class, where only the sum of the class
    probabilities is scored (a marginal loss). The second is the fraction that carries no loss. In partial labels, a
    class that a case does not annotate is NaN, and is excluded from that case's softmax.

    Args:
        class_weights: weights of the cross-entropy, background first.
        log_dice: add `-log(Dice)`, as Cao 2020 does, instead of `1 - Dice`.
    """

    def __init__(self, class_weights: Sequence[float] | None = None, log_dice: bool = False) -> None:
        super().__init__()
        self.class_weights = class_weights
        self.log_dice = log_dice
        # Dice is pooled over the batch, because many slices lack a class.
        self.dice_loss = DiceLoss(batch=True, smooth_nr=1.0, smooth_dr=1.0)

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        # Reductions over a slab's short last axis are slow, so the spatial axes are flattened.
        scores, labels = (tensor.movedim(-1, 2).flatten(2).contiguous() for tensor in (scores, labels))
        if labels.shape[1] < scores.shape[1]:
            target = torch.cat([1 - labels.sum(1, keepdim=True), labels], 1)
            dice_loss = self.dice_loss(scores.softmax(1)[:, 1:], labels)
        else:
            scores, target, dice_loss = self._resolve_partial_labels(scores, labels)
        weights = None if self.class_weights is None else scores.new_tensor(self.class_weights)
        cross_entropy = nn.functional.cross_entropy(scores, target, weights)
        return cross_entropy + (-torch.log1p(-dice_loss.clamp(max=1 - 1e-6)) if self.log_dice else dice_loss)

    def _resolve_partial_labels(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores without unannotated classes, the cross-entropy's target, and the Dice loss."""
        fractions, unassigned, ignored = labels.split([labels.shape[1] - 2, 1, 1], 1)
        class_scores = scores[:, 1:].masked_fill(fractions.isnan(), _EXCLUDED_SCORE)
        scores, fractions = torch.cat([scores[:, :1], class_scores], 1), fractions.nan_to_num(0)
        gland = fractions.sum(1, keepdim=True) + unassigned
        # Splitting the unassigned fraction by the predicted odds gives exactly the gradient of -log(sum of classes).
        imputed = fractions + unassigned * class_scores.detach().softmax(1)
        target = torch.cat([(1 - gland - ignored).clamp(min=0), imputed], 1)
        probabilities = scores.softmax(1)[:, 1:]
        is_assigned = unassigned.amax(2, keepdim=True) == 0
        predicted = torch.cat([probabilities * is_assigned, probabilities.sum(1, keepdim=True)], 1) * (1 - ignored)
        return scores, target, self.dice_loss(predicted, torch.cat([fractions * is_assigned, gland], 1))
