"""The DICOM node between `storescu` and Orthanc: latency, throughput, and recovery from faults.

    python -m benchmarks.pacs DATA [latency] [load] [faults] [--studies 200] [--kills 20]

It needs Linux, and permission to create network and mount namespaces. 200 studies take 4 GB of temporary space.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pydicom
import requests

from benchmarks.pacs_servers import (
    ISOLATION_COMMAND,
    ORTHANC_ADDRESS,
    ORTHANC_URL,
    RESULT_MODALITIES,
    NodeProcess,
    copy_study,
    count_results,
    is_isolated,
    run_node,
    run_orthanc,
    send_files,
    wait_until,
)
from benchmarks.processes import find_axial_series, print_header, print_row
from crfi_monai.pacs.outbox import Outbox
from crfi_monai.pacs.settings import NodeSettings
from crfi_monai.results.store import ResultStore

IDLE_TIMEOUT_SECONDS = 2
NODE_OPTIONS = ("--destination", ORTHANC_ADDRESS, "--idle-timeout", IDLE_TIMEOUT_SECONDS)
SENDER_COUNT = 8
SCENARIOS = ("latency", "load", "faults")


@dataclass(frozen=True)
class Delivery:
    """How the results compare with the studies that were sent. Each study should have one object of each modality."""

    case_count: int
    missing_count: int
    duplicate_count: int
    lost_instance_count: int


def wait_until_idle(node: NodeProcess, timeout: float = 3600) -> None:
    outbox = Outbox(node.output_directory / ".crfi/pacs/outbox.sqlite", ORTHANC_ADDRESS)
    wait_until(lambda: not node.has_pending_studies() and not outbox.list_unsent(), timeout, interval=0.25)


def check_delivery(output_directory: Path, studies: list[list[Path]]) -> Delivery:
    def read_uid(path: Path, keyword: str) -> str:
        return str(pydicom.dcmread(path, specific_tags=[keyword])[keyword].value)

    study_uids = [read_uid(paths[0], "StudyInstanceUID") for paths in studies]
    expected, actual = Counter((uid, modality) for uid in study_uids for modality in RESULT_MODALITIES), count_results()
    sent = {read_uid(path, "SOPInstanceUID") for paths in studies for path in paths}
    stored = {read_uid(path, "SOPInstanceUID") for path in output_directory.glob(".crfi/pacs/images/*/*/[!.]*")}
    case_count = len(ResultStore(output_directory).list_records())
    return Delivery(case_count, (expected - actual).total(), (actual - expected).total(), len(sent - stored))


def measure_latency(study: Path, directory: Path, result_count: int) -> float:
    """Return the seconds from a new node's first default idle timeout until Orthanc has `result_count` objects."""

    def count_instances() -> int:
        return int(requests.get(f"{ORTHANC_URL}/statistics", timeout=60).json()["CountInstances"])

    options = ("--destination", ORTHANC_ADDRESS)
    with run_orthanc(directory / "orthanc"), run_node(directory / "out", directory / "log.txt", *options):
        send_files(sorted(study.rglob("*.dcm")))
        # The node touches a study's directory at each instance.
        idle_time = next(directory.glob("out/.crfi/pacs/images/*")).stat().st_mtime + NodeSettings().idle_timeout
        wait_until(lambda: count_instances() == result_count, interval=0.05)
        return time.time() - idle_time


def measure_load(series: Path, directory: Path, study_count: int) -> tuple[Delivery, float, list[float]]:
    """Return the delivery, the studies per minute, and the node's peak MiB after a quarter and after all of them."""
    studies = [copy_study(series, directory / f"P{index}") for index in range(study_count)]
    with run_orthanc(directory / "orthanc"), run_node(directory / "out", directory / "log.txt", *NODE_OPTIONS) as node:
        start_time = time.monotonic()
        with ThreadPoolExecutor(SENDER_COUNT) as pool:
            sending = pool.map(send_files, studies)
            wait_until(lambda: len(list(node.output_directory.glob("*.sc.dcm"))) >= study_count / 4, 3600, interval=0.5)
            peaks = [node.read_peak_mebibytes()]
            list(sending)
        wait_until_idle(node)
        rate = 60 * study_count / (time.monotonic() - start_time)
        return check_delivery(node.output_directory, studies), rate, [*peaks, node.read_peak_mebibytes()]


