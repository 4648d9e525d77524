import copy
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

from crfi_monai.errors import InputError
from crfi_monai.io import Volume, write_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.label_objects import read_label_object
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.rtstruct_writer import write_rtstruct
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.errors import LabelError, LabelMismatchError, UnknownLabelsError
from crfi_monai.io.labels import read_labels
from crfi_monai.labels import DEFAULT_SCHEME
from tests.support import require_executable
from tests.support.dicom import find_series_in, write_series

KINDS = ["seg", "rtstruct"]


@pytest.fixture(scope="module")
def study(cropped, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (series,) = find_series(write_series(cropped.scan, directory))
    write_seg(cropped.labels, series, directory / "seg", DEFAULT_SCHEME, MaskProvenance())
    write_rtstruct(cropped.labels, series, directory / "rtstruct", DEFAULT_SCHEME, MaskProvenance())
    return SimpleNamespace(
        series=series, scan=read_series(series), seg=directory / "seg", rtstruct=directory / "rtstruct"
    )


def save_copy(dataset, directory):
    dataset.save_as(directory / "edited.dcm")
    return directory / "edited.dcm"


def rename_segments(path, names, directory):
    """Return a copy of a SEG or RTSTRUCT with other segment names and without structure codes."""
    dataset = pydicom.dcmread(path)
    if dataset.Modality == "SEG":
        for segment, name in zip(dataset.SegmentSequence, names, strict=True):
            segment.SegmentLabel, segment.SegmentedPropertyTypeCodeSequence[0].CodeValue = name, "85756007"
    else:
        del dataset.RTROIObservationsSequence, dataset.Manufacturer
        for roi, name in zip(dataset.StructureSetROISequence, names, strict=True):
            roi.ROIName = name
    return save_copy(dataset, directory)


@pytest.mark.parametrize("kind", KINDS)
def test_object_refers_to_its_own_series_only(study, small_scan, tmp_path, kind):
    label_object = read_label_object(getattr(study, kind))
    assert label_object.modality == kind.upper()
    assert label_object.refers_to(study.series)
    assert not label_object.refers_to(find_series(write_series(small_scan, tmp_path))[0])
    assert read_label_object(study.series.paths[0]) is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("field", "keyword"), [("patient_id", "PatientID"), ("frame_of_reference_uid", "FrameOfReferenceUID")]
)
def test_object_of_another_patient_or_frame_of_reference_is_refused(study, kind, field, keyword):
    other_scan = replace(study.scan, dicom=replace(study.scan.dicom, **{field: "1.2"}))
    with pytest.raises(LabelMismatchError, match=f"another {keyword}"):
        read_labels(getattr(study, kind), grid=other_scan)


