"""Orthanc, `crfi receive` and `storescu` as processes, for `benchmarks.pacs` and for the tests.

Debian's Orthanc listens on every interface, so all of this runs under `ISOLATION_COMMAND`, where there is only
loopback. Its mount namespace also lets a small tmpfs stand in for a disk.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
import requests
from pydicom.uid import generate_uid

ISOLATION_COMMAND = ("unshare", "--net", "--mount", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
ORTHANC_ADDRESS = "ORTHANC@127.0.0.1:4242"
ORTHANC_URL = "http://127.0.0.1:8042"
NODE_PORT = 11112
RESULT_MODALITIES = ("SEG", "SR", "OT")
_TIMEOUT_SECONDS = 300


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]


def _is_up(interface: str) -> bool:
    return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))


def wait_until(condition: Callable[[], object], timeout: float = _TIMEOUT_SECONDS, interval: float = 0.1) -> None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            if condition():
                return
        time.sleep(interval)
    raise TimeoutError(f"The condition was not met in {timeout} s.")


@contextmanager
def run_orthanc(directory: Path, **settings: Any) -> Iterator[None]:
    """Run an Orthanc on its default ports. It keeps its content in `directory`, and knows the node as `crfi`."""
    if not is_isolated():
        raise RuntimeError("Orthanc must run in a network namespace that has only loopback.")
    directory.mkdir(parents=True, exist_ok=True)
    defaults = {
        "StorageDirectory": str(directory),
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        "DicomModalities": {"crfi": ["CRFI", "127.0.0.1", NODE_PORT]},
    }
    (directory / "orthanc.json").write_text(json.dumps(defaults | settings))
    command = ["env", "TCP_NODELAY=1", "Orthanc", str(directory / "orthanc.json")]
    with (directory / "log.txt").open("a") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_until(lambda: requests.get(f"{ORTHANC_URL}/system", timeout=_TIMEOUT_SECONDS).status_code)
            yield
        finally:
            process.terminate()


def count_results() -> Counter[tuple[str, str]]:
    """Return the number of result instances in Orthanc, by StudyInstanceUID and modality."""
    counts: Counter[tuple[str, str]] = Counter()
    series, studies = (
        requests.get(f"{ORTHANC_URL}/{level}?expand", timeout=_TIMEOUT_SECONDS).json()
        for level in ("series", "studies")
    )
    study_uids = {study["ID"]: study["MainDicomTags"]["StudyInstanceUID"] for study in studies}
    for each in series:
        if (modality := each["MainDicomTags"]["Modality"]) in RESULT_MODALITIES:
            counts[study_uids[each["ParentStudy"]], modality] += len(each["Instances"])
    return counts


@dataclass
class NodeProcess:
    process: subprocess.Popen[bytes]
    output_directory: Path
    log_path: Path

    def has_pending_studies(self) -> bool:
        return any((self.output_directory / ".crfi/pacs/pending").iterdir())

    def read_peak_mebibytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


@contextmanager
def run_node(output_directory: Path, log_path: Path, *options: object) -> Iterator[NodeProcess]:
    """Run `crfi receive` until it listens, and end it with SIGKILL when the block ends."""
    command = [sys.executable, "-m", "crfi_monai", "receive", "-o", *map(str, (output_directory, *options))]
    with log_path.open("a") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            if not (process.stdout and process.stdout.readline().startswith(b"Listening")):
                raise RuntimeError(log_path.read_text())
            yield NodeProcess(process, output_directory, log_path)
        finally:
            process.kill()


def find_dcmtk_program(name: str) -> str:
    """Return the path of DCMTK's program `name`. pynetdicom's scripts of the same names come first in `PATH`."""
    return str(Path(shutil.which("dcmdump") or "dcmdump").with_name(name))


def send_files(paths: list[Path], port: int = NODE_PORT) -> list[Path]:
    """Send `paths` in one association of `storescu`, and return those that were acknowledged."""
    arguments = ["-v", "-R", "-aec", "CRFI", "127.0.0.1", str(port), *map(str, paths)]
    command = ["env", "TCP_NODELAY=1", find_dcmtk_program("storescu"), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    # storescu stops at the first failure.
    return paths[: output.count("Received Store Response (Success)")]


def copy_study(series_directory: Path, directory: Path) -> list[Path]:
    """Write a series as a new study of a new patient, whose ID is the name of `directory`, and return its files."""
    directory.mkdir(parents=True)
    study_uid, series_uid, paths = generate_uid(), generate_uid(), []
    for path in sorted(series_directory.iterdir()):
        image = pydicom.dcmread(path)
        image.PatientID, image.StudyInstanceUID, image.SeriesInstanceUID = directory.name, study_uid, series_uid
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        paths.append(directory / path.name)
        image.save_as(paths[-1])
    return paths
