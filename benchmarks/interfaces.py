"""Seconds and peak memory through each interface. It needs Linux and an otherwise idle machine.

python -m benchmarks.interfaces DATA [--batch N] [--atlas ATLAS] [--label-python PYTHON]

MONAI Label is measured if PYTHON, of an environment that has it, is given. Its start is not counted.
"""

import argparse
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import requests
from scipy import ndimage

from benchmarks.processes import CRFI, Cost, copy_scans, find_axial_series, measure_process, print_header, print_row
from benchmarks.serve import time_inference
from crfi_monai.annotation import AUTOMATIC_MODEL_NAME
from crfi_monai.bundles import find_bundle
from crfi_monai.io import Volume, read_volume, write_volume

_PYTHON = """
import pathlib, sys
from crfi_monai import Segmenter
model, scans, output = map(pathlib.Path, sys.argv[1:])
segmenter = Segmenter(model)
for scan in scans.iterdir():
    segmenter(scan).save(output / f"{scan.name}.nii.gz")
"""


def write_inputs(data: Path, scratch: Path, batch_size: int) -> dict[str, Path]:
    scans = sorted((data / "prostate3t").glob("images*/*.nii.gz"))
    small = sorted((data / "prostate3t" / "imagesTs").iterdir())[:1]
    scan = read_volume(small[0])
    zoom = np.divide((1024, 1024, 60), scan.array.shape)
    large = Volume(ndimage.zoom(scan.array, zoom, order=1), scan.affine / [*zoom, 1])
    write_volume(large, scratch / "large" / "large.nii.gz")
    shutil.copytree(find_axial_series(data), scratch / "dicom" / "series")
    return {
        "One 384×384×19 scan": copy_scans(small, 1, scratch / "small"),
        "One 1024×1024×60 scan": scratch / "large",
        "One DICOM series": scratch / "dicom",
        f"{batch_size} scans": copy_scans(scans, batch_size, scratch / "batch"),
    }


def measure_monai_label(python: Path, model: Path, scans: Path, scratch: Path) -> Cost:
    studies = shutil.copytree(scans, scratch / "studies")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, images = f"http://127.0.0.1:{port}", None
    command = [python, *CRFI, "serve", "--studies", studies, "--model", model, "--port", port]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while images is None and server.poll() is None:
                time.sleep(0.3)
                with suppress(requests.ConnectionError):
                    images = requests.get(f"{url}/datastore/?output=all", timeout=60).json()["objects"]
            seconds = sum(time_inference(url, AUTOMATIC_MODEL_NAME, image, {})[0] for image in images or ())
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        finally:
            server.kill()
    return Cost(seconds, int(peak[0]) / 1024)


def measure_interfaces(title: str, model: Path, scans: Path, label_python: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle = ("-m", "monai.bundle", "run", "inference", "--config_file", model / "configs" / "inference.json")
        costs = {
            "Command": measure_process(*CRFI, "segment", scans, "-o", Path(scratch, "cli"), "--model", model),
            "Python": measure_process("-c", _PYTHON, model, scans, Path(scratch, "python")),
            "Bundle": measure_process(*bundle, "--dataset_dir", scans, "--output_dir", Path(scratch, "bundle")),
        }
        if label_python and any(scans.glob("*.nii.gz")):
            costs["MONAI Label"] = measure_monai_label(label_python, model, scans, Path(scratch))
    for interface, cost in costs.items():
        print_cost(title, interface, cost)


def measure_dicom_outputs(series: Path, scratch: Path) -> None:
    formats = ("--format=dicom-seg", "--format=rtstruct", "--report")
    cost = measure_process(*CRFI, "segment", series, "-o", scratch / "all", *formats)
    print_cost("One DICOM series, to SEG, RTSTRUCT and a report", "Command", cost)


def print_cost(title: str, interface: str, cost: Cost) -> None:
    print_row(title, interface, f"{cost.seconds:.1f}", f"{cost.mebibytes:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch", type=int, default=20, metavar="N", help="the number of scans in the batch")
    parser.add_argument("--atlas", type=Path, help="is measured on the two single NIfTI scans only")
    parser.add_argument("--label-python", type=Path, metavar="PYTHON")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = write_inputs(options.data, Path(scratch), options.batch)
        print_header("Input", "Interface", "Seconds", "Peak MiB")
        for title, scans in inputs.items():
            measure_interfaces(title, find_bundle(None), scans, options.label_python)
        for title, scans in list(inputs.items())[:2] if options.atlas else ():
            measure_interfaces(f"{title}, with an atlas", options.atlas, scans, options.label_python)
        measure_dicom_outputs(inputs["One DICOM series"], Path(scratch))


if __name__ == "__main__":
    main()
