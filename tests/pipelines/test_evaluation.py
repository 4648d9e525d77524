import csv
import json

import numpy as np
import pytest
from scipy import ndimage

from crfi_monai.io import Volume, write_volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.phantom import make_phantom
from tests.support import crop_volume, reorient_volume


@pytest.fixture(scope="module")
def labels():
    return make_phantom(0, shape=(48, 48, 16), spacing=(1.5, 1.5, 3.6))[1]


@pytest.fixture
def evaluate(crfi, tmp_path):
    """Write each mapping of file name to mask into its directory, and return the status and the JSON."""

    def run_evaluate(predictions, references, *options, baseline=None):
        for directory, masks in (("pred", predictions), ("ref", references), ("base", baseline or {})):
            for name, mask in masks.items():
                write_volume(mask, tmp_path / directory / (name if "." in name else f"{name}.nii"))
        options += ("--baseline", tmp_path / "base") if baseline else ()
        result = crfi("evaluate", tmp_path / "pred", tmp_path / "ref", "--json", *options)
        return result.status, json.loads(result.out)

    return run_evaluate


def map_values(mask, values):
    return mask.with_array(np.array(values, np.uint8)[mask.array])


def erode_gland(mask, iterations):
    return mask.with_array(mask.array * ndimage.binary_erosion(mask.array, np.ones((3, 3, 1)), iterations))


def get_mean_dice(result):
    return {region: scores["dice"]["mean"] for region, scores in result["summary"].items()}


def test_a_flipped_and_cropped_reference_scores_perfectly(evaluate, labels):
    reference = reorient_volume(crop_volume(labels, compute_bounding_box(labels.array)), [2, 0, 1], [-1, 1, -1])
    status, result = evaluate({"a_0000": labels}, {"a": reference})
    assert status == 0
    for region in ("pz", "tz", "gland"):
        scores = result["cases"][0][region]
        assert (scores["dice"], scores["surface_dice"], scores["hausdorff_mm"]) == (1, 1, 0)


def test_a_prediction_beyond_a_cropped_reference_counts_as_false_positive(evaluate, labels):
    reference = erode_gland(labels, 2)
    cropped = crop_volume(reference, compute_bounding_box(reference.array))
    _, result = evaluate({"cropped": labels, "whole": labels}, {"cropped": cropped, "whole": reference})
    assert result["cases"][0]["gland"] == pytest.approx(result["cases"][1]["gland"], rel=1e-5)
    assert result["cases"][0]["gland"]["dice"] < 0.9


def test_a_coarse_prediction_is_scored_on_the_references_grid(evaluate, labels):
    coarse = Volume(labels.array[::3, ::3], labels.affine * [3, 3, 1, 1])
    scores = evaluate({"a": coarse}, {"a": labels})[1]["cases"][0]["gland"]
    assert 0.8 < scores["dice"] < 0.97
    assert scores["reference_volume_ml"] == pytest.approx(np.count_nonzero(labels.array) * labels.voxel_ml)


def test_a_prediction_elsewhere_in_space_is_a_failure(evaluate, labels):
    status, result = evaluate({"a": Volume(labels.array, labels.affine + 200 * np.eye(4, k=3))}, {"a": labels})
    assert (status, result["cases"]) == (1, [])
    assert "lies outside" in result["failed"][0]


def test_gland_only_masks_on_either_side_are_scored_on_the_gland(evaluate, labels):
    gland, empty = map_values(labels, [0, 1, 1]), map_values(labels, [0, 0, 0])
    assert get_mean_dice(evaluate({"a": labels}, {"a": gland})[1]) == {"gland": 1}
    assert get_mean_dice(evaluate({"a": empty, "b": gland}, {"a": labels, "b": labels})[1]) == {"gland": 0.5}


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 0, 2], (0.5, 1)), ([0, 1, 0], (1, 0.5)), ([0, 0, 0], (0.5, 0.5))]
)
def test_a_missing_zone_scores_zero(evaluate, labels, values, expected):
    dice = get_mean_dice(evaluate({"a": map_values(labels, values), "b": labels}, {"a": labels, "b": labels})[1])
    assert (dice["pz"], dice["tz"]) == expected


def test_ignored_voxels_are_not_scored(evaluate, labels):
    reference = labels.with_array(np.where(np.arange(16) < 8, 3, labels.array).astype(np.uint8))
    _, result = evaluate({"a": labels}, {"a": reference}, "--labels", "3=ignore")
    assert get_mean_dice(result) == {"pz": 1, "tz": 1, "gland": 1}


