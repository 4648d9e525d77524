from types import SimpleNamespace

import numpy as np
import pytest

from crfi_monai.io.bounding_box import compute_bounding_box
from tests.support import crop_volume


@pytest.fixture(scope="session")
def small_scan(phantom):
    """A tilted 16×12×9 volume with anisotropic pixels."""
    return crop_volume(phantom.scan, np.s_[:16, :12, :9])


@pytest.fixture(scope="session")
def cropped(phantom):
    """The phantom cropped to its gland and a margin."""
    box = compute_bounding_box(phantom.labels.array, (6, 6, 1))
    return SimpleNamespace(scan=crop_volume(phantom.scan, box), labels=crop_volume(phantom.labels, box))
