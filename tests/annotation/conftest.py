import importlib.util
import os

import pytest

from crfi_monai.io.phantom import make_phantom


@pytest.fixture(scope="session", autouse=True)
def _require_monai_label():
    if importlib.util.find_spec("monailabel") is None:
        report = pytest.fail if os.environ.get("CRFI_TEST_MONAI_LABEL") else pytest.skip
        report("needs MONAI Label: run `make test-label`")


@pytest.fixture(scope="session")
def phantoms():
    """The (scan, mask) of each image id."""
    return {f"phantom{seed}": make_phantom(seed, shape=(160, 160, 18)) for seed in range(4)}
