import json
import math
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from benchmarks.pacs_servers import wait_until
from crfi_monai.errors import InputError
from crfi_monai.pacs.destinations import parse_destination
from crfi_monai.pacs.retrieval import StudySource
from crfi_monai.pacs.sender import DEFAULT_DICOM_FORMATS, Sender
from crfi_monai.results.store import ResultStore
from tests.support.cohort import clear_slices, run_cohort
from tests.support.dicom import write_images
from tests.support.pacs import StorageScp


@pytest.fixture
def store(tmp_path):
    return ResultStore(tmp_path / "out")


@pytest.fixture
def outcome(tmp_path, slices, store):
    write_images(slices, tmp_path / "in")
    return run_cohort(tmp_path / "in", store, formats=DEFAULT_DICOM_FORMATS).outcomes[0]


def queue_outcome(store, outcome, destination):
    sender = Sender(store, parse_destination(destination))
    sender.queue_case(outcome.name, outcome.files)
    return sender


@contextmanager
def serve_http(create_response):
    """Yield the URL of a server that answers with the status and JSON that `create_response(request)` returns."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = create_response(self)
            self.send_response(status)
            self.send_header("Content-Type", "application/dicom+json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/dicom-web"
        finally:
            server.shutdown()


def test_a_refused_instance_is_retried_and_blocks_no_other(store, outcome, pacs, log):
    pacs.statuses["SEG"] = 0xA700
    sender = queue_outcome(store, outcome, pacs.address)
    with sender.run_in_background():
        wait_until(lambda: pacs.modalities == ["OT", "SR"], 60)
        pacs.statuses.clear()
        wait_until(lambda: not sender.outbox.list_unsent(), 60)
    assert pacs.modalities == ["OT", "SEG", "SR"]
    assert "status A700" in log.text


def test_a_correction_replaces_the_unsent_result_and_a_rejection_discards_it(store, outcome, pacs):
    queue_outcome(store, outcome, pacs.address)
    store.save_correction(outcome.name, clear_slices(store.read_mask(outcome.name)))
    store.rewrite_outputs(outcome.name)
    assert queue_outcome(store, outcome, pacs.address).send_instances(math.inf)
    assert pacs.modalities == ["OT", "SEG", "SR"]
    assert all("semiautomatic" in each.SeriesDescription for each in pacs.received if each.Modality != "SEG")

    other_address = pacs.address.replace("PACS", "OTHER")
    assert len(queue_outcome(store, outcome, other_address).outbox.list_unsent()) == 3
    store.set_review(outcome.name, "rejected")
    assert queue_outcome(store, outcome, other_address).outbox.list_unsent() == []


def test_tls_verifies_the_destination(store, outcome, certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with StorageScp().serve(context) as pacs:
        assert not queue_outcome(store, outcome, f"tls://{pacs.address}").send_instances(math.inf)
        monkeypatch.setenv("CRFI_DESTINATION_CA_FILE", str(certificate))
        assert queue_outcome(store, outcome, f"tls://{pacs.address}").send_instances(math.inf)
    assert pacs.modalities == ["OT", "SEG", "SR"]


@pytest.mark.parametrize("status", [200, 202, 401, 409, 503])
def test_stow_without_a_confirmation_keeps_the_queue(store, outcome, monkeypatch, log, status):
    monkeypatch.setenv("CRFI_DESTINATION_TOKEN", "destination-secret")
    monkeypatch.setenv("CRFI_SOURCE_TOKEN", "source-secret")
    authorizations = set()

    def create_response(request):
        authorizations.add(request.headers["Authorization"])
        return status, {}

    with serve_http(create_response) as url:
        sender = queue_outcome(store, outcome, url)
        assert sender.send_instances(math.inf) == (status not in (401, 503))
    assert len(sender.outbox.list_unsent()) == 3
    assert authorizations == {"Bearer destination-secret"}
    assert "queued" in log.text
    assert "secret" not in log.text


@pytest.mark.parametrize(
    ("study_count", "ignores_offset", "query", "expected_message"),
    [
        (3, True, "", None),
        (100, True, "", "repeats a page"),
        (101, False, "", "over 100"),
        (101, False, "?PatientID=P*", None),
    ],
)
def test_paged_searches(study_count, ignores_offset, query, expected_message):
    study_uids = [f"1.2.{index}" for index in range(study_count)]

    def create_response(request):
        offset = int(request.path.partition("offset=")[2].partition("&")[0] or 0)
        page = study_uids if ignores_offset else study_uids[offset : offset + 30]
        return 200, [{"0020000D": {"vr": "UI", "Value": [uid]}} for uid in page]

    with serve_http(create_response) as url:
        source = StudySource(f"{url}/studies{query}")
        if expected_message is None:
            assert source.search_studies() == study_uids
        else:
            with pytest.raises(InputError, match=expected_message):
                source.search_studies()


@pytest.mark.parametrize(
    "template", ["http://user:secret@{}", "http://user:secret/1@{}", "http://{}?access_token=secret"]
)
def test_a_url_with_a_secret_is_refused_without_quoting_it(crfi, tmp_path, template):
    with serve_http(lambda _: (500, {})) as server_url:
        url = template.format(server_url.removeprefix("http://"))
        for arguments in ([url], [tmp_path, "--destination", url]):
            result = crfi("segment", *arguments, "-o", tmp_path / "out")
            assert result.status == 1
            assert "secret" not in result.err + result.out
            assert "500" not in result.err.replace(server_url, "")
