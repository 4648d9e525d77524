import logging
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import ImplicitVRLittleEndian

from crfi_monai.errors import InputError
from crfi_monai.io import read_volume
from crfi_monai.io.dicom.adc import find_adc_series, read_adc_series
from crfi_monai.io.dicom.derived import create_dataset
from crfi_monai.io.dicom.detection import is_dicom
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.privacy import redact_name
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.dicom.series_selection import select_series
from tests.support import require_executable
from tests.support.dicom import (
    create_enhanced_image,
    create_slices,
    find_series_in,
    permute_affine_axes,
    write_images,
    write_series,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
ADC_TAGS = {"SeriesNumber": 8, "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"], "SeriesDescription": "map"}


def read_t2(directory):
    (selected,) = select_series(find_series_in(directory)).selected
    return read_series(selected.series)


def assert_reads_as(directory, expected, atol=1e-3):
    scan = read_t2(directory)
    assert np.array_equal(scan.array, expected.array)
    np.testing.assert_allclose(scan.affine, expected.affine, atol=atol)


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def test_slices_are_ordered_by_position_and_copies_count_once(small_scan, tmp_path):
    images = create_slices(small_scan)
    for image in images:
        image.InstanceNumber = 100 - image.InstanceNumber
    shutil.copy(write_images(images, tmp_path)[3], tmp_path / "copy.dcm")
    assert_reads_as(tmp_path, small_scan)


def test_enhanced_multi_frame_image(small_scan, tmp_path):
    write_images([create_enhanced_image(create_slices(small_scan)[::-1])], tmp_path)
    assert_reads_as(tmp_path, small_scan)


@pytest.mark.parametrize("codec", ["--jpeg", "--j2k", "--jpegls", "--rle", "--deflated"])
@pytest.mark.parametrize(("slope", "photometric"), [(1, "MONOCHROME2"), (2.5, "MONOCHROME1")])
def test_compressed_series_equals_uncompressed(cropped, tmp_path, codec, slope, photometric):
    tags = {"RescaleSlope": slope, "RescaleIntercept": 0, "PhotometricInterpretation": photometric}
    paths = write_images(create_slices(cropped.scan, **tags)[:6], tmp_path)
    expected = read_t2(tmp_path)
    assert np.array_equal(np.abs(expected.array), cropped.scan.array[..., :6] * slope)
    for path in paths[1:3]:
        subprocess.run([require_executable("gdcmconv"), codec, path, path], check=True)
    assert pydicom.dcmread(paths[1]).file_meta.TransferSyntaxUID != "1.2.840.10008.1.2.1"
    assert_reads_as(tmp_path, expected)


def test_compressed_enhanced_image_is_rescaled_per_frame(cropped, tmp_path):
    image = create_enhanced_image(create_slices(cropped.scan))
    slopes = np.arange(1, image.NumberOfFrames + 1)
    for slope, groups in zip(slopes.tolist(), image.PerFrameFunctionalGroupsSequence, strict=True):
        groups.PixelValueTransformationSequence = [create_dataset(RescaleSlope=slope, RescaleIntercept=0)]
    (path,) = write_images([image], tmp_path)
    subprocess.run([require_executable("dcmcjpeg"), path, path], check=True)
    assert_reads_as(tmp_path, cropped.scan.with_array(cropped.scan.array * slopes))


@pytest.mark.parametrize("start", ["magic number", "file meta", "data set"])
def test_files_without_a_preamble(small_scan, tmp_path, start):
    for path in write_images(create_slices(small_scan), tmp_path, ImplicitVRLittleEndian):
        meta_end = 144 + pydicom.dcmread(path).file_meta.FileMetaInformationGroupLength
        path.write_bytes(path.read_bytes()[{"magic number": 128, "file meta": 132, "data set": meta_end}[start] :])
        assert is_dicom(path)
    assert_reads_as(tmp_path, small_scan)


