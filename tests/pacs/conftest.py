import logging
import subprocess

import pytest

from tests.support import require_executable
from tests.support.cohort import create_scan
from tests.support.dicom import create_slices
from tests.support.pacs import StorageScp


@pytest.fixture
def slices():
    """16 images, of which those from index 4 to 12 show the gland."""
    return create_slices(create_scan())


@pytest.fixture
def pacs():
    with StorageScp().serve() as scp:
        yield scp


@pytest.fixture
def log(caplog, monkeypatch):
    """The package's log. It must never hold the patient's name."""
    logger = logging.getLogger("crfi_monai")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    caplog.set_level(logging.INFO, "crfi_monai")
    yield caplog
    assert not any("Testname" in record.getMessage() for record in caplog.get_records("call"))


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, followed by its key."""
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout -"
    command = [require_executable("openssl"), *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return path
