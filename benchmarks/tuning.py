"""How the inferer's tuning changes the masks, and the time around the network beside nibabel's reading and writing.

python -m benchmarks.tuning DATA
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from benchmarks.cases import load_unseen_cases
from benchmarks.processes import print_header, print_row
from crfi_monai import Segmenter
from crfi_monai.bundles import load_model, load_models
from crfi_monai.labels import LabelScheme
from crfi_monai.metrics import compute_dice
from crfi_monai.segmentation.onnx_backend import OnnxModel


def compare_masks(model: OnnxModel, data: Path) -> None:
    untuned_model, rows = load_model(None, "cpu", **{"inferer#tune": False}), []
    for scan, labels in load_unseen_cases(data):
        tuned, untuned = (each.predict(scan)["pred"][0] for each in (model, untuned_model))
        pairs = (tuned, untuned), (tuned, labels.array), (untuned, labels.array)
        rows.append([[compute_dice(*map(part.select, pair)) for part in LabelScheme().structures] for pair in pairs])
    means = np.mean(rows, 0)
    print_row(
        "The lowest Dice between tuned and untuned masks, over structures and cases", f"{np.min(rows, 0)[0].min():.4f}"
    )
    print_row(
        "The largest change of a structure's mean Dice against the references",
        f"{np.abs(means[1] - means[2]).max():.4f}",
    )


def measure_overhead(model: OnnxModel, scans: Sequence[Path], output: Path) -> float:
    """Return the seconds a scan from its file to its mask, flags and measurements, less those inside the network."""
    network_seconds = []

    def time_network(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = model.network(*arguments)
        network_seconds.append(time.perf_counter() - start)
        return result

    segmenter = Segmenter(replace(model, network=time_network))  # type: ignore[arg-type]
    start = time.perf_counter()
    for scan in scans:
        result = segmenter(scan)
        _ = result.flags, result.measurements
        result.save(output / scan.name, overwrite=True)
    return (time.perf_counter() - start - sum(network_seconds)) / len(scans)


def measure_nibabel(scans: Sequence[Path], output: Path) -> float:
    masks = [np.asarray(nibabel.load(output / path.name).dataobj) for path in scans]  # type: ignore[attr-defined]
    start = time.perf_counter()
    for path, mask in zip(scans, masks, strict=True):
        scan: Any = nibabel.load(path)
        np.asarray(scan.dataobj)
        nibabel.save(nibabel.Nifti1Image(mask, scan.affine), output / "nibabel.nii.gz")
    return (time.perf_counter() - start) / len(scans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    model, scans = load_models([None], "cpu"), sorted((data / "prostate3t" / "imagesTs").iterdir())
    if not isinstance(model, OnnxModel):
        raise SystemExit("This needs ONNX Runtime and a current export. Run `crfi onnx --update`.")
    with tempfile.TemporaryDirectory() as scratch:
        times = [
            (measure_overhead(model, scans, Path(scratch)), measure_nibabel(scans, Path(scratch))) for _ in range(2)
        ]
    print_header("Quantity", "Value")
    for title, seconds in zip(
        ("Everything but the network", "nibabel's reading and writing alone"), np.min(times, 0), strict=True
    ):
        print_row(f"{title}, in seconds a scan", f"{seconds:.3f}")
    compare_masks(model, data)


if __name__ == "__main__":
    main()
