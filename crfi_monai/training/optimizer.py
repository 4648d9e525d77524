"""Muon for the wide convolutions, and AdamW for the rest."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from crfi_monai.networks.inference_optimization import has_bfloat16

_MOMENTUM = 0.95
_MIN_CHANNELS = 16
# The size of a typical AdamW update, so that one learning rate serves both.
_UPDATE_RMS = 0.2


class MuonAdamW(torch.optim.AdamW):
    """AdamW, except that kernels of 16 or more channels on both sides follow their orthogonalized momentum.

    `torch.optim.Muon` takes no convolutions, and always works in bfloat16, which is slow on most CPUs.
    """

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in filter(_is_wide_kernel, group["params"]):
                if weight.grad is not None:
                    self._update_kernel(weight.detach(), weight.grad, self.state[weight], group)
                    # AdamW skips a weight without a gradient.
                    weight.grad = None
        super().step()
        return loss

    @staticmethod
    def _update_kernel(weight: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
        if not state:
            # AdamW looks for `step` in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        nesterov_momentum = gradient.lerp(state["momentum"], _MOMENTUM).movedim(1, -1)
        update = orthogonalize(nesterov_momentum.flatten(1))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.movedim(1, -1).sub_(
            update.view(nesterov_momentum.shape), alpha=group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
        )


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with singular values near 1, by the five Newton-Schulz steps of Jordan et al. 2024."""
    x = matrix / (matrix.norm() + 1e-7)
    if has_bfloat16(matrix.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _is_wide_kernel(weight: Tensor) -> bool:
    return weight.ndim > 2 and weight.shape[-1] > 1 and min(weight.shape[:2]) >= _MIN_CHANNELS