@pytest.mark.parametrize("content", [b"", b"notes " * 40, bytes(400), b"\x89PNG\r\n\x1a\n" + bytes(200)])
def test_other_files_are_not_dicom(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert not is_dicom(tmp_path / "file")


@pytest.mark.parametrize("tags", [{"SOPClassUID": "1.3.6.1.4.1.9590.100.1.2.77"}, {"PatientID": "A\\B"}])
def test_irregular_identifiers(small_scan, tmp_path, tags):
    write_series(small_scan, tmp_path, **tags)
    assert_reads_as(tmp_path, small_scan)
    (selected,) = select_series(find_series_in(tmp_path)).selected
    assert (selected.series.patient_id, selected.name) in [("P1", "P1_20240105_5"), ("A\\B", "A-B_20240105_5")]


@pytest.mark.parametrize("locator_tags", [{}, {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, {"EchoTime": 3}])
def test_locator_frame_and_jitter_give_one_whole_series(small_scan, tmp_path, locator_tags):
    images = create_slices(small_scan, SeriesInstanceUID="1.2.3")
    jitter = np.random.default_rng(0).uniform(-1e-3, 1e-3, (len(images), 6))
    for index, image in enumerate(images):
        image.EchoTime = (104.49, 104.51)[index % 2]
        image.ImageOrientationPatient = (image.ImageOrientationPatient + jitter[index]).round(8).tolist()
    write_images(images, tmp_path)
    locator = create_slices(permute_affine_axes(small_scan, "sagittal"), SeriesInstanceUID="1.2.3", **locator_tags)[0]
    write_images([locator], tmp_path)[0].rename(tmp_path / "0")
    assert_reads_as(tmp_path, small_scan, atol=2e-3)
    assert len(select_series(find_series_in(tmp_path), 5).selected) == 1


@pytest.mark.parametrize("tags", [{"ImageType": ["ORIGINAL", "PRIMARY", "PHASE MAP", "P", "SE"]}, {"EchoTime": 12}])
def test_other_images_under_the_same_series_uid_are_separated(small_scan, tmp_path, tags):
    write_series(small_scan, tmp_path, SeriesInstanceUID="1.2.3")
    write_series(small_scan.with_array(small_scan.array + 1), tmp_path, SeriesInstanceUID="1.2.3", **tags)
    assert_reads_as(tmp_path, small_scan)


def test_sheared_series_keeps_its_slice_positions(small_scan, tmp_path):
    affine = small_scan.affine.copy()
    affine[:3, 2] += np.tan(np.radians(15)) * 3.6 * affine[:3, 1] / 0.8
    sheared = type(small_scan)(small_scan.array, affine)
    write_series(sheared, tmp_path)
    assert_reads_as(tmp_path, sheared)


def test_missing_slice_is_refused_naming_the_gap(small_scan, tmp_path):
    write_series(small_scan, tmp_path)[4].unlink()
    with pytest.raises(InputError, match=r"gap of 7\.2 mm after slice 4"):
        read_t2(tmp_path)


def test_truncated_pixels_are_refused_without_the_path(small_scan, tmp_path):
    path = write_series(small_scan, tmp_path / "Müller")[2]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="slice 3 is truncated") as caught:
        read_t2(tmp_path)
    assert "Müller" not in str(caught.value)


def test_truncated_header_is_always_reported(small_scan, tmp_path):
    path = write_series(small_scan, tmp_path)[0]
    content = path.read_bytes()
    for length in range(132, content.index(b"\x28\x00\x30\x00") + 9, 7):
        path.write_bytes(content[:length])
        errors = []
        assert find_series([path], lambda *error, errors=errors: errors.append(error)) == []
        assert [reported for reported, _ in errors] == [path]


@pytest.mark.parametrize("syntax", [b"1.2.840.113619.5.2\0\0", b"not a transfer uid!!", b"1.2.840\\10008.1.2.1\0"])
def test_unknown_transfer_syntax_is_named(small_scan, tmp_path, syntax):
    for path in write_series(small_scan, tmp_path):
        replace_bytes(path, b"1.2.840.10008.1.2.1\0", syntax)
    with pytest.raises(InputError, match="private or malformed TransferSyntaxUID"):
        read_t2(tmp_path)


def test_invalid_values_are_not_logged(small_scan, tmp_path, caplog, recwarn):
    for path in write_series(small_scan, tmp_path, FrameOfReferenceUID="1.2.3.45", SeriesTime="10150000"):
        replace_bytes(path, b"1.2.3.45", b"Testname")
    recwarn.clear()
    caplog.clear()
    with caplog.at_level(logging.DEBUG):
        assert read_t2(tmp_path).dicom.frame_of_reference_uid == "Testname"
    assert "Testname" not in caplog.text + "".join(str(warning.message) for warning in recwarn)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Müller^Hans", "t2_tra MÜLLER_hans2", "t2_tra …_…2"),
        ("Li^Bo", "T2 oblique Li Bo LiBo body", "T2 oblique … … … body"),
        ("Yamada^Taro=山田^太郎", "T2山田様", "T2…様"),
        ("Smith^T", "T2 tse T Smith", "T2 tse … …"),
    ],
)
def test_names_are_redacted(name, text, expected):
    assert redact_name(text, name) == expected


