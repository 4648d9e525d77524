"""crfi-monai and its peers in one run, on the same scans and threads. It needs Linux and an otherwise idle machine.

python -m benchmarks.side_by_side DATA WORK [--quick] [--threads 2] [--train MINUTES]

WORK keeps the peers' environment and nnU-Net's plans. The peers' weights are untrained, which takes the same time.
With --quick, only the fastest peer runs. With --train, it instead trains nnU-Net 2D for that long and our network for a
quarter of it, and scores both.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.processes import (
    CRFI,
    copy_scans,
    find_axial_series,
    measure_fastest,
    measure_process,
    measure_seconds_per_mask,
    print_header,
    print_row,
)
from crfi_monai.bundles.record import read_record
from crfi_monai.io import read_volume, write_volume
from crfi_monai.labels import LabelScheme

NNUNET = ("-m", "benchmarks.peers.nnunet")


class Peer(NamedTuple):
    title: str
    arguments: tuple[str, ...]
    scan_count: int


# The fastest comes first.
PEERS = (
    Peer("nnU-Net 2D, with its worker processes", (*NNUNET, "segment", "--overlap"), 6),
    Peer("nnU-Net 2D, in one process", (*NNUNET, "segment"), 6),
    Peer("nnU-Net 2D, mirrored", (*NNUNET, "segment", "--mirror"), 2),
    Peer("nnU-Net 3D", (*NNUNET, "segment", "--configuration=3d_fullres"), 2),
    Peer("MONAI zoo", ("-m", "benchmarks.peers.zoo"), 2),
)


def set_up_peers(data: Path, work: Path, configurations: list[str]) -> Path:
    """Install nnU-Net on top of this environment, plan its `configurations`, and return its Python."""
    environment = work / "environment"
    python = environment / "bin" / "python"
    os.environ.update({f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed", "results")})
    if not (work / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(environment)}))
        (packages / "shared.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        requirements = Path(__file__).parent / "peers" / "requirements.txt"
        subprocess.run([python, "-m", "pip", "install", "-r", requirements], check=True)
        (work / "installed").touch()
    for configuration in configurations:
        if not any(work.glob(f"results/*/*{configuration}/fold_all/untrained.pth")):
            measure_process(*NNUNET, "plan", data / "prostate3t", configuration, python=python)
    return python


def compare_single_scans(data: Path, scratch: Path) -> None:
    scan = min((data / "prostate3t" / "imagesTs").iterdir())
    write_volume(read_volume(scan), scratch / "scan.mha")
    costs = {"`import torch, monai`": (baseline := measure_fastest("-c", "import torch, monai"))}
    for name, path in {"NIfTI": scan, "DICOM": find_axial_series(data), "MHA": scratch / "scan.mha"}.items():
        runs = [measure_process(*CRFI, "segment", path, "-o", scratch / f"{name}{index}") for index in range(3)]
        costs[f"`crfi segment`, {name}"] = min(runs)
    costs["`crfi --help`"] = measure_fastest(*CRFI, "--help")
    print_header("Whole process", "Seconds", "Fraction of the import", "Peak MiB")
    for name, (seconds, mebibytes) in costs.items():
        print_row(name, f"{seconds:.2f}", f"{seconds / baseline.seconds:.2f}", f"{mebibytes:.0f}")
    print()


def compare_batches(data: Path, python: Path, scratch: Path, peers: tuple[Peer, ...]) -> None:
    scans = sorted((data / "prostate3t" / "imagesTs").iterdir())
    cost = measure_process(*CRFI, "segment", copy_scans(scans, 40, scratch / "batch"), "-o", scratch / "crfi")
    rows = {"`crfi segment`": (measure_seconds_per_mask(scratch / "crfi", warmup_count=2), cost.mebibytes)}
    for index, peer in enumerate(peers):
        inputs, output = copy_scans(scans, peer.scan_count, scratch / f"in{index}"), scratch / f"out{index}"
        cost = measure_process(*peer.arguments, inputs, output, python=python)
        rows[peer.title] = measure_seconds_per_mask(output), cost.mebibytes
    fastest = min(rows[peer.title][0] for peer in peers)
    print_header("In a batch", "Seconds a scan", "Speed against the fastest peer", "Peak MiB")
    for name, (seconds, mebibytes) in rows.items():
        print_row(name, f"{seconds:.3g}", f"{fastest / seconds:.3g}×", f"{mebibytes:.0f}")


def compare_training(data: Path, python: Path, work: Path, scratch: Path, minutes: float) -> None:
    """Finished runs are kept in `work`. Our number of epochs is extrapolated from a run of three."""
    from benchmarks.cases import load_unseen_cases
    from crfi_monai.metrics import compute_dice

    run, train = work / "crfi", (*CRFI, "train", data / "prostate3t", "--fold", "all")
    if not read_record(run).finished:
        measure_process(*train, "-o", work / "trial", "--epochs", 3)
        epoch_count = int(3 * 15 * minutes / read_record(work / "trial").training_seconds)
        measure_process(*train, "-o", run, "--epochs", epoch_count)
    if not any(work.glob("results/*/*2d/fold_all/trained.pth")):
        measure_process(*NNUNET, "train", minutes, python=python)
    cases, scans = load_unseen_cases(data), scratch / "scans"
    for index, (scan, _) in enumerate(cases):
        # nnU-Net does not reorient, and the training cases are LPS.
        write_volume(scan.lps, scans / f"{index}_0000.nii.gz")
    measure_process(*NNUNET, "segment", "--mirror", "--weights=trained.pth", scans, scratch / "nnU-Net", python=python)
    measure_process(*CRFI, "segment", scans, "-o", scratch / "crfi", "--model", run)
    print(f"crfi trained for {read_record(run).epochs} epochs, {read_record(run).training_seconds / 60:.1f} minutes")
    for name in ("nnU-Net", "crfi"):
        masks = [read_volume(path).array for path in sorted((scratch / name).glob("*.nii.gz"))]
        scores = [
            [compute_dice(part.select(mask), part.select(labels.lps.array)) for part in LabelScheme().structures]
            for mask, (_, labels) in zip(masks, cases, strict=True)
        ]
        means = {"test": np.mean(scores[:5], 0), "Prostate158": np.mean(scores[5:], 0)}
        print(name, "PZ, TZ, gland:", json.dumps({group: mean.round(3).tolist() for group, mean in means.items()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--train", type=float, metavar="MINUTES")
    options = parser.parse_args()
    configurations = ["2d"] if options.quick or options.train else ["2d", "3d_fullres"]
    python = set_up_peers(options.data, options.work.absolute(), configurations)
    for name in ("OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS"):
        os.environ.pop(name, None)
    os.environ.update(OMP_NUM_THREADS=options.threads, nnUNet_def_n_proc=options.threads, CUDA_VISIBLE_DEVICES="")
    with tempfile.TemporaryDirectory() as scratch:
        if options.train:
            compare_training(options.data, python, options.work, Path(scratch), options.train)
        else:
            compare_single_scans(options.data, Path(scratch))
            compare_batches(options.data, python, Path(scratch), PEERS[:1] if options.quick else PEERS)


if __name__ == "__main__":
    main()
