import pytest

from tests.support.training import write_coarse_dataset


@pytest.fixture(scope="session")
def coarse_dataset(tmp_path_factory):
    return write_coarse_dataset(tmp_path_factory.mktemp("coarse"), range(4))
