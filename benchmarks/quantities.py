"""The derived quantities against SimpleITK and trimesh, and their CPU time on a usual and a 12 times larger scan.

python -m benchmarks.quantities DATA
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK
import trimesh

from crfi_monai import Segmenter
from crfi_monai.analysis.adc import AdcStatistics, measure_adc, prepare_adc_map, resample_mask
from crfi_monai.analysis.crops import crop_to_gland
from crfi_monai.analysis.lesions import measure_lesions
from crfi_monai.analysis.quality import assess_quality
from crfi_monai.analysis.sectors import compute_sector_map
from crfi_monai.analysis.surfaces import extract_surface
from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.io import Volume, read_volume
from crfi_monai.segmentation.result import Segmentation


def read_only_series(directory: Path, series_number: int) -> Volume:
    with discover_inputs([directory], series_number) as plan:
        return plan.sources[0].read()


def compute_adc_statistics(result: Segmentation, adc: Volume) -> dict[str, AdcStatistics]:
    adc_mask = resample_mask(result.mask, adc)
    return measure_adc(adc_mask, prepare_adc_map(adc, adc_mask), result.scheme)


def create_stl_files(result: Segmentation) -> list[bytes]:
    return [
        extract_surface(result.mask, structure, result.probability(structure.name)).to_stl()
        for structure in result.scheme.structures
    ]


def report_agreement(data: Path, segmenter: Segmenter, result: Segmentation, adc: Volume, adc_directory: Path) -> None:
    rows = []
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(adc_directory)))
    resampled = SimpleITK.Resample(result.to_sitk(), image, interpolator=SimpleITK.sitkNearestNeighbor)
    labels, values = SimpleITK.GetArrayFromImage(resampled), SimpleITK.GetArrayFromImage(image)
    statistics = compute_adc_statistics(result, adc)
    for structure, stl in zip(result.scheme.structures, create_stl_files(result), strict=True):
        expected = values[structure.select(labels)].mean()
        rows.append((f"{structure.title} mean ADC (10⁻⁶ mm²/s)", statistics[structure.name].mean, expected))
        mesh = trimesh.load_mesh(io.BytesIO(stl), file_type="stl")
        volume_ml = mesh.volume / 1000 if mesh.is_watertight else np.nan
        rows.append((f"{structure.title} mesh (mL)", volume_ml, result.measurements.volumes_ml[structure.name]))
    for path in sorted((data / "lesions").iterdir()):
        case = segmenter(data / "prostate158" / path.name.removesuffix(".nii.gz") / "t2.nii.gz")
        shapes = SimpleITK.LabelShapeStatisticsImageFilter()
        shapes.ComputeFeretDiameterOn()
        shapes.Execute(SimpleITK.RelabelComponent(SimpleITK.ConnectedComponent(SimpleITK.ReadImage(path) > 0, True)))
        lesion = measure_lesions(read_volume(path), case.mask, case.scheme)[0]
        rows.append((f"Lesion of {path.name} (mL)", lesion.volume_ml, shapes.GetPhysicalSize(1) / 1000))
        rows.append((f"Lesion of {path.name} (mm)", lesion.max_diameter_mm, shapes.GetFeretDiameter(1)))
    print("| Quantity | crfi | Reference | Difference |\n|---|--:|--:|--:|")
    for name, actual, expected in rows:
        print(f"| {name} | {actual:.4g} | {expected:.4g} | {abs(actual / expected - 1):.2%} |")


def measure_cpu_times(result: Segmentation, adc: Volume) -> dict[str, float]:
    scan, mask, scheme = result.scan, result.mask, result.scheme
    lesion = mask.with_array((compute_sector_map(mask, scheme).array == 9).astype(np.uint8))
    steps: dict[str, Callable[[], object]] = {
        "Quality checks": lambda: assess_quality(scan, mask, scheme),
        "ADC": lambda: compute_adc_statistics(result, adc),
        "One lesion, with its ADC": lambda: measure_lesions(lesion, mask, scheme, adc),
        "Sector map": lambda: compute_sector_map(mask, scheme),
        "Crops": lambda: crop_to_gland(scan, mask, 10),
        "Three surfaces": lambda: create_stl_files(result),
    }
    seconds = {}
    for name, step in steps.items():
        start = time.process_time()
        step()
        seconds[name] = time.process_time() - start
    return seconds | {"All": sum(seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    study, segmenter = data / "dicom" / "ProstateX-0001", Segmenter()
    result, adc = segmenter(read_only_series(study, 10)), read_only_series(study, 8)
    report_agreement(data, segmenter, result, adc, next(study.glob("8.*")))

    scan = result.scan.lps
    larger = Volume(scan.array.T.repeat(3, 1).repeat(4, 2).T, scan.affine @ np.diag([1 / 4, 1 / 3, 1, 1]))
    usual_seconds, larger_seconds = (measure_cpu_times(case, adc) for case in (result, segmenter(larger)))
    sizes = ("×".join(map(str, volume.array.shape)) for volume in (scan, larger))
    print("\n| Step | {} (CPU ms) | {} (CPU ms) |\n|---|--:|--:|".format(*sizes))
    for name, seconds in usual_seconds.items():
        print(f"| {name} | {1000 * seconds:.0f} | {1000 * larger_seconds[name]:.0f} |")


if __name__ == "__main__":
    main()
