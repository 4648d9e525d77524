import shutil
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from crfi_monai.cli import main
from crfi_monai.io import write_volume
from crfi_monai.io.phantom import make_phantom
from crfi_monai.results.store import ResultStore
from crfi_monai.review import output_writer
from crfi_monai.review.server import ReviewServer
from tests.support import crop_volume, reorient_volume

MARKUP_NAME = "c <img src=x onerror=alert(1)> & #1"


@pytest.fixture(scope="session")
def small_phantom():
    # Phantoms have no pubic rami, so some seeds are at the limit of the orientation check. This one is far from it.
    scan, labels = make_phantom(2, shape=(104, 96, 18), spacing=(0.9, 1.0, 3.6))
    return SimpleNamespace(scan=scan, labels=labels)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory, small_phantom, model):
    """The results of three scans: `a`, `b` in another axis order, and one that is flagged as cut off."""
    directory = tmp_path_factory.mktemp("cohort")
    scans = {
        "a": small_phantom.scan,
        "b": reorient_volume(small_phantom.scan, (2, 0, 1), (-1, 1, -1)),
        MARKUP_NAME: crop_volume(small_phantom.scan, (slice(None), slice(None), slice(0, 10))),
    }
    for name, scan in scans.items():
        write_volume(scan, directory / "scans" / f"{name}.nii.gz")
    assert main(["segment", str(directory / "scans"), "-o", str(directory / "results"), "--model", str(model)]) == 0
    return directory / "results"


@pytest.fixture
def results(cohort, tmp_path):
    """A copy of `cohort` that a test may change."""
    return shutil.copytree(cohort, tmp_path / "results")


@contextmanager
def run_server(directory, port):
    server = ReviewServer(directory, port, "tester")
    thread = threading.Thread(target=server.serve_requests)
    thread.start()

    def stop_server():
        server.should_exit = True
        thread.join()

    url = urlsplit(server.url)
    try:
        with httpx.Client(base_url=f"http://{url.netloc}", trust_env=False, timeout=120) as client:
            token = dict(parse_qsl(url.query))["token"]

            def send_request(method, endpoint, name=None, **options):
                return client.request(method, f"/api/{endpoint}", params={"token": token, "name": name}, **options)

            yield SimpleNamespace(
                url=server.url,
                port=url.port,
                client=client,
                send_request=send_request,
                store=ResultStore(directory),
                stop=stop_server,
            )
    finally:
        stop_server()


@pytest.fixture
def start_server(monkeypatch):
    """Return a function that serves a directory from a thread until the test ends."""
    monkeypatch.setattr(output_writer, "DEBOUNCE_SECONDS", 0.2)
    with ExitStack() as stack:
        yield lambda directory, port=0: stack.enter_context(run_server(directory, port))


@pytest.fixture
def server(start_server, results):
    return start_server(results)
