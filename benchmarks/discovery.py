"""Time input discovery and the PSA join against the number of cases: `python -m benchmarks.discovery`."""

import tempfile
import time
from pathlib import Path

from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.discovery.psa import read_psa_table
from crfi_monai.discovery.psa_join import join_psa

CASE_COUNTS = (500, 5000)
SEQUENCES = ("t2", "t2_sag", "adc", "b1400")


def measure_discovery(directory: Path, case_count: int) -> tuple[float, float]:
    """Return the CPU seconds of discovery and of the join. The files are empty, since neither reads a voxel."""
    for index in range(case_count):
        for sequence in SEQUENCES:
            (directory / f"case{index}_{sequence}.nii.gz").touch()
    table_path = directory / "psa.csv"
    table_path.write_text("patient_id,psa\n" + "".join(f"case{index},5\n" for index in range(case_count)))
    start = time.process_time()
    with discover_inputs([directory], adc=True) as plan:
        discovery_end = time.process_time()
        matches = join_psa(read_psa_table(table_path), {source.name: source.identity for source in plan.sources})
    if [match.value for match in matches.values()] != [5] * case_count:
        raise RuntimeError(f"Expected {case_count} matched cases.")
    return discovery_end - start, time.process_time() - discovery_end


def main() -> None:
    print("| Cases | Files | Discovery (CPU s) | PSA join (CPU s) |\n|---|---|---|---|")
    for case_count in CASE_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            discovery_seconds, join_seconds = measure_discovery(Path(directory), case_count)
        print(f"| {case_count:,} | {case_count * len(SEQUENCES):,} | {discovery_seconds:.1f} | {join_seconds:.2f} |")


if __name__ == "__main__":
    main()
