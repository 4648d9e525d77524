from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from crfi_monai import InputError
from crfi_monai.data import Split
from crfi_monai.data.split import assign_folds, group_by_patient
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.phantom import make_phantom


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 12)), min_size=1, max_size=12), st.integers(0, 5))
def test_no_patient_and_no_scan_is_in_two_groups(visits, seed):
    cases = [
        {"name": f"sub-{patient}_ses-{index}", "patient": patient, "fingerprint": f"scan{scan}"}
        for index, (patient, scan) in enumerate(visits)
    ]
    groups = group_by_patient(cases, seed=seed)
    assert sum(map(len, groups)) == len(cases)
    for key in ("patient", "fingerprint"):
        assert sum(len({case[key] for case in group}) for group in groups) == len({case[key] for case in cases})
    assert [group[::-1] for group in group_by_patient(cases[::-1], seed=seed)] == groups


def create_cases(dataset, numbers):
    return [
        {"dataset": dataset, "name": f"c{n}", "patient_id": f"c{n}", "fingerprint": f"{dataset}{n}"} for n in numbers
    ]


def test_one_data_set_keeps_the_folds_of_release_0_1_0():
    assert assign_folds(create_cases("a", range(8)), 3) == [2, 0, 1, 0, 0, 2, 1, 1]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(2, 5))
def test_folds_are_balanced_within_each_data_set(first_count, second_count, fold_count):
    first = create_cases("a", range(first_count))
    folds = assign_folds(first + create_cases("b", range(100, 100 + second_count)), fold_count)
    assert folds[:first_count] == assign_folds(first, fold_count)
    for subset in (folds[:first_count], folds[first_count:], folds):
        counts = [Counter(subset)[fold] for fold in range(fold_count)]
        assert max(counts) - min(counts) <= 1


def test_one_patient_in_two_data_sets_has_one_fold():
    folds = assign_folds(create_cases("a", range(8)) + create_cases("b", range(4, 12)), 4)
    assert folds[4:8] == folds[8:12]


@pytest.mark.parametrize(
    ("names", "patient_count"),
    [
        (["siteA/case1", "siteA/case2", "siteB/case1", "siteB/case2"], 4),
        (["siteA/case1/visit1/t2", "siteA/case1/visit2/t2", "siteA/case2/t2"], 2),
        (["p1/scan1", "p1/scan2", "p2/scan1"], 2),
    ],
)
def test_a_site_is_not_a_patient(tmp_path, names, patient_count):
    for seed, name in enumerate(names):
        scan, labels = make_phantom(seed, shape=(56, 56, 18), spacing=(2.0, 2.0, 4.0))
        write_volume(scan, tmp_path / f"{name}.nii")
        write_volume(labels, tmp_path / f"{name}_seg.nii")
    assert len(group_by_patient(Split(tmp_path, 0, 2, 0).cases)) == patient_count


def test_folds_cover_each_case_once_and_a_copy_stays_with_its_original(tmp_path):
    for name, seed in (("a", 0), ("again", 0), ("b", 1)):
        scan, labels = make_phantom(seed, shape=(56, 56, 18), spacing=(2.0, 2.0, 4.0))
        write_volume(scan, tmp_path / f"images/{name}.nii")
        write_volume(labels, tmp_path / f"labels/{name}.nii")
    splits = [Split(str(tmp_path), fold, folds=2, seed=0) for fold in range(2)]
    assert sorted([case["name"] for case in split.validation] for split in splits) == [["a", "again"], ["b"]]
    assert all(len(split.training) + len(split.validation) == 3 for split in splits)
    with pytest.raises(InputError, match="--fold 2 is empty"):
        _ = Split(str(tmp_path), 2, folds=3, seed=0).validation


def test_resampled_and_renamed_scan_shares_the_fold_of_its_original(data, tmp_path):
    for index in (1, 2, 3):
        scan, labels = (
            read_volume(data / f"prostate3t/{kind}Tr/Prostate3T-01-000{index}.nii.gz") for kind in ("images", "labels")
        )
        write_volume(scan, tmp_path / f"first/images/a{index}.nii")
        write_volume(labels, tmp_path / f"first/labels/a{index}.nii")
    zoom = (0.45, 0.45, 1.0)
    cropped_scan, gland = scan.array[20:, :-30, 1:], np.uint8(np.roll(labels.array, 3, 1)[20:, :-30, 1:] > 0)
    affine = np.eye(4)
    affine[:3, :3] = scan.affine[:3, :3] / zoom
    write_volume(Volume(ndimage.zoom(cropped_scan / 7.0, zoom, order=1), affine), tmp_path / "second/images/b.nii")
    write_volume(Volume(ndimage.zoom(gland, zoom, order=0), affine), tmp_path / "second/labels/b.nii")
    cases = Split([tmp_path / "first", tmp_path / "second"], 0, 5, 0).cases
    assert cases[3]["duplicates"] == [cases[2]["fingerprint"]]
    folds = assign_folds(cases, 5)
    assert folds[3] == folds[2]
    assert len(set(folds)) == 3
