"""Confident detections that postprocessing removed."""

from collections.abc import Sequence

import numpy as np

_CONFIDENT_PROBABILITY = 0.9


def measure_dropped_volume(gland_probability: np.ndarray, kept: np.ndarray, spacing: Sequence[float]) -> float:
    """Return the volume in mL that the model is confident of and that postprocessing removed.

    Args:
        gland_probability: (X, Y, Z), the sum over the classes before any component is removed.
        kept: (X, Y, Z) boolean, the component that was selected as the gland.
        spacing: the voxel size in mm.
    """
    dropped = (gland_probability > _CONFIDENT_PROBABILITY) & ~kept
    return int(np.count_nonzero(dropped)) * float(np.prod(spacing)) / 1000
