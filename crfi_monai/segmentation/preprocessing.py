"""From a scan to the network's input."""

from collections.abc import Sequence

import numpy as np

from crfi_monai.io.contrasts import read_contrasts
from crfi_monai.segmentation.working_grid import WorkingGrid


def build_network_input(grid: WorkingGrid, contrasts: Sequence[str]) -> np.ndarray:
    """Return (1 + contrasts, X, Y, Z) intensities from 0 to 1 on `grid`: its scan, then the named `contrasts`."""
    channels = [grid.resample_scan(), *map(grid.resample_contrast, read_contrasts(grid.scan, contrasts))]
    return np.concatenate(channels) if len(channels) > 1 else channels[0]
