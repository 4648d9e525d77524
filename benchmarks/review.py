"""Response times of `crfi review` in headless Chromium without a GPU, and the server's peak memory on Linux.

    python -m benchmarks.review SCAN_DIRECTORY [--cases 1000] [--viewed 200] [--upsample]

The scans are segmented once, and their results are copied under new names. The server caches scans by case name, so
it reads a scan for every case.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from crfi_monai import segment_cohort
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.results.store import ResultStore
from crfi_monai.results.stored_masks import StoredMasks
from crfi_monai.review.output_writer import DEBOUNCE_SECONDS

UPSAMPLING_FACTORS = (2, 2, 3)
# Resolves, with the milliseconds since the last input or since navigation, in the frame after the finished drawing.
_WAIT_FOR_DRAWING = """async () => {
    do await new Promise(requestAnimationFrame); while (document.getElementById("views").ariaBusy === "true");
    await new Promise(requestAnimationFrame);
    return performance.now() - (window.inputTime ?? 0);
}"""
_RECORD_INPUT_TIME = """
for (const type of ["keydown", "pointerdown"]) addEventListener(type, (event) => (window.inputTime = event.timeStamp));
"""


def write_upsampled_scan(path: Path, directory: Path) -> Path:
    scan = read_volume(path)
    array = np.kron(scan.array, np.ones(UPSAMPLING_FACTORS, scan.array.dtype))
    write_volume(Volume(array, scan.affine / [*UPSAMPLING_FACTORS, 1]), directory / path.name)
    return directory / path.name


def create_results(scan_paths: list[Path], directory: Path, case_count: int) -> None:
    segment_cohort(scan_paths, directory)
    store = ResultStore(directory)
    originals = store.list_records()
    for index in range(len(originals), case_count):
        record = originals[index % len(originals)]
        name = f"case{index:05}"
        files = tuple(replace(file, path=file.path.replace(record.name, name)) for file in record.files)
        for source, destination in zip(record.files, files, strict=True):
            shutil.copy2(directory / source.path, directory / destination.path)
        shutil.copy(*(StoredMasks(directory, case).get_path(record.mask_digest) for case in (record.name, name)))
        store.record_files.write(replace(record, name=name, files=files))
    store.write_tables()


def time_page(page: Page, url: str, viewed_count: int) -> dict[str, list[float]]:
    """Return the milliseconds that each action took, by the action's description."""
    times: dict[str, list[float]] = defaultdict(list)
    page.add_init_script(_RECORD_INPUT_TIME)
    page.goto(url)
    page.wait_for_selector(".row")
    times["Worklist"].append(page.evaluate("performance.now()"))
    times["Worklist and the first case"].append(page.evaluate(_WAIT_FOR_DRAWING))
    page.wait_for_selector("[data-click-network]", timeout=120_000)
    for index in range(viewed_count):
        page.keyboard.press("a")
        times["Accept, and show the next case"].append(page.evaluate(_WAIT_FOR_DRAWING))
        if index % max(1, viewed_count // 10):
            continue
        for key in ("ArrowUp", "ArrowDown", "ArrowDown"):
            page.keyboard.press(key)
            times["Next slice"].append(page.evaluate(_WAIT_FOR_DRAWING))
        page.keyboard.press("1")
        page.click("#axial")
        times["A click's correction"].append(page.evaluate(_WAIT_FOR_DRAWING))
        # After this pause the server rewrites the outputs and the tables, while the following cases are timed.
        time.sleep(DEBOUNCE_SECONDS + 0.2)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan_directory", type=Path)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--viewed", type=int, default=200)
    parser.add_argument("--upsample", action="store_true", help="use scans with 12 times as many voxels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        directory = Path(temporary_directory)
        scan_paths = sorted(options.scan_directory.glob("*.nii.gz"))
        if options.upsample:
            scan_paths = [write_upsampled_scan(path, directory / "scans") for path in scan_paths]
        create_results(scan_paths, directory / "results", options.cases)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        command = [sys.executable, "-m", "crfi_monai", "review", str(directory / "results"), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                times = time_page(page, server.stdout.readline().split()[-1], options.viewed)
                [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            finally:
                server.terminate()
    print(f"| With {options.cases:,} cases | Median (ms) | 95th percentile (ms) |\n|---|---|---|")
    for action, values in times.items():
        percentile = f"{np.percentile(values, 95):.0f}" if len(values) > 1 else ""
        print(f"| {action} | {statistics.median(values):.0f} | {percentile} |")
    print(f"\nThe server's peak memory after {options.viewed} cases was {int(peak_kib) / 1024:.0f} MiB.")


if __name__ == "__main__":
    main()
