import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai.training import DiceCrossEntropyLoss

SEEDS = st.integers(0, 1000)


def compute_gradient(labels, seed):
    """Return random scores for `labels` (channels, voxels) in the partial layout, and the loss's gradient."""
    labels = torch.tensor(labels).double()[None, ..., None, None]
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(1, labels.shape[1] - 1, *labels.shape[2:], generator=generator).double().requires_grad_()
    DiceCrossEntropyLoss()(scores, labels).backward()
    return scores.detach()[0, ..., 0, 0], scores.grad[0, ..., 0, 0]


def test_the_papers_loss_equals_a_manual_computation():
    # Equal scores on three voxels, one of each class. Dice is smoothed by 1 in the numerator and the denominator.
    zones = torch.tensor([[0.0, 1, 0], [0, 0, 1]]).reshape(1, 2, 3, 1, 1)
    loss = DiceCrossEntropyLoss([0.02, 1, 1], log_dice=True)(torch.zeros(1, 3, 3, 1, 1), zones)
    assert loss.item() == pytest.approx(2.02 / 3 * math.log(3) - math.log((2 / 3 + 1) / (2 + 1)))


@given(seed=SEEDS)
def test_a_gland_only_label_raises_the_gland_and_prefers_neither_zone(seed):
    scores, gradient = compute_gradient([[0, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 0]], seed)
    assert (gradient[1:, :2] < 0).all()
    assert (gradient[1:, 2] > 0).all()
    # Any function of the zones' summed probability has a gradient in proportion to their odds.
    torch.testing.assert_close(gradient[1:] / gradient[1:].sum(0), scores[1:].softmax(0))


@given(seed=SEEDS)
def test_an_ignored_voxel_has_no_gradient(seed):
    _, gradient = compute_gradient([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]], seed)
    assert not gradient[:, 3].any()
    assert gradient[:, :3].all()


@given(seed=SEEDS)
def test_an_unannotated_class_has_no_gradient(seed):
    _, gradient = compute_gradient([[1, 0, 0], [0, 1, 0], [math.nan] * 3, [0, 0, 0], [0, 0, 0]], seed)
    assert not gradient[3].any()
    assert gradient[:3].isfinite().all()
    assert gradient[1, 0] < 0
