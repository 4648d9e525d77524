"""Round trips of real labels through DICOM, and the CPU time of each reader and writer.

python -m benchmarks.formats DATA
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.processes import print_header, print_row
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.rtstruct_writer import write_rtstruct
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.labels import read_labels, write_labels
from crfi_monai.labels import DEFAULT_SCHEME
from tests.support.dicom import write_series

DICOM_WRITERS = {"SEG": write_seg, "RTSTRUCT": write_rtstruct}
LARGE_SHAPE = (768, 768, 48)


def read_case(image_path: Path) -> tuple[Volume, Volume]:
    scan = read_volume(image_path).lps
    label_path = image_path.parent.with_name(image_path.parent.name.replace("images", "labels")) / image_path.name
    return scan, read_labels(label_path, grid=scan).volume


def print_round_trips(image_paths: list[Path], directory: Path) -> None:
    """Print the lowest Dice, over the cases, between a label and its SEG or RTSTRUCT read back."""
    scores: dict[str, list[list[float]]] = {name: [] for name in DICOM_WRITERS}
    for index, image_path in enumerate(image_paths):
        scan, mask = read_case(image_path)
        (series,) = find_series(write_series(scan, directory / str(index)))
        for name, write in DICOM_WRITERS.items():
            write(mask, series, directory / name, DEFAULT_SCHEME, MaskProvenance())
            result = read_labels(directory / name, grid=scan).volume
            pairs = [(item.select(mask.array), item.select(result.array)) for item in DEFAULT_SCHEME.structures]
            scores[name].append([2 * (first & second).sum() / (first.sum() + second.sum()) for first, second in pairs])
    print_header(f"Lowest Dice of {len(image_paths)} cases", *(item.title for item in DEFAULT_SCHEME.structures))
    for name, rows in scores.items():
        print_row(name, *(f"{score:.4f}" for score in np.min(rows, axis=0)))


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 2) -> float:
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def measure_operations(scan: Volume, mask: Volume, directory: Path) -> dict[str, float]:
    paths = write_series(scan, directory)
    (series,) = find_series(paths)
    operations: dict[str, Callable[[], object]] = {
        "Read the DICOM headers": partial(find_series, paths),
        "Read the DICOM pixels": partial(read_series, series),
    }
    for name, write in DICOM_WRITERS.items():
        operations[f"Write {name}"] = partial(write, mask, series, directory / name, DEFAULT_SCHEME, MaskProvenance())
        operations[f"Read {name}"] = partial(read_labels, directory / name, grid=scan)
    for name, file_name in (("NIfTI", "mask.nii.gz"), ("NRRD", "mask.seg.nrrd"), ("MHA", "mask.mha")):
        operations[f"Write a {name} mask"] = partial(write_labels, mask, directory / file_name)
        operations[f"Read a {name} mask"] = partial(read_labels, directory / file_name, grid=scan)
    return {name: measure_cpu_seconds(operation) for name, operation in operations.items()}


def enlarge_volume(volume: Volume) -> Volume:
    zoom = np.divide(LARGE_SHAPE, volume.array.shape)
    return Volume(np.asfortranarray(ndimage.zoom(volume.array, zoom, order=0)), volume.affine / [*zoom, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data / "prostate3t"
    with tempfile.TemporaryDirectory() as directory:
        print_round_trips(sorted(data.glob("images*/*.nii.gz")), Path(directory))
        scan, mask = read_case(min(data.glob("imagesTs/*.nii.gz")))
        usual = measure_operations(scan, mask, Path(directory, "usual"))
        large = measure_operations(enlarge_volume(scan), enlarge_volume(mask), Path(directory, "large"))
    print()
    print_header("CPU seconds", *("×".join(map(str, shape)) for shape in (scan.array.shape, LARGE_SHAPE)))
    for name, seconds in usual.items():
        print_row(name, f"{seconds:.2f}", f"{large[name]:.2f}")


if __name__ == "__main__":
    main()
