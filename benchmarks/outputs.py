"""The time to write each output, for a usual scan and for one with ten times the voxels.

python -m benchmarks.outputs DATA
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.processes import find_axial_series, print_header, print_row
from crfi_monai import Segmenter
from crfi_monai.discovery.inputs import read_one_scan
from crfi_monai.discovery.sources import Source
from crfi_monai.io import Volume, write_volume
from crfi_monai.pipelines.cohort import Cohort
from crfi_monai.pipelines.providers import ModelMasks, ProvidedMask
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.records import Provenance
from crfi_monai.results.store import ResultStore

_ZOOM = (2.25, 2.25, 2)
_LESION_RADIUS_MM = 6


class RememberedMasks:
    """Runs the model once, so that later runs time everything but the model."""

    max_workers = 1

    def __init__(self, segmenter: Segmenter) -> None:
        self.provider = ModelMasks(segmenter)
        self.result: ProvidedMask | None = None

    def get_provenance(self, source: Source) -> Provenance:
        return self.provider.get_provenance(source)

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        self.result = self.result or self.provider(source, scan)
        return self.result


def enlarge_volume(volume: Volume) -> Volume:
    """Return the same field of view with 10.1 times the voxels."""
    array = ndimage.zoom(volume.array, _ZOOM, order=1, grid_mode=True, mode="nearest")
    scale = np.divide(volume.array.shape, array.shape)
    to_original = np.diag([*scale, 1])
    to_original[:3, 3] = (scale - 1) / 2
    return Volume(array, volume.affine @ to_original)


def create_lesion(mask: Volume) -> Volume:
    """Return a ball around a voxel of the PZ."""
    voxels = np.argwhere(mask.array == 1)
    indices, centre = np.indices(mask.array.shape, sparse=True), voxels[len(voxels) // 4]
    squared_mm = sum(((indices[axis] - centre[axis]) * mask.spacing[axis]) ** 2 for axis in range(3))
    return mask.with_array(np.asarray(squared_mm < _LESION_RADIUS_MM**2, np.uint8))


def measure_run(scans: Path, provider: RememberedMasks, lesions: Path | None = None, **options: Any) -> float:
    """Return the seconds of the faster of two runs into new directories."""
    times = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            request = OutputRequest.from_options(Path(directory), **options)
            cohort = Cohort([scans], ResultStore(directory), request, lesions=lesions)
            with cohort.discover_inputs() as plan:
                if not cohort.run(plan, provider).succeeded:
                    raise SystemExit(f"The run with {options} failed.")
            times.append(time.perf_counter() - start)
    return min(times)


def measure_outputs(scan: Volume, adc: Volume, segmenter: Segmenter, directory: Path) -> dict[str, float]:
    """Return the seconds of a default run, and the seconds that each option adds to it."""
    scans, lesions, provider = directory / "scans", directory / "lesion.nii.gz", RememberedMasks(segmenter)
    write_volume(scan, scans / "case_t2.nii.gz")
    write_volume(adc, scans / "case_adc.nii.gz")
    baseline = measure_run(scans, provider)
    assert provider.result is not None
    write_volume(create_lesion(provider.result.mask), lesions)
    options: dict[str, dict[str, Any]] = {
        "`--adc`": {"adc": True},
        "`--lesions`": {"lesions": lesions},
        "`--sectors`": {"sectors": True},
        "`--crop-margin 10`": {"crop_margin": 10},
        "`--format mha`": {"formats": ["nifti", "mha"]},
        "`--format stl`": {"formats": ["nifti", "stl"]},
    }
    together = {name: value for each in options.values() for name, value in each.items()}
    options["These six together"] = together | {"formats": ["nifti", "mha", "stl"]}
    options["`--report`"] = {"report": True}
    added = {title: max(0.0, measure_run(scans, provider, **each) - baseline) for title, each in options.items()}
    return {"Reading the scan; writing the mask, the tables and `methods.txt`": baseline} | added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    logging.getLogger("crfi_monai").setLevel(logging.ERROR)
    segmenter, series = Segmenter(), find_axial_series(data)
    scan, adc = read_one_scan(series), read_one_scan(series.parent, series_number=8)
    with tempfile.TemporaryDirectory() as directory:
        usual = measure_outputs(scan, adc, segmenter, Path(directory, "usual"))
        large = measure_outputs(enlarge_volume(scan), enlarge_volume(adc), segmenter, Path(directory, "large"))
    print_header("Output", f"{'×'.join(map(str, scan.array.shape))} voxels (s)", "Ten times as many (s)")
    for title in usual:
        print_row(title, f"{usual[title]:.2f}", f"{large[title]:.2f}")
    provider = RememberedMasks(segmenter)
    baseline = measure_run(series, provider)
    for name in ("dicom-seg", "rtstruct"):
        print_row(f"`--format {name}`", f"{measure_run(series, provider, formats=['nifti', name]) - baseline:.2f}", "")


if __name__ == "__main__":
    main()
