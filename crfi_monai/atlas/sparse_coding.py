"""A batched solver for the sparse coding problem (Eq. 3)."""

import torch
from torch import Tensor


def solve_non_negative_lasso(atoms: Tensor, targets: Tensor, penalty: float, sweep_count: int = 20) -> Tensor:
    """Return the codes β ≥ 0 (N, K) that minimize ½‖target - Aβ‖² + penalty·‖β‖₁, by coordinate descent.

    Args:
        atoms: (N, K, D), with one row for each column of A.
        targets: (N, D).
        penalty: weight of the L1 term.
        sweep_count: number of passes over the K coordinates.
    """
    # The batch axis is last, so that each coordinate update is one vectorized operation.
    gram = (atoms @ atoms.mT).permute(1, 2, 0).contiguous()
    negative_gradient = (atoms @ targets[..., None])[..., 0].T.contiguous() - penalty
    curvature = gram.diagonal().T.clamp(min=1e-12)
    codes = torch.zeros_like(negative_gradient)
    for _ in range(sweep_count):
        for atom, code in enumerate(codes):
            step = torch.maximum(negative_gradient[atom] / curvature[atom], -code)
            code += step
            negative_gradient.addcmul_(gram[atom], step, value=-1)
    return codes.T
