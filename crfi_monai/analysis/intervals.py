"""90% prediction intervals for a reader's volume, by split conformal prediction.

The nonconformity score is the absolute log-ratio of the reference volume to the predicted one, divided by a scale that
grows with the model's own uncertainty. An interval is the predicted volume times `exp(±quantile · scale)`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

COVERAGE_PERCENT = 90
# Readers also differ on boundaries of which the model is certain, so the scale does not fall to 0.
_MINIMUM_SCALE = 0.05


@dataclass(frozen=True)
class VolumeEstimate:
    """The predicted volume of the structure `name`, and the `scale` of its expected relative error."""

    name: str
    volume_ml: float
    scale: float

    @classmethod
    def from_probability(cls, name: str, volume_ml: float, probability: np.ndarray) -> "VolumeEstimate":
        """Derive the scale from the structure's `probability` in each voxel, on any uniform grid."""
        uncertainty = float((probability * (1 - probability)).sum() / max(probability.sum(), 1.0))
        return cls(name, volume_ml, _MINIMUM_SCALE + uncertainty)

    def compute_nonconformity(self, reference_ml: float) -> float:
        if min(self.volume_ml, reference_ml) <= 0:
            return math.inf
        return abs(math.log(reference_ml / self.volume_ml)) / self.scale

    def compute_interval(self, quantile: float) -> tuple[float, float]:
        factor = math.exp(quantile * self.scale)
        return self.volume_ml / factor, self.volume_ml * factor


def calibrate_intervals(samples: Iterable[tuple[VolumeEstimate, float]]) -> dict[str, float]:
    """Return the conformal quantile of each structure that has enough held-out cases: 9 or more for 90%.

    Args:
        samples: estimates on cases that the model was not trained on, each with its reference volume in mL.
    """
    scores = defaultdict(list)
    for estimate, reference_ml in samples:
        scores[estimate.name].append(estimate.compute_nonconformity(reference_ml))
    quantiles = {
        name: sorted([*values, math.inf])[math.ceil((len(values) + 1) * COVERAGE_PERCENT / 100) - 1]
        for name, values in scores.items()
    }
    return {name: quantile for name, quantile in quantiles.items() if math.isfinite(quantile)}
