"""Splitting gland-only labels into classes with the network that is being trained."""

import logging
import math
from typing import Any

import ignite.distributed as idist
from ignite.engine import Engine, Events
from monai.networks import eval_mode
from torch import Tensor, nn
from torch.nn import functional

from crfi_monai.errors import InputError
from crfi_monai.training.distributed import is_writer, unwrap
from crfi_monai.training.steps import SlabInferer

logger = logging.getLogger(__name__)


class PseudoLabelHandler:
    """Replace the marginal loss on gland-only cases by model-labelled classes, part of the way through a training.

    The gland's outline remains the annotator's. The run's own network divides it, so no other model, and none of
    that model's training cases, influences the run. Attach this handler before `ReseedEachEpoch`.

    Args:
        after: the fraction of the epochs that train with the marginal loss first.
    """

    def __init__(self, after: float) -> None:
        if not (isinstance(after, int | float) and 0 < after < 1):
            raise InputError(f"pseudo_label_after must be a fraction of the epochs between 0 and 1, got {after!r}.")
        self.after = after

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Any) -> None:
        if engine.state.epoch != math.ceil(self.after * engine.state.max_epochs) + 1:
            return
        if is_writer():
            network, device = unwrap(engine.network), engine.state.device
            with eval_mode(network):
                case_count = engine.data_loader.dataset.assign_classes(
                    lambda image: _predict_class_odds(engine.inferer, network, image.to(device)).cpu()
                )
            if case_count:
                logger.info("Divided %d gland-only labels into model-labelled classes.", case_count)
        idist.barrier()


def _predict_class_odds(inferer: SlabInferer, network: nn.Module, image: Tensor) -> Tensor:
    """Map `image` (contrasts, X, Y, Z) to the class probabilities (classes, X, Y, Z) of a voxel within the gland."""
    context = inferer.get_context(network)
    slab = functional.pad(image[None], (context, context, 0, 0, 0, 0), mode="replicate")
    scores = inferer(slab, network) + inferer(slab.flip(2), network).flip(2)
    return scores[0, 1:].softmax(0)
