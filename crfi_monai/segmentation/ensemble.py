"""Several models as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crfi_monai.segmentation.model import SegmentationModel
from crfi_monai.segmentation.working_grid import WorkingGrid


@dataclass(frozen=True)
class Ensemble(SegmentationModel):
    """Averages the probabilities of `members` on the first one's working grid, and uses its postprocessing."""

    members: Sequence[SegmentationModel]

    @property
    def backend(self) -> str:
        return "+".join(sorted({member.backend for member in self.members}))

    def run_network(self, image: Any) -> dict[str, Any]:
        data = self.members[0].run_network(image)
        total = np.array(data["pred"])
        for member in self.members[1:]:
            other = member.run_network(data["grid"].scan)
            total += _resample_probabilities(np.asarray(other["pred"]), other["grid"], data["grid"])
        return data | {"pred": total / len(self.members)}

    def postprocess(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return self.members[0].postprocess(data)


def _resample_probabilities(probabilities: np.ndarray, source: WorkingGrid, target: WorkingGrid) -> np.ndarray:
    if source.axes == target.axes:
        return probabilities
    box, native = source.to_native(probabilities[1:])
    foreground = np.stack([target.resample(source.paste_box(box, channel)) for channel in native])
    return np.concatenate([1 - foreground.sum(0, keepdims=True), foreground])
