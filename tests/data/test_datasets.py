import json
import shutil

import numpy as np
import pytest

from crfi_monai import InputError
from crfi_monai.data.cases import check_dataset, load_case, load_case_labels, load_zonal_case
from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.io import read_volume, write_volume
from crfi_monai.io.contrasts import read_contrasts
from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.rtstruct_writer import write_rtstruct
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.phantom import make_phantom
from crfi_monai.labels import LabelScheme
from crfi_monai.results.store import ResultStore
from tests.support.dicom import write_series

GLAND_ONLY, SWAPPED = [0, 1, 1], [0, 2, 1]


@pytest.fixture(scope="module")
def phantoms():
    return [make_phantom(seed, shape=(72, 72, 18), spacing=(1.5, 1.5, 4.0)) for seed in range(4)]


@pytest.fixture
def write_dataset(tmp_path, phantoms):
    """Write one case for each of `mappings`, which give the stored value of background, PZ and TZ."""

    def write(name, mappings, first_index=0, metadata=None):
        directory = tmp_path / name
        for index, values in enumerate(mappings, first_index):
            scan, labels = phantoms[index]
            stored = np.choose(labels.array, values or [0, 1, 2]).astype(np.uint8)
            write_volume(scan, directory / f"images/{name}{index}.nii")
            write_volume(labels.with_array(stored), directory / f"labels/{name}{index}.nii")
        if metadata:
            (directory / "dataset.json").write_text(json.dumps(metadata))
        return directory

    return write


def test_check_and_train_list_every_problem_at_once(write_dataset, crfi, tmp_path):
    directory = write_dataset("a", [SWAPPED, [0, 0, 0], None, None])
    (directory / "labels/a3.nii").rename(directory / "labels/other.nii")
    checked, trained = crfi("check", directory), crfi("train", directory, "-o", tmp_path / "run")
    assert checked.status == trained.status == 1
    for problem in ("a0.nii: its PZ lies in front", "a1.nii: is empty", "other.nii: this label has no scan"):
        assert problem in checked.out
        assert problem in trained.err
    assert "a3.nii: has no label" in checked.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        ({"0": "background", "1": "TZ", "2": "PZ"}, "utf-8-sig"),
        ({"background": 0, "prostate": [1, 2], "central gland": 1, "PZ": 2}, "utf-16"),
    ],
)
def test_dataset_json_names_the_values(write_dataset, phantoms, labels, encoding):
    directory = write_dataset("a", [SWAPPED])
    (directory / "dataset.json").write_text(json.dumps({"labels": labels}), encoding)
    assert np.array_equal(load_case(check_dataset(directory).cases[0])[1].array, phantoms[0][1].array)


def test_labels_submitted_by_slicer_are_read_by_name(phantoms, tmp_path):
    scan, labels = phantoms[0]
    write_volume(scan, tmp_path / "a.nii.gz")
    write_volume(labels.with_array(np.choose(labels.array, SWAPPED).astype(np.uint8)), tmp_path / "labels/final/a.nrrd")
    write_volume(labels.with_array(labels.array * 0), tmp_path / "labels/final/a.nii.gz")
    # A background segment came first, so each idx is one more than the voxel value.
    label = {"ext": ".nrrd", "info": {"label_info": [{"name": "tz", "idx": 2}, {"name": "pz", "idx": 3}]}}
    (tmp_path / "datastore_v2.json").write_text(json.dumps({"objects": {"a": {"labels": {"final": label}}}}))
    assert np.array_equal(load_case(check_dataset(tmp_path).cases[0])[1].array, labels.array)


def test_gland_only_cases_need_another_data_set_with_zones(write_dataset):
    zones, glands = write_dataset("zones", [None]), write_dataset("glands", [GLAND_ONLY], 1)
    report = check_dataset([zones, glands])
    assert report.problems == []
    assert [(case["dataset"], load_case_labels(case)[1].gland_only) for case in report.cases] == [
        ("zones", False),
        ("glands", True),
    ]
    assert "no label shows pz" in check_dataset(glands).problems[0]
    assert check_dataset(glands, classes=["gland"]).problems == []
    with pytest.raises(InputError, match="Label both PZ and TZ"):
        load_zonal_case(report.cases[1])


def test_label_option_can_name_its_data_set(write_dataset):
    datasets = [write_dataset("swapped", [SWAPPED]), write_dataset("glands", [GLAND_ONLY], 1)]
    assert check_dataset(datasets, "swapped:1=tz,2=pz").problems == []
    assert "makes every mask a single zone" in check_dataset(datasets, "1=tz,2=pz").problems[0]
    with pytest.raises(InputError, match="Expected one of: swapped, glands"):
        check_dataset(datasets, "other:1=tz,2=pz")


@pytest.mark.parametrize(("option", "odd_names"), [(None, ["a2"]), ("1=tz,2=pz", ["a0", "a1"])])
def test_mixed_zone_order_is_refused(write_dataset, option, odd_names):
    problems = check_dataset(write_dataset("a", [None, None, SWAPPED]), option).problems
    assert [name for name in ("a0", "a1", "a2") if any(f"{name}.nii" in text for text in problems)] == odd_names


