"""Whether damaged scans are caught, and how often undamaged scans are flagged.

python -m benchmarks.damage DATA [--scans unseen|development|all] [--step N] [--only TEXT...] [--model RUN]
python -m benchmarks.damage DATA --false-alarms

The thresholds of the checks were set on the development scans (the training scans and PROMISE12), and never on the
unseen ones. A result is silently wrong if it has no flag and its volume is over 10% from the undamaged scan's.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import damaged_copies
from crfi_monai import InputError, Segmenter
from crfi_monai.analysis.flags import FlagCode
from crfi_monai.analysis.quality import assess_quality, measure_gland_volume
from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.io import Volume

MAX_VOLUME_ERROR = 0.1
# These flags describe the result, not what is wrong with the scan.
_UNSPECIFIC_CODES = frozenset({FlagCode.CUT_OFF, FlagCode.IMPLAUSIBLE_VOLUME, FlagCode.LOW_CONFIDENCE})


@dataclass(frozen=True)
class Outcome:
    """`volume_error` is relative to the undamaged scan's volume, and None if the scan was refused."""

    volume_error: float | None = None
    codes: frozenset[FlagCode] = frozenset()

    @property
    def is_silently_wrong(self) -> bool:
        return self.volume_error is not None and self.volume_error > MAX_VOLUME_ERROR and not self.codes


def read_scans(data: Path, selection: str, step: int = 1) -> Iterator[Volume]:
    """Yield every `step`th axial T2 of the selection, in LPS order."""
    development = [data / "prostate3t" / "imagesTr", data / "promise12" / "images"]
    unseen = [data / "prostate3t" / "imagesTs", *sorted(data.glob("prostate158/*/t2.nii.gz")), data / "dicom"]
    inputs = {"development": development, "unseen": unseen, "all": development + unseen}[selection]
    with discover_inputs(inputs) as plan:
        for source in plan.sources[::step]:
            yield source.read().lps


def segment_copy(segmenter: Segmenter, image: Volume | Path, expected_ml: float) -> Outcome:
    try:
        result = segmenter(image)
    except InputError:
        return Outcome()
    error = abs(measure_gland_volume(result.mask) / expected_ml - 1)
    return Outcome(error, frozenset(flag.code for flag in result.flags))


def report_damages(segmenter: Segmenter, scans: Iterator[Volume], name_filters: Sequence[str]) -> None:
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    for scan in scans:
        mask = segmenter(scan).mask
        with TemporaryDirectory() as directory:
            for copies in (
                damaged_copies.create_bad_slice_copies(scan, mask.array > 0),
                damaged_copies.create_damaged_copies(scan, mask.array > 0),
                damaged_copies.write_damaged_files(scan, Path(directory)),
            ):
                for name, image in copies:
                    if any(text in name for text in name_filters):
                        outcomes[name].append(segment_copy(segmenter, image, measure_gland_volume(mask)))
    print("| Damage | Scans | Refused | Flagged | By a specific check | Largest volume error | Silently wrong |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, rows in outcomes.items():
        print(format_row(name, rows))
    print(format_row("All", [row for rows in outcomes.values() for row in rows]))

    with TemporaryDirectory() as directory:
        paths = damaged_copies.write_misnamed_files(scan, Path(directory))
        with discover_inputs([Path(directory)]) as plan:
            skipped = set(paths) - {source.path for source in plan.sources}
    print(f"\nDiffusion and sagittal series that are skipped by name or sidecar: {len(skipped)} of {len(paths)}")


def format_row(name: str, rows: Sequence[Outcome]) -> str:
    errors = [row.volume_error for row in rows if row.volume_error is not None]
    cells = [
        name,
        len(rows),
        len(rows) - len(errors),
        sum(bool(row.codes) for row in rows),
        sum(bool(row.codes - _UNSPECIFIC_CODES) for row in rows),
        f"{max(errors):.1%}" if errors else "",
        sum(row.is_silently_wrong for row in rows),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def report_false_alarms(segmenter: Segmenter, scans: Iterator[Volume]) -> None:
    flagged: dict[FlagCode, list[str]] = defaultdict(list)
    seconds = []
    for scan in scans:
        result = segmenter(scan)
        for flag in result.flags:
            flagged[flag.code].append(Path(scan.source).name)
        start = time.process_time()
        assess_quality(scan, result.mask, result.scheme)
        seconds.append(time.process_time() - start)
    print(f"| Flag | Undamaged scans, of {len(seconds)} | Which |\n|---|--:|---|")
    for code in FlagCode:
        print(f"| `{code}` | {len(flagged[code])} | {', '.join(flagged[code])} |")
    print(f"\nMedian CPU time of all checks: {1000 * np.median(seconds):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--false-alarms", action="store_true", help="segment the undamaged scans only")
    parser.add_argument("--scans", choices=("unseen", "development", "all"), help="default: unseen; for alarms, all")
    parser.add_argument("--step", type=int, default=1, help="take every Nth scan")
    parser.add_argument("--only", nargs="+", default=[""], help="run the damages whose name contains any of these")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    scans = read_scans(options.data, options.scans or ("all" if options.false_alarms else "unseen"), options.step)
    if options.false_alarms:
        report_false_alarms(Segmenter(options.model), scans)
    else:
        report_damages(Segmenter(options.model), scans, options.only)


if __name__ == "__main__":
    main()
