"""Seeded cross-validation folds that keep each patient in one fold, across data sets."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from crfi_monai.data.cases import Case, check_dataset
from crfi_monai.discovery.identity import is_patient_directory
from crfi_monai.errors import InputError
from crfi_monai.labels import ZONES

logger = logging.getLogger(__name__)

# A patient's directory, or what precedes a visit: sub-01_ses-2, case7_followup.
PATIENT_PATTERN = r"(?i)^([^/]+)/|^(.+?)[_-](?:ses|visit|tp|baseline|follow)"


def group_by_patient(cases: Sequence[Case], patient_pattern: str | None = None, seed: int = 0) -> list[list[Case]]:
    """Group the cases of one patient, and copies of one scan, in a seeded order.

    Args:
        cases: the cases of one data set, each with `name` and `fingerprint`, and optionally `patient_id`.
        patient_pattern: a regular expression whose match in a case's name, or its last group, is the patient.
        seed: determines the order of the groups.
    """
    groups = DisjointSet()
    for case, patient in zip(cases, _list_patients(cases, patient_pattern), strict=True):
        groups.add(f"patient {patient}")
        groups.add(case["fingerprint"])
        groups.merge(f"patient {patient}", case["fingerprint"])
    cases_by_root = defaultdict(list)
    for case in cases:
        cases_by_root[groups[case["fingerprint"]]].append(case)
    # Ordering by hash does not depend on the file order or on a library's random numbers.
    digests = {root: hashlib.sha256(f"{seed} {min(groups.subset(root))}".encode()).digest() for root in cases_by_root}
    return [cases_by_root[root] for root in sorted(digests, key=digests.__getitem__)]


def _list_patients(cases: Sequence[Case], patient_pattern: str | None) -> list[str]:
    patients = []
    for case in cases:
        match = re.search(patient_pattern or PATIENT_PATTERN, case["name"])
        patients.append(match[match.lastindex or 0] if match else case["name"])
    if patient_pattern not in (None, PATIENT_PATTERN):
        return patients
    patient_ids = defaultdict(set)
    for case, patient in zip(cases, patients, strict=True):
        patient_ids[patient].add(case.get("patient_id"))
    for index, (case, patient) in enumerate(zip(cases, patients, strict=True)):
        if ("location" in case or "results_directory" in case) and case.get("patient_id"):
            patients[index] = case["patient_id"]
        elif len(patient_ids[patient]) > 1 and "/" in case["name"] and not is_patient_directory(patient):
            # A directory of several patients is a site.
            patients[index] = f"{patient}/{case.get('patient_id') or case['name']}"
    return patients


def assign_folds(
    cases: Sequence[Case], fold_count: int, patient_pattern: str | None = None, seed: int = 0
) -> list[int]:
    """Return the fold of each case. The patients of each data set are spread evenly over the folds.

    Cases of two data sets share a fold if they have the same `patient_id` or show the same scan. The first data set
    has the folds that it would have alone, unless another data set links two of its patients.
    """
    datasets = defaultdict(list)
    for index, case in enumerate(cases):
        datasets[case.get("dataset")].append({**case, "index": index})
    groups_by_dataset = [group_by_patient(members, patient_pattern, seed) for members in datasets.values()]
    linked = DisjointSet(range(len(cases)))
    indices_by_key: dict[str, list[int]] = defaultdict(list)
    for groups in groups_by_dataset:
        own_keys = []
        for group in groups:
            for case in group:
                linked.merge(case["index"], group[0]["index"])
                keys = [case["fingerprint"], *case.get("duplicates", ())]
                keys += [f"patient {case['patient_id'].casefold()}"] if case.get("patient_id") else []
                own_keys += [(key, case["index"]) for key in keys]
        for key, index in own_keys:
            for earlier_index in indices_by_key.get(key, ()):
                linked.merge(index, earlier_index)
        for key, index in own_keys:
            indices_by_key[key].append(index)
    folds: dict[int, int] = {}
    total_counts: Counter[int] = Counter()
    for groups in groups_by_dataset:
        roots = [linked[group[0]["index"]] for group in groups]
        counts = Counter(folds[root] for root in roots if root in folds)
        for root in roots:
            if root not in folds:
                folds[root] = min((counts[fold], total_counts[fold], fold) for fold in range(fold_count))[-1]
                total_counts[folds[root]] += 1
                counts[folds[root]] += roots.count(root)
    return [folds[linked[index]] for index in range(len(cases))]


class Split:
    """The training and validation cases of one fold. Nothing is read until they are first used.

    Args:
        dataset_dir: one data set or a list of them, or None if the caller, such as MONAI Label, brings the cases.
        fold: the index of the validation fold, or `all` to train on every case.
        folds: the number of folds.
        seed: determines the folds.
        labels: what label values mean, as in `1=tz,2=pz`. See `check_dataset`.
        patient_pattern: see `group_by_patient`.
        classes: the classes of the model.
        contrasts: the further contrasts that each case needs.
    """

    def __init__(
        self,
        dataset_dir: str | Path | Sequence[str | Path] | None,
        fold: int | str,
        folds: int,
        seed: int,
        labels: str | None = None,
        patient_pattern: str | None = None,
        classes: Sequence[str] = ZONES,
        contrasts: Sequence[str] = (),
    ) -> None:
        if not isinstance(folds, int) or folds < 2:
            raise InputError(f"--folds must be an integer of at least 2, got {folds!r}.")
        if fold != "all" and fold not in range(folds):
            raise InputError(f"--fold must be 0 to {folds - 1}, or all, got {fold!r}.")
        self.dataset_dir, self.labels = dataset_dir, labels
        self.classes, self.contrasts = classes, contrasts
        self.fold, self.folds, self.seed = fold, folds, seed
        self.patient_pattern = patient_pattern or PATIENT_PATTERN
        try:
            re.compile(self.patient_pattern)
        except re.error as error:
            raise InputError(f"--patient_pattern {patient_pattern!r} is not a regular expression: {error}.") from error

    @cached_property
    def cases(self) -> Sequence[Case]:
        if not self.dataset_dir:
            return []
        report = check_dataset(self.dataset_dir, self.labels, self.classes, self.contrasts)
        if report.problems:
            raise InputError("\n".join(report.problems))
        for note in report.notes:
            logger.warning(note)
        return report.cases

    @cached_property
    def _is_held_out(self) -> list[bool]:
        if self.fold == "all" or not self.cases:
            return [False] * len(self.cases)
        folds = assign_folds(self.cases, self.folds, self.patient_pattern, self.seed)
        if len(set(folds)) == 1:
            logger.warning("All cases are of one patient, so none is held out. Validation needs two patients.")
            return [False] * len(self.cases)
        if self.fold not in folds:
            raise InputError(f"--fold {self.fold} is empty: {self.dataset_dir} has {len(set(folds))} patients.")
        return [fold == self.fold for fold in folds]

    @property
    def validation(self) -> list[Case]:
        return [case for case, is_held_out in zip(self.cases, self._is_held_out, strict=True) if is_held_out]

    @property
    def training(self) -> list[Case]:
        return [case for case, is_held_out in zip(self.cases, self._is_held_out, strict=True) if not is_held_out]
