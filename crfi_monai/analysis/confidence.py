"""A model's confidence, estimated without a reference mask."""

from typing import NamedTuple

import numpy as np


class Thresholds(NamedTuple):
    """The confidence below which a result is refused or flagged. The defaults suit networks; see docs/results.md."""

    no_prostate: float = 0.6
    low: float = 0.9


def compute_expected_dice(class_probabilities: np.ndarray) -> float:
    """Return the Dice, from 0 to 1, that probabilities expect of the mask derived from them.

    Args:
        class_probabilities: (C, ...), without the background. For two classes, such as PZ and TZ, the result is the
            mean over both and their union. For any other number, it is that of the union alone.
    """
    probabilities = class_probabilities.reshape(len(class_probabilities), -1)
    union = probabilities.sum(0)
    structures = [(union, gland := union > 0.5)]
    if len(probabilities) == 2:
        pz, tz = probabilities
        structures += [(pz, gland & (pz > tz)), (tz, gland & (pz <= tz))]
    scores = [
        2 * (probability * mask).sum() / max(1.0, np.count_nonzero(mask) + probability.sum())
        for probability, mask in structures
    ]
    return float(np.mean(scores))
