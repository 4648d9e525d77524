import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

import crfi_monai
from crfi_monai.cli import main
from crfi_monai.io import read_volume
from crfi_monai.io.phantom import make_phantom, write_phantom_dataset

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["HF_HUB_OFFLINE"] = "1"
# For the tests that import ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A background job inherits an ignored SIGINT, and would pass it on to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The public scans that docs/development.md describes."""
    if not os.environ.get("CRFI_TEST_DATA"):
        pytest.skip("needs real scans: set CRFI_TEST_DATA")
    return Path(os.environ["CRFI_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_scan(data):
    return read_volume(data / "prostate3t/imagesTs/Prostate3T-02-0001.nii.gz")


@pytest.fixture(scope="session")
def shipped():
    return crfi_monai.Segmenter()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The output and directory of the demo, which one xdist worker runs for all."""
    from crfi_monai.demo import run_demo

    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    directory, output_path = shared_directory / "demo", shared_directory / "demo.txt"
    with FileLock(shared_directory / "demo.lock"):
        if not output_path.exists():
            output_path.write_text(run_demo(directory), encoding="utf-8")
    return SimpleNamespace(output=output_path.read_text(encoding="utf-8"), directory=directory)


@pytest.fixture(scope="session")
def model(request):
    """A run that segments phantoms well: the demo's, or the one that CRFI_TEST_MODEL names."""
    if os.environ.get("CRFI_TEST_MODEL"):
        return Path(os.environ["CRFI_TEST_MODEL"])
    return request.getfixturevalue("demo").directory / "run"


@pytest.fixture(scope="session")
def phantom():
    scan, labels = make_phantom(100, shape=(160, 144, 20), spacing=(0.7, 0.8, 3.6))
    return SimpleNamespace(scan=scan, labels=labels)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    write_phantom_dataset(directory, training=4)
    return directory


@pytest.fixture
def crfi(capsys):
    """Run the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(status=status, out=captured.out, err=captured.err)

    return run


@pytest.fixture
def segment(crfi, model):
    return lambda *arguments: crfi("segment", "--model", model, *arguments)
