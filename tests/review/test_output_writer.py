import time

from crfi_monai.results.store import ResultStore
from crfi_monai.review import output_writer
from tests.support import read_measurements


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_unwritable_table_is_reported_and_retried(results, monkeypatch):
    monkeypatch.setattr(output_writer, "DEBOUNCE_SECONDS", 0.01)
    monkeypatch.setattr(output_writer, "RETRY_SECONDS", 0.2)
    store = ResultStore(results)
    store.set_review("a", "accepted")
    (results / "measurements.csv").unlink()
    (results / "measurements.csv").mkdir()
    with output_writer.OutputWriter(store) as writer:
        wait_until(lambda: writer.error)
        assert "measurements.csv" in writer.error
        (results / "measurements.csv").rmdir()
        wait_until(lambda: writer.error is None)
        assert read_measurements(results)["a"]["review_status"] == "accepted"
