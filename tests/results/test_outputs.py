"""The files and tables that a run writes."""

import numpy as np
import pydicom
import pytest
import trimesh

from crfi_monai import InputError
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.labels import read_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.errors import DicomRequiredError
from crfi_monai.results.output_kinds import list_formats
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.store import ResultStore
from tests.support.cohort import (
    AFFINE,
    SHAPE,
    VOXEL_ML,
    ThresholdMasks,
    clear_slices,
    create_mask,
    create_scan,
    edit_mask_file,
    list_statuses,
    read_rows,
    read_table,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series

DICOM_CASE = "P1_20240105_5"
VERSION_1_COLUMNS = (
    "case,patient_id,study_date,series_number,series_description,primary,gland_ml,pz_ml,tz_ml,tz_fraction,width_mm,"
    "front_to_back_mm,length_mm,ellipsoid_ml,psa_ng_ml,psa_density_ng_ml2,confidence,flags,"
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write_adc(path, offset=0):
    """Write an ADC map in 10⁻³ mm²/s that rises from slice to slice, and return it in 10⁻⁶ mm²/s."""
    values = 800 + offset + 50 * np.indices(SHAPE)[2] + np.indices(SHAPE)[0]
    write_volume(Volume((values / 1000).astype(np.float32), AFFINE), path)
    return values


def write_lesion(path):
    """Write 18 voxels in the left PZ, at mid-gland."""
    array = np.zeros(SHAPE, np.uint8)
    array[23:26, 24:27, 8:10] = 1
    write_volume(Volume(array, AFFINE), path)
    return array > 0


@pytest.mark.parametrize("classes", [("pz", "tz"), ("pz", "tz", "urethra")])
def test_any_label_set_gets_every_output(tmp_path, out, classes):
    scheme = LabelScheme(classes)
    write_series(create_scan(), tmp_path / "in")
    options = {"gland": True, "probabilities": True, "report": True, "sectors": True, "crop_margin": 4}
    result = run_cohort(tmp_path / "in", out, ThresholdMasks(scheme=scheme, confidence=0.8), list_formats(), **options)
    assert result.succeeded
    store = ResultStore(out)
    scan, mask, row = store.read_scan(DICOM_CASE), store.read_mask(DICOM_CASE), read_rows(out)[DICOM_CASE]
    for suffix in (".nii.gz", ".seg.nrrd", ".mha", ".seg.dcm"):
        labels = read_labels(out / f"{DICOM_CASE}{suffix}", scheme, grid=scan)
        assert np.array_equal(labels.volume.array, mask.array)
    report = (out / f"{DICOM_CASE}.report.html").read_text(encoding="utf-8")
    for structure in scheme.structures:
        volume_ml = structure.select(mask.array).sum() * VOXEL_ML
        cells = [row[f"{structure.name}_ml{suffix}"] for suffix in ("", "_low", "_high")]
        assert list(map(float, cells)) == pytest.approx([volume_ml, 0.9 * volume_ml, 1.2 * volume_ml], abs=0.051)
        assert f"<dd>{cells[1]} to {cells[2]}</dd>" in report
        assert trimesh.load_mesh(out / f"{DICOM_CASE}_{structure.name}.stl").volume / 1000 == pytest.approx(
            volume_ml, rel=0.03
        )
    for value, name in enumerate(classes, 1):
        assert np.array_equal(read_volume(out / f"{DICOM_CASE}_{name}_probability.nii.gz").array, mask.array == value)
        assert f'class="label-{value} result"' in report
    for suffix in ("_gland", "_sectors"):
        assert np.array_equal(read_volume(out / f"{DICOM_CASE}{suffix}.nii.gz").array > 0, mask.array > 0)
    scan_crop, mask_crop = (read_volume(out / f"{DICOM_CASE}_{name}_crop.nii.gz").array for name in ("t2", "mask"))
    assert np.array_equal(scan_crop >= 1000, mask_crop > 0)
    assert mask_crop.shape == tuple(np.ptp(np.argwhere(mask.array), axis=0) + 1 + [4, 4, 2])
    for suffix in (".seg.dcm", ".rtstruct.dcm"):
        header = str(pydicom.dcmread(out / f"{DICOM_CASE}{suffix}", stop_before_pixels=True))
        assert ("threshold" in header, "low confidence" in header) == (True, True)


def test_the_table_keeps_its_first_columns_and_gives_the_density_an_interval(tmp_path, out):
    (tmp_path / "psa.csv").write_text("case,psa\na,6\n")
    (row,) = run_cohort(write_scan(tmp_path / "a.nii"), out, psa=tmp_path / "psa.csv")
    assert (out / "measurements.csv").read_text().startswith(f"{VERSION_1_COLUMNS}flag_codes,model_id,software_version")
    cells = [float(read_rows(out)["a"][f"psa_density_{name}"]) for name in ("low", "ng_ml2", "high")]
    assert cells == pytest.approx([6 / (factor * row.gland_ml) for factor in (1.2, 1, 0.9)], abs=1e-4)


def test_one_formats_failure_costs_no_other(tmp_path, out):
    write_scan(tmp_path / "in/a.nii")
    write_series(create_scan(1), tmp_path / "in/dicom", FrameOfReferenceUID=None)
    for _ in range(2):
        first, second = run_cohort(tmp_path / "in", out, formats=["rtstruct", "nifti"]).failures
        assert (type(first.error), "FrameOfReferenceUID" in str(second.error)) == (DicomRequiredError, True)
        assert sorted(path.name for path in out.glob("*.*.*")) == [f"{DICOM_CASE}.nii.gz", "a.nii.gz"]
        assert list(read_rows(out)) == [DICOM_CASE, "a"]


def test_an_edited_seg_is_a_correction_and_untouched_dicom_files_keep_their_uids(tmp_path, out):
    write_series(create_scan(), tmp_path / "in")
    formats = ["dicom-seg", "rtstruct", "nifti"]
    run_cohort(tmp_path / "in", out, formats=formats)
    store, seg = ResultStore(out), out / f"{DICOM_CASE}.seg.dcm"
    original = seg.read_bytes()
    store.set_review(DICOM_CASE, "accepted")
    assert list_statuses(run_cohort(tmp_path / "in", out, formats=formats)) == ["kept"]
    assert seg.read_bytes() == original
    store.save_correction(DICOM_CASE, mask := clear_slices(create_mask(), 2))
    store.rewrite_outputs(DICOM_CASE)
    assert pydicom.dcmread(seg).SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"

    run_cohort(tmp_path / "in", tmp_path / "other", formats=formats)
    (tmp_path / "other" / seg.name).write_bytes(seg.read_bytes())
    assert run_cohort(tmp_path / "in", tmp_path / "other", formats=formats)[0].corrected
    assert np.array_equal(read_volume(tmp_path / f"other/{DICOM_CASE}.nii.gz").array, mask.array)


def test_adc_and_lesions_follow_a_correction_and_their_inputs(tmp_path, out):
    write_scan(tmp_path / "in/a_t2.nii.gz")
    adc, lesion = write_adc(tmp_path / "in/a_adc.nii.gz"), write_lesion(tmp_path / "lesions/a.nii.gz")
    assert run_cohort(tmp_path / "in", out, adc=True, lesions=tmp_path / "lesions", report=True).succeeded
    assert float(read_rows(out)["a_t2"]["pz_adc_mean"]) == pytest.approx(adc[create_mask().array == 1].mean(), abs=0.1)
    (row,) = read_table(out / "lesions.csv")
    assert list(row.values())[:3] == ["a_t2", "1", f"{18 * VOXEL_ML:.3f}"]
    assert (row["laterality"], row["level"], row["zone"]) == ("left", "mid", "pz")
    assert float(row["adc_mean"]) == pytest.approx(adc[lesion].mean(), abs=0.1)
    assert row["sectors"] in (out / "a_t2.report.html").read_text(encoding="utf-8")

    store, mask = ResultStore(out), clear_slices(create_mask(), 4)
    store.save_correction("a_t2", mask)
    store.set_review("a_t2", "rejected")
    store.rewrite_outputs("a_t2")
    store.write_tables()
    assert float(read_rows(out)["a_t2"]["gland_adc_mean"]) == pytest.approx(adc[mask.array > 0].mean(), abs=0.1)
    assert np.array_equal(read_volume(out / "a_t2_mask_adc_space.nii.gz").array, mask.array)
    assert [(row["level"], row["review_status"]) for row in read_table(out / "lesions.csv")] == [("apex", "rejected")]

    adc = write_adc(tmp_path / "in/a_adc.nii.gz", 100)
    run_cohort(tmp_path / "in", out, adc=True)
    assert float(read_table(out / "lesions.csv")[0]["adc_mean"]) == pytest.approx(adc[lesion].mean(), abs=0.1)


def test_a_missing_or_refused_adc_map_fails_on_every_run_and_costs_no_mask(tmp_path, out):
    write_scan(tmp_path / "in/p1_t2.nii.gz")
    write_scan(tmp_path / "in/p2_t2.nii.gz", 1)
    write_volume(create_scan().with_array(create_scan().array // 20), tmp_path / "in/p2_adc.nii.gz")
    for _ in range(2):
        result = run_cohort(tmp_path / "in", out, adc=True)
        assert [failure.name for failure in result.failures] == ["p1_t2", "p2_t2"]
        assert "unit is ambiguous" in str(result.failures[1].error)
        assert [(bool(row["gland_ml"]), row["gland_adc_mean"]) for row in read_rows(out).values()] == [(True, "")] * 2


def test_lesion_masks_that_cannot_be_paired_are_listed_and_cost_no_mask(tmp_path, out):
    for seed, name in enumerate(("p1", "p2")):
        write_scan(tmp_path / f"in/{name}.nii", seed)
    for name in ("p1.nii", "p1_lesion.nii.gz", "p2.nii", "p3.nii"):
        write_lesion(tmp_path / "lesions" / name)
    assert len(run_cohort(tmp_path / "in", out, lesions=tmp_path / "lesions")) == 2
    listed = [(row["status"], row["case"]) for row in read_table(out / "inputs.csv")]
    assert listed == [("failed", "p1"), ("skipped", ""), ("result", "p2")]
    assert [row["case"] for row in read_table(out / "lesions.csv")] == ["p2"]


def test_a_new_crop_margin_writes_the_crops_again(tmp_path, out):
    shapes = []
    for margin in (0, 8):
        run_cohort(write_scan(tmp_path / "a.nii"), out, crop_margin=margin)
        shapes.append(read_volume(out / "a_t2_crop.nii.gz").array.shape)
    assert np.subtract(*shapes[::-1]).tolist() == [8, 8, 4]


def test_visits_are_compared_and_a_rejected_one_is_no_baseline(tmp_path, out):
    dates = ("20210105", "20220105", "20240105")
    run_cohort(write_scan(tmp_path / f"in/P1/{dates[0]}/t2.nii"), out)
    assert not (out / "longitudinal.csv").exists()
    for seed, date in zip((1, 7), dates[1:], strict=True):
        write_scan(tmp_path / f"in/P1/{date}/t2.nii", seed)
    first, second, third = sorted(run_cohort(tmp_path / "in", out), key=lambda row: row.study_date)
    rows = read_table(out / "longitudinal.csv")
    assert [(row["visit_number"], row["interval_days"]) for row in rows] == [("1", ""), ("2", "365"), ("3", "730")]
    assert [row["gland_within_uncertainty"] for row in rows] == ["", "yes", "no"]
    assert float(rows[2]["gland_change_ml_per_year"]) == pytest.approx((third.gland_ml - second.gland_ml) / 2, abs=0.01)

    store = ResultStore(out)
    store.set_review(second.case, "rejected")
    store.write_tables()
    rows = read_table(out / "longitudinal.csv")
    assert (rows[1]["review_status"], rows[1]["gland_change_ml"]) == ("rejected", "")
    assert rows[2]["previous_case"] == first.case


def test_the_methods_name_the_software_the_model_and_the_counts(tmp_path, out):
    run_cohort(write_scan(tmp_path / "a.nii.gz"), out, ThresholdMasks(confidence=0.8))
    edit_mask_file(out / "a.nii.gz")
    run_cohort([write_scan(tmp_path / "b.nii", 1), tmp_path / "missing.nii"], out)
    paragraph, references = (out / "methods.txt").read_text(encoding="utf-8").split("\n\nReferences\n")
    for phrase in ("on 2 axial T2", "model threshold", "Of 3 inputs, 1 failed", "flagged 1", "corrected 1"):
        assert phrase in paragraph
    assert all(line.split()[0] in paragraph for line in references.splitlines())


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out", {"formats": ["png"]}, "Expected one of: nifti, nrrd"),
        ("out", {"crop_margin": float("nan")}, "crop margin"),
        ("out", {"monai_label": True, "gland": True}, "only scans and starting labels"),
        ("mask.nrrd", {"formats": ["nifti"]}, "contradicts"),
        ("mask.mhd", {}, "Name a directory"),
    ],
)
def test_contradictory_options_are_refused(tmp_path, output, options, message):
    with pytest.raises(InputError, match=message):
        OutputRequest.from_options(tmp_path / output, **options)
