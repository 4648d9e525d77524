"""Starting real servers on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import requests


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            if result := condition():
                return result
        time.sleep(0.2)
    raise TimeoutError


@contextmanager
def run_server(command, url, log):
    with log.open("w") as output, subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: process.poll() is not None or requests.get(url, timeout=300).ok)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()
