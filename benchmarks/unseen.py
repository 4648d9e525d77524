"""A model on the 5 test cases and the 2 from Prostate158: lesions, stability of the volume, and interval coverage.

python -m benchmarks.unseen DATA [--model RUN]

These cases are for reporting only.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.cases import load_unseen_cases
from benchmarks.painted_lesions import paint_lesion
from crfi_monai import Segmenter
from crfi_monai.analysis.quality import measure_gland_volume
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.align import align_labels
from crfi_monai.labels import PZ


def perturb_scan(scan: Volume) -> list[tuple[str, Volume, float]]:
    """Return each perturbation's name, its scan, and the factor by which it changes the true volume."""
    shifted = ndimage.shift(scan.lps.array.astype(np.float32), (0, 0, 0.5), order=3, mode="nearest")
    scaled = [(scale, Volume(scan.array, scan.affine @ np.diag([scale] * 3 + [1]))) for scale in (0.98, 1.02)]
    return [
        ("a shift of half a slice", scan.lps.with_array(shifted), 1.0),
        *(("2% of scale", volume, scale**3) for scale, volume in scaled),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    segmenter, rows = Segmenter(options.model), defaultdict(list)
    for scan, labels in load_unseen_cases(options.data):
        result = segmenter(scan)
        painted_scan, lesion = paint_lesion(scan, labels)
        for name, mask in (("Unpainted", result.array), ("Painted", segmenter(painted_scan).array)):
            rows[f"{name} PZ lesion: fraction labelled PZ"].append(np.mean(mask[lesion] == PZ))
            rows[f"{name} PZ lesion: fraction inside the gland"].append(np.mean(mask[lesion] > 0))
        if (path := options.data / "lesions" / f"{Path(scan.source).parent.name}.nii.gz").exists():
            real_lesion = align_labels(read_volume(path), scan).array > 0
            rows[f"Real lesion {path.name}: fraction inside the gland"].append(np.mean(result.array[real_lesion] > 0))
        for name, perturbed, factor in perturb_scan(scan):
            ratio = measure_gland_volume(segmenter(perturbed).mask) / measure_gland_volume(result.mask) / factor
            rows[f"Absolute volume change under {name}, %"].append(100 * abs(ratio - 1))
        for name, (low, high) in result.intervals.items():
            reference_ml = np.count_nonzero(result.scheme.get_structure(name).select(labels.array)) * labels.voxel_ml
            rows[f"Interval of {name}: coverage"].append(low <= reference_ml <= high)
            rows[f"Interval of {name}: upper limit, % above the volume"].append(100 * (np.sqrt(high / low) - 1))
    print("| Quantity | Samples | Mean | Maximum |")
    for name, values in rows.items():
        print(f"| {name} | {len(values)} | {np.mean(values):.3f} | {float(np.max(values)):.3f} |")


if __name__ == "__main__":
    main()