def run_kills(series: Path, directory: Path, kill_count: int) -> Delivery:
    """Kill the node at random times, with Orthanc down for the first third. Only unacknowledged files are resent."""
    generator, output_directory = random.Random(0), directory / "out"
    studies = [copy_study(series, directory / f"P{index}") for index in range(kill_count)]
    unacknowledged: list[Path] = []
    with ExitStack() as cleanup, ThreadPoolExecutor(1) as pool:
        for index, paths in enumerate(studies):
            if index == max(1, kill_count // 3):
                cleanup.enter_context(run_orthanc(directory / "orthanc"))
            unacknowledged += paths
            with run_node(output_directory, directory / "log.txt", *NODE_OPTIONS):
                sending = pool.submit(send_files, unacknowledged)
                # Every third kill falls within the transfer, and the others within segmenting and sending.
                time.sleep(
                    generator.uniform(0, 0.25) if index % 3 == 1 else IDLE_TIMEOUT_SECONDS + generator.uniform(0, 1)
                )
            unacknowledged = unacknowledged[len(sending.result()) :]
        with run_node(output_directory, directory / "log.txt", *NODE_OPTIONS) as node:
            if unacknowledged:
                send_files(unacknowledged)
            wait_until_idle(node)
        return check_delivery(output_directory, studies)


def run_full_disk(series: Path, directory: Path) -> Delivery:
    """Fill the disk after one study is acknowledged and before a second is sent, then free it and resend the second."""
    studies = [copy_study(series, directory / f"P{index}") for index in range(2)]
    (disk := directory / "disk").mkdir()
    with ExitStack() as cleanup:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", disk], check=True)
        cleanup.callback(lambda: subprocess.run(["umount", disk], check=True))
        cleanup.enter_context(run_orthanc(directory / "orthanc"))
        node = cleanup.enter_context(run_node(disk / "out", directory / "log.txt", *NODE_OPTIONS))
        send_files(studies[0])
        subprocess.run(["mount", "-o", f"remount,size={shutil.disk_usage(disk).used}", disk], check=True)
        acknowledged_count = len(send_files(studies[1]))
        wait_until(lambda: "is attempted again" in node.log_path.read_text())
        subprocess.run(["mount", "-o", "remount,size=1g", disk], check=True)
        send_files(studies[1][acknowledged_count:])
        wait_until_idle(node)
        return check_delivery(node.output_directory, studies)


def print_delivery(title: str, delivery: Delivery) -> None:
    print_row(f"{title}: cases", delivery.case_count)
    print_row(f"{title}: objects missing in Orthanc", delivery.missing_count)
    print_row(f"{title}: objects duplicated in Orthanc", delivery.duplicate_count)
    print_row(f"{title}: acknowledged instances lost", delivery.lost_instance_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS, help="default: all")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    if not is_isolated():
        os.execvp(ISOLATION_COMMAND[0], [*ISOLATION_COMMAND, sys.executable, "-m", "benchmarks.pacs", *sys.argv[1:]])
    series, scenarios = find_axial_series(options.data), options.scenarios or SCENARIOS
    print_header("Measure", "Value")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if "latency" in scenarios:
            for title, study, count in (("ProstateX-0001, with two axial T2", series.parent, 6), ("One T2", series, 3)):
                seconds = [measure_latency(study, directory / f"latency{count}-{run}", count) for run in range(3)]
                print_row(f"{title}: seconds from the idle timeout, median of 3", f"{statistics.median(seconds):.2f}")
        if "load" in scenarios:
            delivery, rate, peaks = measure_load(series, directory / "load", options.studies)
            print_delivery(f"{options.studies} studies from {SENDER_COUNT} senders", delivery)
            print_row("Studies per minute", f"{rate:.0f}")
            print_row("Peak memory after a quarter of the results, MiB", f"{peaks[0]:.0f}")
            print_row("Peak memory after all, MiB", f"{peaks[1]:.0f}")
        if "faults" in scenarios:
            print_delivery(f"{options.kills} kills", run_kills(series, directory / "kills", options.kills))
            print_delivery("Full disk", run_full_disk(series, directory / "disk"))


if __name__ == "__main__":
    main()
