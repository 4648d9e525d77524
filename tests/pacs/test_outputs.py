import numpy as np
import pydicom
import pytest

from crfi_monai.io import Volume
from crfi_monai.labels import COLOURS, LabelScheme
from crfi_monai.pacs.validation import is_own_result
from crfi_monai.results.store import ResultStore
from tests.support import reorient_volume
from tests.support.cohort import ThresholdMasks, create_scan, read_rows, run_cohort
from tests.support.dicom import create_enhanced_image, create_slices, write_images
from tests.support.dicom_reports import dump_report, get_table_numbers, list_validator_errors, parse_report_numbers

FORMATS = ("dicom-seg", "rtstruct", "dicom-sr", "dicom-sc")


@pytest.mark.parametrize("variant", ["classic", "enhanced", "cut_off", "gland_only", "three_classes", "invalid_header"])
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_objects_are_valid_and_the_report_equals_the_table(tmp_path, variant):
    scan = create_scan()
    if variant == "gland_only":
        scan = scan.with_array(np.where(scan.array >= 2000, scan.array - 1000, scan.array))
    tags = (
        {"StudyDate": "2024.01.05", "PatientSex": "male", "SeriesNumber": None} if variant == "invalid_header" else {}
    )
    images = create_slices(scan, **tags)
    images = {"enhanced": [create_enhanced_image(images)], "cut_off": images[:8]}.get(variant, images)
    write_images(images, tmp_path / "in")
    classes = {"gland_only": ("gland",), "three_classes": ("pz", "tz", "urethra")}.get(variant, ("pz", "tz"))
    result = run_cohort(tmp_path / "in", tmp_path / "out", ThresholdMasks(scheme=LabelScheme(classes)), FORMATS)
    assert result.succeeded, result.failures
    for path in result.outcomes[0].files:
        dataset = pydicom.dcmread(path)
        assert list_validator_errors(path) == []
        assert (dataset.StudyInstanceUID, dataset.PatientName) == (images[0].StudyInstanceUID, "Müller^Testname")
        assert "research use only" in dataset.SeriesDescription
        assert is_own_result(dataset)
    dump, (row,) = dump_report(result.outcomes[0].files[2]), read_rows(tmp_path / "out").values()
    assert parse_report_numbers(dump) == get_table_numbers(row)
    assert "Automatic segmentation. For research use only." in dump
    assert ("(cut_off,99CRFI" in dump) == ("gland_ml_low" not in parse_report_numbers(dump)) == (variant == "cut_off")


def test_an_empty_correction_is_written(tmp_path, slices):
    write_images(slices, tmp_path / "in")
    store = ResultStore(tmp_path / "out")
    (outcome,) = run_cohort(tmp_path / "in", store, formats=FORMATS[2:]).outcomes
    mask = store.read_mask(outcome.name)
    store.save_correction(outcome.name, mask.with_array(np.zeros_like(mask.array)))
    store.rewrite_outputs(outcome.name)
    assert [list_validator_errors(path) for path in outcome.files] == [[], []]
    assert "gland_ml" not in parse_report_numbers(dump_report(outcome.files[0]))


def test_the_capture_is_in_radiological_orientation_however_the_scan_is_stored(tmp_path):
    array = create_scan().array.copy()
    # The PZ remains only on the patient's left, which is at high indices on the first axis.
    array[:20][array[:20] // 1000 == 1] += 1000
    scan, captures = Volume(array, create_scan().affine), []
    for index, volume in enumerate([scan, reorient_volume(scan, [1, 0, 2], [-1, -1, -1])]):
        write_images(create_slices(volume), tmp_path / f"in{index}")
        (outcome,) = run_cohort(tmp_path / f"in{index}", tmp_path / f"out{index}", formats=["dicom-sc"]).outcomes
        captures.append(pydicom.dcmread(outcome.files[0]).pixel_array)
    assert np.array_equal(*captures)
    size = captures[0].shape[2]
    _, rows, columns = np.nonzero((captures[0][:, :size] == COLOURS["pz"]).all(-1))
    assert rows.min() > size / 2
    assert columns.mean() > 0.55 * size