@pytest.mark.parametrize("kind", KINDS)
def test_overrides_refer_to_segment_numbers(study, tmp_path, kind):
    expected = read_labels(getattr(study, kind), grid=study.scan).volume.array
    path = rename_segments(getattr(study, kind), ["A", "B", "C"], tmp_path)
    with pytest.raises(UnknownLabelsError, match=r"1 \(A\), 2 \(B\), 3 \(C\)"):
        read_labels(path)
    assert np.array_equal(read_labels(path, overrides="1=pz,2=tz,3=gland", grid=study.scan).volume.array, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_other_organs_are_omitted(study, tmp_path, kind):
    assert read_labels(rename_segments(getattr(study, kind), ["Rectum", "GTV_PZ", "Prostate"], tmp_path)).gland_only


def test_label_takes_precedence_over_the_code_of_the_whole_organ(cropped, study, tmp_path):
    seg = pydicom.dcmread(study.seg)
    for segment in seg.SegmentSequence:
        segment.SegmentedPropertyTypeCodeSequence[0].CodeValue = "41216001"
    assert np.array_equal(read_labels(save_copy(seg, tmp_path), grid=study.scan).volume.array, cropped.labels.array)


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_object_is_refused(study, tmp_path, kind):
    content = getattr(study, kind).read_bytes()
    for fraction in (0.3, 0.6, 0.9):
        (tmp_path / "truncated.dcm").write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_labels(tmp_path / "truncated.dcm")


def test_image_is_not_a_segmentation(study):
    with pytest.raises(LabelError, match="is DICOM MR, not a segmentation"):
        read_labels(study.series.paths[0])


@pytest.mark.parametrize("slice_indices", [[1, 3, 6], [2, 4], [5]])
@pytest.mark.parametrize("kind", KINDS)
def test_sparse_slices_keep_their_positions(cropped, study, tmp_path, slice_indices, kind):
    array = np.zeros_like(cropped.labels.array)
    array[10:30, 10:30, slice_indices] = 2
    writer = write_seg if kind == "seg" else write_rtstruct
    writer(study.scan.with_array(array), study.series, tmp_path / "sparse", DEFAULT_SCHEME, MaskProvenance())
    assert np.array_equal(read_labels(tmp_path / "sparse", grid=study.scan).volume.array, array)
    if kind == "seg":
        assert np.array_equal(align_labels(read_labels(tmp_path / "sparse").volume, study.scan).array, array)


def test_placeholder_slice_spacing_leaves_no_empty_slices(cropped, study, tmp_path):
    seg = pydicom.dcmread(study.seg)
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = 0.9
    shifted_scan = Volume(study.scan.array, study.scan.affine @ (np.eye(4) + 0.3 * np.eye(4, k=1) * [0, 0, 0, 1]))
    assert np.array_equal(read_labels(save_copy(seg, tmp_path), grid=shifted_scan).volume.array, cropped.labels.array)


@pytest.mark.parametrize("segmentation_type", ["FRACTIONAL", "LABELMAP"])
def test_compressed_8_bit_seg(cropped, study, tmp_path, segmentation_type):
    seg = pydicom.dcmread(study.seg)
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    pixels = bits[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    numbers = [
        groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        for groups in seg.PerFrameFunctionalGroupsSequence
    ]
    if segmentation_type == "FRACTIONAL":
        seg.MaximumFractionalValue, pixels = 255, np.where(pixels, 200, 60)
    else:
        pixels = pixels * np.array(numbers)[:, None, None]
        del seg.SegmentSequence[2]
    seg.SegmentationType, seg.BitsAllocated, seg.BitsStored, seg.HighBit = segmentation_type, 8, 8, 7
    seg.PixelData = pixels.astype(np.uint8).tobytes()
    path = save_copy(seg, tmp_path)
    subprocess.run([require_executable("dcmcrle"), path, path], check=True)
    assert np.array_equal(read_labels(path, grid=study.scan).volume.array, cropped.labels.array)


def test_rtstruct_is_resampled_to_a_scan_with_other_slices(cropped, study):
    thin_slices = Volume(np.repeat(study.scan.array, 3, 2), study.scan.affine @ np.diag([1, 1, 1 / 3, 1]))
    mask = read_labels(study.rtstruct, grid=thin_slices).volume
    expected_ml = np.count_nonzero(cropped.labels.array) * cropped.labels.voxel_ml
    assert np.count_nonzero(mask.array) * mask.voxel_ml == pytest.approx(expected_ml, rel=0.01)


def test_rtstruct_from_plastimatch_with_separate_inner_contours(cropped, study, tmp_path):
    array = np.zeros_like(cropped.labels.array)
    array[10:50, 10:50, 2:7] = 1
    array[20:40, 20:40, 2:7] = 0
    (tmp_path / "masks").mkdir()
    write_volume(study.scan.with_array(array), tmp_path / "masks/Prostate.nrrd")
    command = [require_executable("plastimatch"), "convert", "--input-prefix", tmp_path / "masks"]
    subprocess.run([*command, "--output-dicom", tmp_path / "out"], check=True, capture_output=True)
    (path,) = (tmp_path / "out").glob("rtss*")
    labels = read_labels(path, grid=cropped.scan)
    assert labels.gland_only
    assert np.array_equal(labels.volume.array > 0, array > 0)


def test_point_contours_are_ignored(study, tmp_path):
    rtstruct = pydicom.dcmread(study.rtstruct)
    point = copy.deepcopy(rtstruct.ROIContourSequence[0].ContourSequence[0])
    point.ContourGeometricType, point.NumberOfContourPoints, point.ContourData = "POINT", 1, [500, 500, 500]
    rtstruct.ROIContourSequence[0].ContourSequence.append(point)
    edited, expected = (read_labels(path, grid=study.scan) for path in (save_copy(rtstruct, tmp_path), study.rtstruct))
    assert np.array_equal(edited.volume.array, expected.volume.array)


def test_qin_seg_gives_the_pz_and_the_remainder_of_the_gland(data):
    path = next((data / "dicom/QIN-PROSTATE-001/seg").iterdir())
    seg = pydicom.dcmread(path)
    numbers = np.array(
        [
            groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            for groups in seg.PerFrameFunctionalGroupsSequence
        ]
    )
    pz, gland = (seg.pixel_array[numbers == number].T > 0 for number in (2, 4))
    zones = read_labels(path).volume.array
    assert pz.any()
    assert np.array_equal(zones == 1, pz)
    assert np.array_equal(zones == 2, gland & ~pz)
    (adc,) = find_series_in(data / "dicom/QIN-PROSTATE-001/ADC")
    assert read_label_object(path).refers_to(adc)
    assert np.count_nonzero(read_labels(path, grid=read_series(adc)).volume.array) == np.count_nonzero(zones)