@pytest.mark.parametrize("option", ["--labels", "--prediction-labels", "--baseline-labels"])
def test_swapped_zones_are_reported_and_mappable(evaluate, labels, option):
    references, predictions, baseline = (
        {"a": map_values(labels, [0, 2, 1]) if option == name else labels}
        for name in ("--labels", "--prediction-labels", "--baseline-labels")
    )
    status, result = evaluate(predictions, references, baseline=baseline)
    assert status == 1
    (failure,) = result["failed"]
    assert "swapped" in failure and f" {option} " in failure
    status, result = evaluate(predictions, references, option, "1=tz,2=pz", baseline=baseline)
    assert (status, get_mean_dice(result)["pz"], get_mean_dice(result["baseline"])["pz"]) == (0, 1, 1)


def test_a_missing_prediction_or_baseline_is_a_failure(evaluate, labels):
    references = dict.fromkeys("abc", labels)
    status, result = evaluate({"a": labels, "b": labels}, references, baseline={"a": labels, "c": labels})
    assert (status, len(result["cases"]), result["paired_differences"]["pz"]["dice"]["n"]) == (1, 2, 1)
    assert "c.nii: has no prediction" in result["failed"][0]
    assert "b.nii: has no baseline" in result["failed"][1]


def test_references_among_scans_and_in_mixed_formats(evaluate, phantom):
    references = {"a.seg.nrrd": phantom.labels, "a": phantom.scan, "b": phantom.labels}
    _, result = evaluate(dict.fromkeys("ab", phantom.labels), references)
    assert [(case["case"], case["pz"]["dice"]) for case in result["cases"]] == [("a", 1), ("b", 1)]


def test_the_baseline_the_csv_and_the_tables_agree(evaluate, crfi, labels, tmp_path):
    references = {name: erode_gland(labels, index + 1) for index, name in enumerate(("=1+1", "b", "c"))}
    baseline = {f"{name}_0000": labels for name in references}
    predictions = dict.fromkeys(references, erode_gland(labels, 2))
    _, result = evaluate(predictions, references, "--csv", tmp_path / "scores.csv", baseline=baseline)
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["region"] == "gland"]
    assert [row["case"] for row in rows] == ["'=1+1", "b", "c"]
    difference = np.mean([float(row["dice"]) - float(row["baseline_dice"]) for row in rows])
    assert result["paired_differences"]["gland"]["dice"]["mean"] == pytest.approx(difference)
    errors = [
        (np.count_nonzero(predictions[name].array) - np.count_nonzero(mask.array)) * labels.voxel_ml
        for name, mask in references.items()
    ]
    assert result["volume_agreement"]["gland"]["bias_ml"] == pytest.approx(np.mean(errors))
    assert result["summary"]["gland"]["absolute_volume_error_ml"]["mean"] == pytest.approx(np.abs(errors).mean())

    command = ["evaluate", tmp_path / "pred", tmp_path / "ref", "--baseline", tmp_path / "base", "--csv"]
    text = crfi(*command, tmp_path / "scores.csv").out
    assert f"{difference:+.3f}" in text and f"{result['volume_agreement']['gland']['icc']:.3f}" in text
    assert "is not a table that --csv wrote" in crfi(*command, tmp_path / "ref/b.nii").err


def test_any_label_set_gets_a_report(evaluate, labels, tmp_path):
    core = ndimage.binary_erosion(labels.array == 2, np.ones((9, 9, 1)))
    with_urethra = labels.with_array(labels.array + core)
    references = {"<b>": with_urethra, "absent": labels}
    _, result = evaluate(dict.fromkeys(references, with_urethra), references, "--classes", "pz,tz,urethra", "--report")
    assert get_mean_dice(result)["urethra"] == 0.5
    index = (tmp_path / "pred/comparison.html").read_text(encoding="utf-8")
    assert (index.count('class="bland-altman"'), index.count("<circle"), index.count('class="limit"')) == (4, 8, 8)
    assert "<b>" not in index
    assert 'class="label-3 result"' in (tmp_path / "pred/absent.comparison.html").read_text(encoding="utf-8")


def test_a_class_that_no_reference_outlines_is_not_scored(evaluate, labels):
    assert list(evaluate({"a": labels}, {"a": labels}, "--classes", "pz,tz,urethra")[1]["summary"]) == [
        "pz",
        "tz",
        "gland",
    ]


def test_a_results_directory_marks_training_cases_and_has_one_mask_for_each_case(dataset, segment, crfi, tmp_path):
    segment(dataset / "imagesTr", "-o", tmp_path, "--gland", "--sectors", "--format", "nifti", "--format", "nrrd")
    result = crfi("evaluate", tmp_path, dataset / "labelsTr", "--report")
    assert result.status == 0
    assert "of these 4 cases, so its scores are optimistically biased" in result.err
    assert "no reference" not in result.err
    page = (tmp_path / "phantom_03.comparison.html").read_text(encoding="utf-8")
    assert 'class="label-1 reference"' in page and 'class="label-1 result"' in page
    assert 'href="./phantom_03.comparison.html"' in (tmp_path / "comparison.html").read_text(encoding="utf-8")
