"""The cost of a large results directory: a rerun over its finished cases, and adding one case.

python -m benchmarks.reruns [--cases 5000]

The scans are tiny and thresholded, since neither figure involves a model.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from benchmarks.processes import print_header, print_row
from crfi_monai.discovery.sources import Source
from crfi_monai.io import Volume
from crfi_monai.pipelines.cohort import Cohort
from crfi_monai.pipelines.providers import ProvidedMask
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.records import Origin, Provenance
from crfi_monai.results.store import ResultStore

_SHAPE = (24, 24, 6)
_THRESHOLD = 1000


class ThresholdMasks:
    max_workers = 1

    def get_provenance(self, source: Source) -> Provenance:
        return Provenance(Origin.MODEL, "threshold")

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        return ProvidedMask(scan.with_array((scan.array >= _THRESHOLD).astype(np.uint8)))


def write_scan(directory: Path, index: int) -> Path:
    array = np.random.default_rng(index).integers(0, _THRESHOLD, _SHAPE, np.int16)
    array[8:16, 8:16, 2:4] += _THRESHOLD
    path = directory / f"case{index:05}_t2.nii"
    nibabel.save(nibabel.Nifti1Image(array, np.diag([2.0, 2.0, 4.0, 1.0])), path)
    return path


def run_cohort(scans: Path, store: ResultStore) -> None:
    cohort = Cohort([scans], store, OutputRequest(store.directory))
    with cohort.discover_inputs() as plan:
        if not cohort.run(plan, ThresholdMasks()).succeeded:
            raise SystemExit(f"The run over {scans} failed.")


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    case_count = parser.parse_args().cases
    logging.getLogger("crfi_monai").setLevel(logging.ERROR)
    opened_scans: set[str] = set()

    def record_opened_scan(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | Path) and os.fspath(arguments[0]).endswith("_t2.nii"):
            opened_scans.add(os.fspath(arguments[0]))

    sys.addaudithook(record_opened_scan)
    print_header("Finished cases", "Rerun (s)", "Scans opened", "One more case (s)", "The same in a server (s)")
    with tempfile.TemporaryDirectory() as directory:
        scans, output_directory = Path(directory, "scans"), Path(directory, "results")
        scans.mkdir()
        for count in (case_count // 10, case_count):
            for index in range(len(list(scans.iterdir())), count):
                write_scan(scans, index)
            run_cohort(scans, ResultStore(output_directory))
            opened_scans.clear()
            rerun = measure_seconds(run_cohort, scans, ResultStore(output_directory))
            opened_count, store = len(opened_scans), ResultStore(output_directory)
            # The second case finds the records that the first one has read, as in `crfi receive`.
            added = [measure_seconds(run_cohort, write_scan(scans, index), store) for index in (count, count + 1)]
            print_row(f"{count:,}", f"{rerun:.2f}", opened_count, *(f"{seconds:.2f}" for seconds in added))


if __name__ == "__main__":
    main()