def test_case_with_one_of_two_named_zones_is_left_out(write_dataset):
    report = check_dataset(write_dataset("a", [None, GLAND_ONLY], metadata={"labels": {"1": "PZ", "2": "TZ"}}))
    assert [case["name"] for case in report.cases] == ["a0"]
    assert "a1.nii: has only one zone" in report.notes[0]


def test_class_is_annotated_only_in_the_data_set_that_outlines_it(write_dataset):
    metadata = {"labels": {"background": 0, "PZ": 1, "TZ": 2, "urethra": 3, "ignore": 4}}
    datasets = [write_dataset("a", [None, None], metadata=metadata), write_dataset("b", [None], 2, metadata)]
    labels = read_volume(datasets[0] / "labels/a0.nii")
    array = labels.array.copy()
    array[36, 36, 8:10], array[:3] = 3, 4
    write_volume(labels.with_array(array), datasets[0] / "labels/a0.nii")
    classes = ["pz", "tz", "urethra"]
    loaded = [load_case_labels(case, classes)[1] for case in check_dataset(datasets, classes=classes).cases]
    assert [labels.annotated for labels in loaded] == [("pz", "tz", "urethra"), ("pz", "tz", "urethra"), ("pz", "tz")]
    assert np.array_equal(loaded[0].ignored, array == 4)


def test_one_file_for_each_zone(phantoms, tmp_path):
    scan, labels = phantoms[0]
    write_volume(scan, tmp_path / "Images/X-0001_t2_tse_tra_4.nii")
    for value, zone in enumerate(("pz", "tz"), 1):
        write_volume(labels.with_array(np.uint8(labels.array == value)), tmp_path / f"mask_{zone}/X-0001_{zone}.nii")
    assert np.array_equal(load_case(check_dataset(tmp_path).cases[0])[1].array, labels.array)


def test_channel_names_order_the_contrasts(write_dataset, phantoms):
    directory = write_dataset("a", [None], metadata={"channel_names": {"0": "ADC", "1": "T2"}})
    (directory / "images/a0.nii").rename(directory / "images/a0_0001.nii")
    write_volume(phantoms[1][0], directory / "images/a0_0000.nii")
    scan, _ = load_case(check_dataset(directory, contrasts=["adc"]).cases[0])
    assert scan.fingerprint == phantoms[0][0].fingerprint
    assert read_contrasts(scan, ["adc"])[0].fingerprint == phantoms[1][0].fingerprint


def test_dicom_series_train_with_their_seg_rtstruct_or_mask_file(phantoms, tmp_path):
    for index, (scan, _) in enumerate(phantoms):
        write_series(scan, tmp_path / f"export{index}", PatientID=f"P{index}")
    with discover_inputs([tmp_path]) as plan:
        masks = [
            source.read().with_array(labels.array) for source, (_, labels) in zip(plan.sources, phantoms, strict=True)
        ]
        write_seg(masks[0], plan.sources[0].series, tmp_path / "a.dcm", LabelScheme(), MaskProvenance())
        write_rtstruct(masks[1], plan.sources[1].series, tmp_path / "b.dcm", LabelScheme(), MaskProvenance())
        write_volume(masks[2], tmp_path / "P2_seg.nii.gz")
    report = check_dataset(tmp_path)
    assert report.problems == []
    assert [case["name"] for case in report.cases] == ["P0_20240105_5", "P1_20240105_5", "P2_20240105_5"]
    assert "patient P3" in report.notes[0]
    for case, mask in zip(report.cases, masks, strict=False):
        assert np.mean(load_case(case)[1].array[mask.array > 0] == mask.array[mask.array > 0]) > 0.98
    shutil.rmtree(tmp_path / "export0")
    assert "a.dcm: this label has no scan" in check_dataset(tmp_path).problems[0]


def test_results_directory_gives_its_accepted_and_corrected_cases(write_dataset, phantoms, crfi, tmp_path):
    directory, output_directory = write_dataset("a", [None] * 4), tmp_path / "out"
    assert crfi("export", directory / "images", directory / "labels", "-o", output_directory).status == 0
    assert "has no accepted or corrected case" in check_dataset(output_directory).problems[0]
    store = ResultStore(output_directory)
    store.set_review("a0", "accepted")
    store.set_review("a1", "rejected")
    correction = phantoms[2][1].array.copy()
    correction[..., 9] = 0
    write_volume(phantoms[2][1].with_array(correction), output_directory / "a2.nii.gz")
    report = check_dataset(output_directory)
    assert ([case["name"] for case in report.cases], report.problems) == (["a0", "a2"], [])
    assert np.array_equal(load_case(report.cases[1])[1].array, correction)
    assert np.array_equal(load_case(report.cases[1], ["gland"])[1].array, correction > 0)
    (directory / "images/a0.nii").unlink()
    assert "a0.nii" in check_dataset(output_directory).problems[0]
