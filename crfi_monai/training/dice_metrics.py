"""The validation's Dice metrics, over all cases and by data set."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import ignite.distributed as idist
from ignite.metrics import Metric
from torch import distributed

from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.metrics import compute_dice, compute_slice_dice, get_region_mask


class ZoneDice(Metric):
    """The mean Dice of `regions` over the cases of all processes, from the outputs of `CaseEvaluator`.

    A case counts for the regions that it annotates. If `regions` are all the classes, a gland-only case counts with
    its gland. With several data sets, the metric `NAME` is also reported as `DATASET/NAME`. A metric that no case
    annotates is not reported.

    Args:
        regions: class names, or `gland`.
        per: `volume` weights each case equally, and `slice` each slice that contains the gland.
        classes: the model's classes.
    """

    def __init__(self, regions: Sequence[str], per: str = "volume", classes: Sequence[str] = ZONES) -> None:
        if per not in ("volume", "slice"):
            raise ValueError(f"per must be volume or slice, got {per!r}")
        self.regions, self.per, self.classes = list(regions), per, list(classes)
        super().__init__()

    def reset(self) -> None:
        # Keyed by case index, so that a case which two processes scored counts once.
        self.case_scores: dict[int, tuple[str, list[float]]] = {}

    def update(self, output: Mapping[str, Any]) -> None:
        self.case_scores[output["index"]] = output["dataset"], self.score_case(output)

    def iteration_completed(self, engine: Any) -> None:
        self.update(engine.state.output)

    def score_case(self, output: Mapping[str, Any]) -> list[float]:
        """Return one mean Dice, or one Dice for each slice and region. The list is empty if none is defined."""
        regions = [region for region in self.regions if region in output["regions"]]
        if not regions and self.regions == self.classes:
            regions = output["regions"]
        prediction, reference = output["pred"].lps.array, output["label"].lps.array
        if self.per == "slice":
            return [
                dice for region in regions for dice in compute_slice_dice(prediction, reference, region, self.classes)
            ]
        scores = [
            compute_dice(*(get_region_mask(labels, region, self.classes) for labels in (prediction, reference)))
            for region in regions
        ]
        defined_scores = [dice for dice in scores if not math.isnan(dice)]
        return [fmean(defined_scores)] if defined_scores else []

    def compute(self) -> dict[str, float]:
        """Return the mean of all cases under the empty prefix, and that of each data set under `DATASET/`."""
        gathered: list[Any] = [self.case_scores] * idist.get_world_size()
        if distributed.is_initialized():
            distributed.all_gather_object(gathered, self.case_scores)
        cases = {index: case for process_cases in gathered for index, case in process_cases.items()}
        has_several_datasets = len({dataset for dataset, _ in cases.values()}) > 1
        groups: dict[str, list[float]] = {"": []}
        for _, (dataset, scores) in sorted(cases.items()):
            groups[""] += scores
            if has_several_datasets:
                # MLflow refuses other characters in a metric's name.
                groups.setdefault(re.sub(r"[^\w -]", "_", dataset) + "/", []).extend(scores)
        return {prefix: fmean(scores) for prefix, scores in groups.items() if scores}

    def completed(self, engine: Any, name: str) -> None:
        engine.state.metrics.update({prefix + name: dice for prefix, dice in self.compute().items()})


def dice_by_region(classes: Sequence[str]) -> dict[str, ZoneDice]:
    """Return the metrics `pz_dice`, `pz_slice_dice` and so on, for each class and the gland."""
    return {
        f"{structure.name}{infix}_dice": ZoneDice([structure.name], per, classes)
        for per, infix in (("volume", ""), ("slice", "_slice"))
        for structure in LabelScheme(tuple(classes)).structures
    }
