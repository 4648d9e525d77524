import numpy as np
import pytest

from crfi_monai.cli.hints import format_error
from crfi_monai.io.dicom.derived import create_dataset
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.series_selection import select_series
from tests.support.dicom import (
    create_enhanced_image,
    create_slices,
    find_series_in,
    permute_affine_axes,
    write_images,
    write_series,
)

DERIVED = ["DERIVED", "PRIMARY", "M"]


def select_in(directory, number=None):
    return select_series(find_series_in(directory), number)


def get_selected_names(selection):
    return [entry.name for entry in selection.selected]


@pytest.mark.parametrize(
    "tags",
    [
        {"SeriesDescription": "t2_tse_tra_p2"},
        {"SeriesDescription": "Ax T2 FRFSE", "ScanOptions": ["FAST_GEMS", "FILTERED_GEMS", "NPW", "FSA_GEMS"]},
        {"ScanOptions": "FSI_GEMS"},
        {"SeriesDescription": "T2W_TSE", "ImageType": ["ORIGINAL", "PRIMARY", "M_SE", "M", "SE"], "DiffusionBValue": 0},
        {"SeriesDescription": "t2_tse_dixon_tra_in", "ImageType": ["DERIVED", "PRIMARY", "DIXON", "IN_PHASE"]},
        {"RepetitionTime": 0},
        {"SeriesDescription": "AX T2 no FS"},
        {"SeriesDescription": None},
        {"SeriesDescription": "T2 sag (mistyped)"},
        {"SeriesDescription": "t2", "EchoTime": None, "RepetitionTime": None},
    ],
)
def test_axial_t2_of_any_vendor_is_selected(small_scan, tmp_path, tags):
    write_series(small_scan, tmp_path, **tags)
    assert get_selected_names(select_in(tmp_path)) == ["P1_20240105_5"]


@pytest.mark.parametrize(
    ("plane", "tags", "reason"),
    [
        (None, {"SeriesDescription": "t2_localizer", "EchoTime": 92}, "a localizer"),
        (None, {"SeriesDescription": "x", "ScanningSequence": ["EP", "SE"], "EchoTime": 81}, "diffusion"),
        (None, {"DiffusionBValue": 800}, "diffusion"),
        (None, {"ScanOptions": ["PFP", "FS"]}, "fat-suppressed"),
        (None, {"SeriesDescription": "T2W_SPAIR"}, "fat-suppressed"),
        (None, {"ImageType": ["DERIVED", "PRIMARY", "W", "W", "DERIVED"]}, "water"),
        (None, {"ImageType": ["DERIVED", "PRIMARY", "DIXON", "FAT"]}, "fat"),
        (None, {"SeriesDescription": "t2_tse_dixon_tra_F"}, "Dixon"),
        (None, {"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND"]}, "phase"),
        (None, {"ComplexImageComponent": "PHASE"}, "phase"),
        (None, {"SeriesDescription": "t1_tse_tra", "EchoTime": 10, "RepetitionTime": 600}, "not T2-weighted"),
        (None, {"PixelSpacing": [1.4, 1.4]}, "coarser"),
        (None, {"ImageType": DERIVED, "PixelSpacing": [0.3, 0.3]}, "a reformat"),
        ("sagittal", {"SeriesDescription": "T2W_TSE"}, "sagittal"),
        ("coronal", {"SeriesDescription": "T2W_TSE"}, "coronal"),
    ],
)
def test_similar_series_are_skipped(small_scan, tmp_path, plane, tags, reason):
    write_series(small_scan, tmp_path, PixelSpacing=[0.7, 0.7])
    write_series(permute_affine_axes(small_scan, plane) if plane else small_scan, tmp_path, SeriesNumber=9, **tags)
    selection = select_in(tmp_path)
    assert get_selected_names(selection) == ["P1_20240105_5"]
    assert reason in selection.skipped[0].reason


@pytest.mark.parametrize(("inversion", "selected_count"), [("NO", 1), ("YES", 0)])
def test_inversion_recovery_of_an_enhanced_image(small_scan, tmp_path, inversion, selected_count):
    image = create_enhanced_image(create_slices(small_scan))
    image.SharedFunctionalGroupsSequence[0].MRModifierSequence = [create_dataset(InversionRecovery=inversion)]
    write_images([image], tmp_path)
    assert len(select_in(tmp_path).selected) == selected_count


@pytest.mark.parametrize(
    ("prostate_tags", "pelvis_size"),
    [({}, 1024), ({"ImageType": DERIVED}, 320), ({"ImageType": DERIVED}, 640)],
)
def test_prostate_series_supersedes_the_pelvis(small_scan, tmp_path, prostate_tags, pelvis_size):
    for number, field_of_view, size, tags in ((5, 200, 320, prostate_tags), (9, 380, pelvis_size, {})):
        geometry = {"Rows": size, "Columns": size, "PixelSpacing": [field_of_view / size] * 2}
        write_series(small_scan, tmp_path, SeriesNumber=number, **geometry, **tags)
    assert get_selected_names(select_in(tmp_path)) == ["P1_20240105_5"]


def test_repeats_are_all_selected_and_the_latest_is_primary(small_scan, tmp_path):
    write_series(small_scan, tmp_path, SeriesNumber=6, SeriesTime="110000")
    write_series(small_scan, tmp_path, SeriesNumber=10, SeriesTime="111500")
    assert [(entry.series.number, entry.primary) for entry in select_in(tmp_path).selected] == [(6, False), (10, True)]
    assert [(entry.series.number, entry.primary) for entry in select_in(tmp_path, 6).selected] == [(6, False)]
    assert "no usable series 7" in str(select_in(tmp_path, 7).errors[0])


def test_patients_that_share_a_series_uid_are_not_mixed(small_scan, tmp_path):
    other = small_scan.with_array(small_scan.array + 1)
    write_series(small_scan, tmp_path, SeriesInstanceUID="1.2.3")
    write_series(other, tmp_path, SeriesInstanceUID="1.2.3", PatientID="../P2")
    arrays = {entry.name: read_series(entry.series).array for entry in select_in(tmp_path).selected}
    assert np.array_equal(arrays.pop("P1_20240105_5"), small_scan.array)
    assert np.array_equal(arrays.pop("---P2_20240105_5"), other.array)
    assert not arrays


def test_study_without_t2_lists_its_series(small_scan, tmp_path):
    write_series(small_scan, tmp_path, Modality="CT", SeriesDescription="Abdomen")
    (error,) = select_in(tmp_path).errors
    assert "has no axial T2. Found series 5 (Abdomen): CT, not MR. --series N" in format_error(error)


def test_selection_needs_no_pixels(small_scan, tmp_path):
    for path in write_series(small_scan, tmp_path):
        path.write_bytes(path.read_bytes()[: -16 * 12 * 2])
    assert "9 slices" in select_in(tmp_path).selected[0].reason


def test_real_studies(data):
    selection = select_in(data / "dicom")
    assert get_selected_names(selection) == ["ProstateX-0001_20110708_6", "ProstateX-0001_20110708_10"]
    assert [entry.reason for entry in selection.skipped] == ["a localizer", "sagittal", "coronal", "diffusion"]
    assert "series 901 (Apparent Diffusion Coefficient): diffusion" in selection.errors[0].reason
