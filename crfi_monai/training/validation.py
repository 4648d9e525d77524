"""Validation on whole scans and their native grids, through the same steps as segmenting."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.metrics import Metric
from monai.engines import Evaluator
from torch import distributed, nn

from crfi_monai.bundles import Model, load_model
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.bundles.record import read_record
from crfi_monai.bundles.weights import load_weights
from crfi_monai.data import Split
from crfi_monai.data.cases import Case, load_case, load_case_labels
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.labels import ZONES
from crfi_monai.metrics.annotation import list_annotated_regions, remove_ignored_voxels
from crfi_monai.training.dice_metrics import ZoneDice
from crfi_monai.training.distributed import unwrap

logger = logging.getLogger(__name__)


class CaseEvaluator(Evaluator):
    """Segments this process's part of `dataset`.

    An iteration's output holds the case's `index` and `dataset`, the `regions` that it annotates, and `image`, `pred`
    and `label` as `Volume`s. Ignored voxels are background in both `pred` and `label`.

    Args:
        device: where the network runs.
        dataset: the labelled cases.
        preprocessing: the bundle's transform from a scan to its working grid.
        network: the network that is being trained.
        inferer: the bundle's inferer.
        postprocessing: the bundle's transform from probabilities to a mask.
        key_val_metric: the metric that selects the best weights.
        additional_metrics: the other metrics.
        classes: the model's classes.
        val_handlers: handlers to attach, as `--tracking` does.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        dataset: Sequence[Case],
        preprocessing: Callable[[dict[str, Any]], Any],
        network: nn.Module,
        inferer: Callable[..., torch.Tensor],
        postprocessing: Callable[[dict[str, Any]], Any],
        key_val_metric: Mapping[str, Metric],
        additional_metrics: Mapping[str, Metric],
        classes: Sequence[str] = ZONES,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        self.cases = [dataset[index] for index in range(len(dataset))]
        self.model = Model(preprocessing, unwrap(network), inferer, postprocessing, device, classes=tuple(classes))
        # A process without a case would not join the gathering of the metrics, so it repeats the first case.
        case_indices = list(range(len(dataset)))[idist.get_rank() :: idist.get_world_size()] or [0]
        super().__init__(
            device,
            case_indices,
            key_val_metric=dict(key_val_metric),
            additional_metrics=dict(additional_metrics),
            val_handlers=val_handlers,
            decollate=False,
        )

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.cases:
            return
        if distributed.is_initialized():
            # Each process has its own batch statistics, and those of rank 0 are saved.
            for buffer in self.model.network.buffers():
                distributed.broadcast(buffer, 0)
        self.state.metrics.clear()
        super().run(global_epoch)

    def compute_case_dice(self) -> list[float]:
        """Return each case's mean Dice over its annotated classes, in this process alone and without firing events."""
        metric = ZoneDice(self.model.classes, classes=self.model.classes)
        return [dice for index in range(len(self.cases)) for dice in metric.score_case(self._iteration(self, index))]

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        case = self.cases[batchdata]
        scan, labels = load_case_labels(case, self.model.classes)
        with self.mode(self.model.network):
            prediction = scan.with_array(self.model.predict(scan)["pred"][0])
        return {
            "index": batchdata,
            "dataset": case.get("dataset", ""),
            "regions": list_annotated_regions(labels, self.model.scheme),
            "image": scan,
            "pred": remove_ignored_voxels(prediction, labels),
            "label": labels.volume,
        }


def iterate_held_out_cases(dataset: Path, runs: Sequence[Path]) -> Iterator[tuple[Model, Volume, Volume]]:
    """Yield each run's model with each scan of `dataset` that it held out, and the scan's labels."""
    cases = Split(str(dataset), "all", folds=2, seed=0).cases
    for run in runs:
        model, record = load_model(run), read_record(run)
        held_out = set(record.validated_on) - set(record.trained_on)
        yield from ((model, *load_case(case)) for case in cases if case["fingerprint"] in held_out)


class ScoreBundle:
    """Prints the validation metrics of a bundle's weights as JSON.

    Args:
        bundle_root: the bundle.
        evaluator: the validation to run.
        val_handlers: handlers to attach to `evaluator`, as `--tracking` does.
    """

    def __init__(self, bundle_root: str, evaluator: CaseEvaluator, val_handlers: Sequence[Any] = ()) -> None:
        self.root, self.evaluator = Path(bundle_root), evaluator
        for handler in val_handlers:
            handler.attach(evaluator)

    def run(self) -> None:
        if not self.evaluator.cases:
            raise InputError("There is no case to score. Name a data set with --dataset_dir DIR.")
        load_weights(self.evaluator.model.network, self.root / WEIGHTS)
        trained_on = read_record(self.root).trained_on
        names = [case["name"] for case in self.evaluator.cases if case["fingerprint"] in trained_on]
        if names:
            logger.warning(
                "The model was trained on %d of these cases, so the scores are optimistically biased.", len(names)
            )
        self.evaluator.run()
        scores = {"cases": len(self.evaluator.cases), "trained_on": names, **self.evaluator.state.metrics}
        print(json.dumps(scores, indent=2))