def test_description_omits_the_patient_name(small_scan, tmp_path):
    tags = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "山田^Li", "SeriesDescription": "t2 山田 Li"}
    write_series(small_scan, tmp_path, **tags)
    (series,) = find_series_in(tmp_path)
    assert repr(series) == "Series(patient P1, study of 20240105, series 5 (t2 … …))"


def test_dicomdir_is_ignored(small_scan, tmp_path):
    write_series(small_scan, tmp_path / "DICOM", StudyID="1")
    subprocess.run([require_executable("dcmmkdir"), "+r", "+I", "DICOM"], cwd=tmp_path, check=True)
    assert find_series([tmp_path / "DICOMDIR"], lambda path, error: pytest.fail(str(error))) == []


def map_real_world_values(slope, unit):
    units = [create_dataset(CodeValue=unit, CodingSchemeDesignator="UCUM")]
    mapping = create_dataset(RealWorldValueSlope=slope, RealWorldValueIntercept=0.0, MeasurementUnitsCodeSequence=units)
    return {"RealWorldValueMappingSequence": [mapping]}


@pytest.mark.parametrize(
    ("tags", "scale"),
    [
        ({}, 1),
        ({"RescaleSlope": 2, "RescaleType": "US"}, 2),
        ({"RescaleSlope": 0.002, "RescaleType": "10^-3 mm^2/s"}, 2),
        ({"SeriesDescription": "Apparent Diffusion Coefficient (mm2/s)", "ImageType": ["DERIVED", "SECONDARY"]}, 1),
        (map_real_world_values(3e-6, "mm2/s"), 3),
        (map_real_world_values(0.004, "um2/ms") | {"RescaleSlope": 9}, 4),
    ],
)
def test_adc_series_is_found_and_scaled(small_scan, tmp_path, tags, scale):
    write_series(small_scan, tmp_path)
    write_series(small_scan, tmp_path, **ADC_TAGS | tags)
    write_series(small_scan, tmp_path, SeriesNumber=9, SeriesDescription="Exponential ADC")
    write_series(small_scan, tmp_path, **ADC_TAGS | {"SeriesNumber": 10, "StudyDate": "20250101"})
    found = find_series_in(tmp_path)
    adc = find_adc_series(next(series for series in found if series.number == 5), found)
    assert adc.number == 8
    np.testing.assert_allclose(read_adc_series(adc).array, small_scan.array * scale, rtol=1e-5)


def test_adc_series_in_another_frame_of_reference_is_refused(small_scan, tmp_path):
    (t2,) = find_series(write_series(small_scan, tmp_path))
    assert find_adc_series(t2, [t2]) is None
    with pytest.raises(InputError, match="another FrameOfReferenceUID"):
        find_adc_series(t2, find_series(write_series(small_scan, tmp_path, FrameOfReferenceUID="1.2", **ADC_TAGS)))


@pytest.mark.parametrize("number", [6, 10])
def test_volume_equals_the_conversion_by_dcm2niix(data, tmp_path, number):
    directory = next((data / "dicom/ProstateX-0001").glob(f"{number}.*"))
    subprocess.run(
        [require_executable("dcm2niix"), "-o", tmp_path, "-f", "converted", directory], check=True, capture_output=True
    )
    direct, converted = read_t2(directory).lps, read_volume(tmp_path / "converted.nii").lps
    assert np.array_equal(direct.array, converted.array)
    np.testing.assert_allclose(direct.affine, converted.affine, atol=1e-2)
