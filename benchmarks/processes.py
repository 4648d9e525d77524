"""Timing whole processes. Memory is read as Linux reports it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

CRFI = ("-m", "crfi_monai")
# A child inherits its parent's peak memory, so a small intermediate process starts and times the measured one.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def measure_process(*arguments: object, python: str | Path = sys.executable) -> Cost:
    """Run `python` with `arguments`. The memory is the peak resident size of its largest process."""
    command = [sys.executable, "-c", _MEASURE, str(python), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise SystemExit(f"{json.dumps(command[3:])} failed:\n{process.stderr[-2000:]}")
    seconds, kibibytes = map(float, process.stdout.split())
    return Cost(seconds, kibibytes / 1024)


def measure_fastest(*arguments: object, repeat_count: int = 3) -> Cost:
    return min(measure_process(*arguments) for _ in range(repeat_count))


def measure_seconds_per_mask(directory: Path, warmup_count: int = 1) -> float:
    """Return the mean interval between the masks' modification times after the first `warmup_count` of them."""
    times = sorted(path.stat().st_mtime for path in directory.glob("*.nii.gz"))[warmup_count - 1 :]
    return (times[-1] - times[0]) / (len(times) - 1)


def copy_scans(scans: Sequence[Path], count: int, directory: Path) -> Path:
    """Fill a new `directory` with `count` copies of `scans`, named as nnU-Net requires, and return it."""
    directory.mkdir(parents=True)
    for index in range(count):
        shutil.copyfile(scans[index % len(scans)], directory / f"case{index:03}_0000.nii.gz")
    return directory


def find_axial_series(data: Path) -> Path:
    return min((data / "dicom" / "ProstateX-0001").glob("*t2tsetra*"))


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
