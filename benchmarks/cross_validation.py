"""Cross-validation of training recipes on Prostate-3T and PROMISE12, and the default recipe on unseen hospitals.

python -m benchmarks.cross_validation DATA WORK [--recipes NAME...] [--leave-out] [--jobs N] [--set KEY=JSON]

Runs are kept in WORK and resume. Each further recipe is compared with the first, case by case.
"""

import argparse
import json
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.held_out import GLAND_HOSPITALS, ZONAL_HOSPITAL, HeldOutScores, score_run
from crfi_monai.training.launch import train_bundle

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "no_pseudo_labels": {"pseudo_label_after": 0},
    "no_lesions": {"augmentation#lesion_probability": 0},
    "more_lesions": {"augmentation#lesion_probability": 0.8},
    "averaged": {"average_over": 0.2},
    "two_blocks": {"network_def#block_count": 2},
    "five_slices": {"network_def#context": 2},
    "no_crfi": {"network_def#encoder_crfi": None, "network_def#end_crfi": None},
}


@dataclass(frozen=True)
class Job:
    data: Path
    datasets: Sequence[Path]
    run: Path
    settings: dict[str, Any]


def run_job(job: Job) -> list[HeldOutScores]:
    if not (job.run / "models" / "model.pt").exists() or (job.run / ".resume").exists():
        # Validating only at the end keeps the held-out cases from selecting the epoch.
        settings: dict[str, Any] = {"val_interval": 10**6} | job.settings
        train_bundle(job.datasets, job.run, parent=settings.pop("from", None), settings=settings)
    return score_run(job.data, job.run)


def link_without_hospital(data: Path, work: Path, hospital: str) -> Path:
    """Return a data set of links to PROMISE12's cases from the other hospitals."""
    dataset = work / f"promise12_without_{hospital}"
    for path in (data / "promise12").glob("*/*.nii.gz"):
        link = dataset / path.parent.name / path.name
        if not path.name.startswith(hospital) and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
    return dataset


def collect_scores(cases: Sequence[HeldOutScores], field: str, hospitals: Sequence[str]) -> np.ndarray:
    ordered = sorted(cases, key=lambda case: case.case)
    return np.array([getattr(case, field) for case in ordered if case.hospital in hospitals])


def print_recipes(results: dict[str, list[HeldOutScores]]) -> None:
    zonal_fields = (
        "pz_dice",
        "tz_dice",
        "gland_dice",
        "unpainted_pz",
        "painted_pz",
        "unpainted_gland",
        "painted_gland",
    )
    columns = [*((field, [ZONAL_HOSPITAL]) for field in zonal_fields), ("gland_dice", list(GLAND_HOSPITALS))]
    print("| Recipe |", " | ".join(zonal_fields), "| PROMISE12 gland_dice |")
    baseline = next(iter(results.values()))
    for name, cases in results.items():
        print(f"| {name} |", " | ".join(f"{collect_scores(cases, *column).mean():.3f}" for column in columns), "|")
        if cases is baseline:
            continue
        differences = [collect_scores(cases, *column) - collect_scores(baseline, *column) for column in columns]
        cells = [f"{d.mean():+.3f} ± {stats.sem(d) * stats.t.ppf(0.975, len(d) - 1):.3f}" for d in differences]
        print("| paired difference |", " | ".join(cells), "|")


def print_hospitals(title: str, cases: Sequence[HeldOutScores]) -> None:
    parts = ("volume", "apex", "base", "in_plane", "unthresholded")
    print(f"\n| {title} | Cases | Dice | Lowest | Median absolute error, % | Mean error, %:", " | ".join(parts), "|")
    groups = {name: [name] for name in (ZONAL_HOSPITAL, *GLAND_HOSPITALS)} | {"PROMISE12": list(GLAND_HOSPITALS)}
    for name, hospitals in groups.items():
        dice = collect_scores(cases, "gland_dice", hospitals)
        if len(dice):
            errors = [collect_scores(cases, f"{part}_error", hospitals) for part in parts]
            means = " | ".join(f"{error.mean():+.1f}" for error in errors)
            median = np.median(np.abs(errors[0]))
            print(f"| {name} | {len(dice)} | {dice.mean():.3f} | {dice.min():.3f} | {median:.1f} | {means} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=["default"])
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--only-folds", nargs="+", type=int, help="the indices of the folds to train (default: all)")
    parser.add_argument("--leave-out", action="store_true", help="also leave out each PROMISE12 hospital in turn")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent trainings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON", help="an entry of train.json")
    options = parser.parse_args()
    data, work = options.data, options.work
    common = {key: json.loads(value) for key, value in (setting.split("=", 1) for setting in options.set)}
    datasets = [data / "prostate3t", data / "promise12"]
    jobs = {
        name: [
            Job(
                data, datasets, work / f"{name}_{fold}", common | RECIPES[name] | {"folds": options.folds, "fold": fold}
            )
            for fold in options.only_folds or range(options.folds)
        ]
        for name in options.recipes
    }
    if options.leave_out:
        jobs["left out"] = [
            Job(
                data,
                [datasets[0], link_without_hospital(data, work, name)],
                work / f"without_{name}",
                common | {"fold": "all"},
            )
            for name in GLAND_HOSPITALS
        ]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {name: [pool.submit(run_job, job) for job in group] for name, group in jobs.items()}
        results = {name: [case for future in group for case in future.result()] for name, group in futures.items()}
    if options.recipes:
        print_recipes({name: results[name] for name in options.recipes})
    for name, cases in results.items():
        print_hospitals(name, cases)


if __name__ == "__main__":
    main()
