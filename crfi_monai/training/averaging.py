"""Ending a training on the moving average of its weights."""

from itertools import chain, islice, repeat
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn

from crfi_monai.errors import InputError
from crfi_monai.training.distributed import unwrap

_MAX_STATISTICS_BATCH_COUNT = 300


class WeightAverage:
    """Keeps an exponential moving average of the weights and buffers, and loads it after the last iteration.

    The statistics of each batch normalization are then measured again. Averaged weights have a smaller norm than the
    weights that they average, so after a long training the averaged variances are several times too large.

    Ignite's `EMAHandler` and torch's `AveragedModel` keep a second network, which validation would have to follow.

    Args:
        share: the average's time constant, as a fraction of all iterations.
    """

    def __init__(self, share: float) -> None:
        if not (isinstance(share, int | float) and 0 < share <= 1):
            raise InputError(f"--average_over must be a fraction of the iterations, from 0 to 1, got {share!r}.")
        self.share = share
        self.means: list[Tensor] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    @torch.no_grad()
    def __call__(self, engine: Any) -> None:
        network, iteration_count = engine.network, engine.state.max_epochs * engine.state.epoch_length
        tensors = [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
        means = self.means or [tensor.clone() for tensor in tensors]
        self.means = [mean.to(tensor.device) for mean, tensor in zip(means, tensors, strict=True)]
        get_ema_multi_avg_fn(decay=max(0.0, 1 - 1 / (self.share * iteration_count)))(self.means, tensors, None)
        if engine.state.iteration == iteration_count:
            for tensor, mean in zip(tensors, self.means, strict=True):
                tensor.copy_(mean)
            batch_count = min(max(engine.state.epoch_length, iteration_count // 10), _MAX_STATISTICS_BATCH_COUNT)
            batches = islice(chain.from_iterable(repeat(engine.data_loader)), batch_count)
            images = (engine.prepare_batch(batch, engine.state.device)[0] for batch in batches)
            update_bn(images, _InfererModule(engine.inferer, unwrap(network)))

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"means": self.means}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        self.means = state["means"]


class _InfererModule(nn.Module):
    """A network with its inferer, as the one module that `update_bn` calls."""

    def __init__(self, inferer: Inferer, network: nn.Module) -> None:
        super().__init__()
        self.inferer, self.network = inferer, network

    def forward(self, images: Tensor) -> Any:
        return self.inferer(images, self.network)
