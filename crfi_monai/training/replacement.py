"""Retraining from MONAI Label's Train button: the new model replaces the served one only if it is no worse."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from ignite.engine import Engine

from crfi_monai.bundles.locate import WEIGHTS, get_running_parser
from crfi_monai.bundles.onnx_export import write_runtime_export
from crfi_monai.bundles.weights import load_weights
from crfi_monai.io.atomic import atomic_path, write_json
from crfi_monai.training.distributed import is_writer
from crfi_monai.training.state import RunEvents, RunState

logger = logging.getLogger(__name__)

OUTCOME = "outcome.json"
# No independent outline agrees this well with a model, so such a label is the served model's mask, barely edited.
_OWN_MASK_DICE = 0.98
# About the agreement of two readers on the mean of PZ and TZ.
_READER_DICE = 0.8


@dataclass(frozen=True)
class PromotionDecision:
    """The mean Dice of the served and the new model on the `case_count` cases that decided."""

    replaced: bool
    dice_before: float
    dice_after: float
    case_count: int


def is_monai_label_training(config: Mapping[str, Any]) -> bool:
    """Return whether MONAI Label runs `config`: it supplies the cases, and prepends a loader of the served weights."""
    return config["dataset_dir"] is None and config["train"]["handlers"][0]["_target_"] == "CheckpointLoader"


def served_bundle() -> str | None:
    """Return the default of `from`: the served bundle if MONAI Label runs the config, and otherwise None."""
    config = get_running_parser().get()
    return str(config["bundle_root"]) if is_monai_label_training(config) else None


def decide_promotion(served_dice: Sequence[float], new_dice: Sequence[float]) -> PromotionDecision:
    """Compare two models on the held-out cases whose labels are not the served model's own masks.

    If every label is such a mask, no other model can match it. The new model must then agree with those accepted
    masks as well as a second reader would.

    Args:
        served_dice: the served model's Dice on each held-out case.
        new_dice: the new model's, in the same order.
    """
    pairs = list(zip(served_dice, new_dice, strict=True))
    independent_pairs = [pair for pair in pairs if pair[0] < _OWN_MASK_DICE]
    before, after = (fmean(scores) for scores in zip(*(independent_pairs or pairs), strict=True))
    required_dice = before if independent_pairs else _READER_DICE
    return PromotionDecision(after >= required_dice, before, after, len(independent_pairs or pairs))


class ServedModelPromotion:
    """Copies a finished run's weights into the bundle `served`, if `decide_promotion` agrees, after a backup."""

    def __init__(self, served: Path) -> None:
        self.served = served

    def attach(self, engine: Engine) -> None:
        if is_writer():
            engine.add_event_handler(RunEvents.FINALIZED, self)

    def __call__(self, engine: Any) -> None:
        run: RunState = engine.state.run
        scores = []
        for root in (self.served, run.directory):
            load_weights(run.evaluator.model.network, root / WEIGHTS)
            scores.append(run.evaluator.compute_case_dice())
        decision = decide_promotion(*scores)
        if decision.replaced:
            outcome = f"The new model is now served; the previous one is in {self._replace_served_model(run)}."
        else:
            outcome = f"The served model stays; the new one is in {run.directory}."
        write_json(run.directory / OUTCOME, vars(decision))
        logger.info(
            "Dice on %d held-out cases: %.3f served, %.3f new. %s",
            *(decision.case_count, decision.dice_before, decision.dice_after, outcome),
        )

    def _replace_served_model(self, run: RunState) -> Path:
        """Return the directory of the previous model's copy."""
        backup = self.served / "previous" / f"{datetime.now():%Y%m%d-%H%M%S}"
        shutil.copytree(self.served, backup, ignore=shutil.ignore_patterns("previous", "runs"))
        # The record is written first: after a kill it may list too many training cases, but never too few.
        replace(run.record, finished=True).write(self.served)
        with atomic_path(self.served / WEIGHTS) as partial:
            shutil.copyfile(run.directory / WEIGHTS, partial)
        write_runtime_export(self.served)
        return backup
