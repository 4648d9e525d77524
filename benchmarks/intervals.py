"""Calibrate the volume intervals on left-out hospitals, and measure their coverage.

python -m benchmarks.intervals DATA RUN... [--write MODEL]

Each run was trained without one of PROMISE12's hospitals. A hospital's coverage uses the quantile of the other two.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.held_out import GLAND_HOSPITALS, iterate_held_out_cases
from crfi_monai.analysis.intervals import VolumeEstimate, calibrate_intervals
from crfi_monai.bundles.record import read_record
from crfi_monai.labels import LabelScheme
from crfi_monai.pipelines.segmenter import segment_volume


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--write", type=Path, metavar="MODEL", help="store the quantile in this model's run.json")
    options = parser.parse_args()
    samples: dict[str, list[tuple[VolumeEstimate, float]]] = {hospital: [] for hospital in GLAND_HOSPITALS}
    for model, hospital, scan, labels in iterate_held_out_cases(options.data, options.runs):
        result = segment_volume(model, scan)
        reference_ml = int(np.count_nonzero(labels.array)) * labels.voxel_ml
        # A gland that is cut off has no volume, and so no interval.
        samples[hospital] += [(estimate, reference_ml) for estimate in result.volume_estimates[-1:]]

    print("| Left-out hospital | Cases | Covered | Median upper limit, % above the volume |")
    for hospital, cases in samples.items():
        others = [sample for name, group in samples.items() if name != hospital for sample in group]
        quantile = calibrate_intervals(others)["gland"]
        covered_count = sum(estimate.compute_nonconformity(reference) <= quantile for estimate, reference in cases)
        widths = [100 * (estimate.compute_interval(quantile)[1] / estimate.volume_ml - 1) for estimate, _ in cases]
        print(f"| {hospital} | {len(cases)} | {covered_count} | {np.median(widths):.0f} |")
    quantile = calibrate_intervals(sample for group in samples.values() for sample in group)["gland"]
    print(f"\nThe quantile of all three hospitals is {quantile:.3f}.")
    if options.write:
        record = read_record(options.write)
        # PROMISE12 has no zones, so they take the gland's quantile, with their own larger scales.
        record.volume_quantiles = {structure.name: round(quantile, 3) for structure in LabelScheme().structures}
        record.write(options.write)


if __name__ == "__main__":
    main()
