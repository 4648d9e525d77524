"""The forward pass of a training step, and the seeds of an epoch."""

from collections.abc import Callable
from typing import Any

import ignite.distributed as idist
import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from torch import Tensor

from crfi_monai.bundles.network_adapter import compute_slab_scores
from crfi_monai.networks.inference_optimization import has_bfloat16
from crfi_monai.training.distributed import unwrap


class SlabInferer(Inferer):
    """Maps slabs (B, contrasts, X, Y, Z + 2 · context) to the scores (B, classes, X, Y, Z) of any 2D or 3D network.

    Args:
        mixed_precision: run the network in bfloat16 where the hardware has it.
        context: the number of slices at each end that are only input. The default is the `CRFINet`'s own.
        divisor: the network's input is padded to a multiple of this.
    """

    def __init__(self, mixed_precision: bool = True, context: int | None = None, divisor: int = 16) -> None:
        self.mixed_precision, self.context, self.divisor = mixed_precision, context, divisor

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        enabled = self.mixed_precision and has_bfloat16(inputs.device)
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", torch.bfloat16, enabled=enabled):
            return compute_slab_scores(network, inputs, self.get_context(network), self.divisor).float()

    def get_context(self, network: Any) -> int:
        return getattr(unwrap(network), "context", 0) if self.context is None else self.context


class ReseedEachEpoch:
    """Makes an epoch's samples depend on `seed`, the epoch and the rank alone, so that a resumed run repeats them."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Any) -> None:
        seed = int(np.random.SeedSequence([self.seed, engine.state.epoch, idist.get_rank()]).generate_state(1)[0])
        torch.manual_seed(seed)
        engine.data_loader.dataset.set_random_state(seed)
        engine.set_data(engine.data_loader)
