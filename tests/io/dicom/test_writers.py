import subprocess
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from crfi_monai.errors import InputError
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.dicom.derived import MaskProvenance
from crfi_monai.io.dicom.pixels import read_series
from crfi_monai.io.dicom.rtstruct_writer import write_rtstruct
from crfi_monai.io.dicom.seg_writer import write_seg
from crfi_monai.io.dicom.series import find_series
from crfi_monai.io.labels import read_labels
from crfi_monai.labels import DEFAULT_SCHEME, LabelScheme
from tests.support import require_executable
from tests.support.dicom import create_enhanced_image, create_slices, write_images, write_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
ROI_NAMES = {"pz": "PZ", "tz": "TZ", "gland": "Prostate"}
PROVENANCE = MaskProvenance("0123456789abcdef", confidence=0.874, flags=("low confidence", "slice 9 is dark"))
REAL_SERIES = {
    "siemens": "dicom/ProstateX-0001/6.*/*",
    "ge": "dicom/QIN-PROSTATE-001/ADC/*",
    "enhanced philips": "enhanced-mr/philips.dcm",
    "enhanced siemens": "enhanced-mr/siemens-xa30.dcm",
}


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def create_ring_mask(scan):
    """Return an ellipsoidal TZ inside a shell of PZ that is thickest posteriorly."""
    indices = np.ogrid[tuple(map(slice, scan.array.shape))]
    x, y, z = (
        (index - size / 2) * step for index, size, step in zip(indices, scan.array.shape, scan.spacing, strict=True)
    )
    tz, gland = x**2 + (y + 2) ** 2 + z**2 < 13**2, x**2 + y**2 + z**2 < 20**2
    return scan.with_array((gland.astype(np.uint8) + tz).astype(np.uint8))


def write_both(mask, series, directory, scheme=DEFAULT_SCHEME):
    write_seg(mask, series, directory / "seg.dcm", scheme, PROVENANCE)
    write_rtstruct(mask, series, directory / "rtstruct.dcm", scheme, PROVENANCE)
    return directory / "seg.dcm", directory / "rtstruct.dcm"


def get_validation_errors(path):
    report = subprocess.run([require_executable("dciodvfy"), path], capture_output=True, check=False).stderr
    return [line for line in report.decode(errors="replace").splitlines() if "Error" in line]


def get_source_position(reference, sources):
    image = sources[reference.ReferencedSOPInstanceUID]
    if "ReferencedFrameNumber" in reference:
        image = image.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1].PlanePositionSequence[0]
    return np.array(image.ImagePositionPatient, float)


@pytest.fixture(scope="module", params=["classic", "enhanced", "two enhanced files", *REAL_SERIES])
def written(request, tmp_path_factory, cropped):
    """A series with its SEG and RTSTRUCT. The synthetic ones are tilted and de-identified."""
    directory = tmp_path_factory.mktemp("written")
    if request.param in REAL_SERIES:
        paths = sorted(request.getfixturevalue("data").glob(REAL_SERIES[request.param]))
    else:
        images = create_slices(cropped.scan)
        if request.param != "classic":
            parts = [images[::-1]] if request.param == "enhanced" else [images[::2], images[1::2]]
            images = list(map(create_enhanced_image, parts))
        paths = write_images(images, directory / "images")
    series = find_series(paths)[0]
    mask = create_ring_mask(read_series(series))
    seg, rtstruct = write_both(mask, series, directory)
    sources = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, paths)}
    return SimpleNamespace(directory=directory, paths=paths, mask=mask, sources=sources, seg=seg, rtstruct=rtstruct)


def test_dcmtk_reads_the_seg_frames_as_the_mask(written):
    command = [require_executable("dcmdump"), "+W", written.directory, written.seg]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    seg = pydicom.dcmread(written.seg, stop_before_pixels=True)
    bits = np.unpackbits(np.fromfile(written.directory / "seg.dcm.0.raw", np.uint8), bitorder="little")
    frames = bits[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    segments = np.zeros((3, *written.mask.array.shape), bool)
    for pixels, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        position = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        np.testing.assert_allclose(position, get_source_position(reference, written.sources))
        index = np.linalg.solve(written.mask.affine, [*position * [-1, -1, 1], 1])[2]
        segments[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1, ..., round(index)] = pixels.T
    assert np.array_equal(segments, [structure.select(written.mask.array) for structure in DEFAULT_SCHEME.structures])


def test_seg_is_read_back_exactly(written):
    assert np.array_equal(read_labels(written.seg, grid=written.mask).volume.array, written.mask.array)
    assert np.array_equal(align_labels(read_labels(written.seg).volume, written.mask).array, written.mask.array)


def test_rtstruct_is_read_back(written):
    on_grid = read_labels(written.rtstruct, grid=written.mask).volume
    without_grid = align_labels(read_labels(written.rtstruct).volume, written.mask)
    for mask in (on_grid, without_grid):
        for structure in DEFAULT_SCHEME.structures:
            assert compute_dice(structure.select(mask.array), structure.select(written.mask.array)) >= 0.995


@pytest.mark.parametrize("written", ["classic", "siemens"], indirect=True)
def test_plastimatch_fills_the_contours_as_the_mask(written):
    command = [require_executable("plastimatch"), "convert", "--input", written.rtstruct]
    command += ["--referenced-ct", written.paths[0].parent, "--output-prefix", written.directory / "rt"]
    subprocess.run([*command, "--prefix-format", "nii.gz"], check=True, capture_output=True)
    for structure in DEFAULT_SCHEME.structures:
        filled = read_volume(written.directory / "rt" / f"{ROI_NAMES[structure.name]}.nii.gz")
        assert compute_dice(align_labels(filled, written.mask).array > 0, structure.select(written.mask.array)) >= 0.98


def test_contours_lie_on_the_referenced_images(written):
    normal = np.cross(*(written.mask.affine[:3, :2] / written.mask.spacing[:2]).T) * [-1, -1, 1]
    contours = [
        contour for roi in pydicom.dcmread(written.rtstruct).ROIContourSequence for contour in roi.ContourSequence
    ]
    assert len(contours) > 20
    for contour in contours:
        position = get_source_position(contour.ContourImageSequence[0], written.sources)
        assert np.abs((np.array(contour.ContourData, float).reshape(-1, 3) - position) @ normal).max() < 0.01


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
def test_objects_are_valid_coded_and_in_the_source_study(written, kind):
    path = getattr(written, kind)
    assert get_validation_errors(path) == []
    derived, source = pydicom.dcmread(path), next(iter(written.sources.values()))
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "PatientName"):
        assert derived.get(keyword) == source.get(keyword)
    for code in (b"279706003", b"399384005", b"41216001"):
        assert code in path.read_bytes()
    assert derived.SeriesDescription == "Prostate zones (research use only), confidence 0.87, FLAGGED"
    description = derived.get("StructureSetDescription") or derived.SegmentSequence[0].SegmentDescription
    assert "Confidence 0.87. Flags: low confidence; slice 9 is dark." in description
    assert PROVENANCE.model_id.encode() in path.read_bytes()


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "10:15:00", "StudyDate": "2024.01.05"},
        {"SliceThickness": None, "AccessionNumber": "x" * 20, "PatientAge": "67"},
        {"SliceThickness": "", "PatientName": "Anonymous", "SOPClassUID": "1.3.6.1.4.1.9590.100.1.2.77"},
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
        {"LossyImageCompression": "01"},
        {"LossyImageCompression": "01", "LossyImageCompressionRatio": 8, "LossyImageCompressionMethod": "ISO_10918_1"},
        {"PatientName": None, "StudyTime": None, "SeriesNumber": None, "PatientIdentityRemoved": "YES"},
    ],
)
def test_invalid_source_attributes_give_valid_objects(small_scan, tmp_path, tags):
    (series,) = find_series(write_series(small_scan, tmp_path / "images", **tags))
    array = np.zeros(small_scan.array.shape, np.uint8)
    array[2:12, 2:6, 3:6], array[2:12, 6:10, 3:6] = 2, 1
    mask = read_series(series).with_array(array)
    for path in write_both(mask, series, tmp_path):
        assert get_validation_errors(path) == []
        assert pydicom.dcmread(path).PatientName == (tags.get("PatientName", "Müller^Testname") or "")
        assert np.array_equal(read_labels(path, grid=mask).volume.array, array)


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": "A\\B"},
        {"PatientID": "x" * 70, "PatientName": "A\\B"},
        {"StudyInstanceUID": "3f9a-c1", "SeriesInstanceUID": "1.02.3", "FrameOfReferenceUID": "e1f0"},
    ],
)
def test_invalid_identifiers_are_preserved(cropped, tmp_path, tags):
    (series,) = find_series(paths := write_series(cropped.scan, tmp_path / "images", **tags))
    for path in write_both(cropped.labels, series, tmp_path):
        assert read_labels(path, grid=read_series(series)).annotated == ("pz", "tz")
        for keyword in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert pydicom.dcmread(path).get(keyword) == pydicom.dcmread(paths[0]).get(keyword)


@pytest.mark.parametrize("keyword", ["FrameOfReferenceUID", "StudyInstanceUID"])
def test_series_without_a_required_uid_is_refused(small_scan, tmp_path, keyword):
    (series,) = find_series(write_series(small_scan, tmp_path, **{keyword: None}))
    with pytest.raises(InputError, match=f"has no {keyword}"):
        write_both(small_scan, series, tmp_path)


def test_sheared_series_is_read_back(cropped, tmp_path):
    affine = cropped.scan.affine.copy()
    affine[:3, 2] += np.tan(np.radians(15)) * 3.6 * affine[:3, 1] / 0.8
    (series,) = find_series(write_series(Volume(cropped.scan.array, affine), tmp_path / "images"))
    mask = create_ring_mask(read_series(series))
    for path in write_both(mask, series, tmp_path):
        assert get_validation_errors(path) == []
        assert compute_dice(read_labels(path, grid=mask).volume.array == 1, mask.array == 1) >= 0.995


@pytest.fixture(scope="module")
def series(cropped, tmp_path_factory):
    return find_series(write_series(cropped.scan, tmp_path_factory.mktemp("series")))[0]


@pytest.mark.parametrize(
    "classes", [("gland",), ("pz", "tz", "urethra"), ("neurovascular_bundle_left", "neurovascular_bundle_right")]
)
def test_any_scheme_is_written_and_read_back(cropped, series, tmp_path, classes):
    array = np.zeros(cropped.scan.array.shape, np.uint8)
    for index in range(len(classes)):
        array[10:30, 40 - 10 * index : 50 - 10 * index, 2:6] = index + 1
    for path in write_both(cropped.scan.with_array(array), series, tmp_path, LabelScheme(classes)):
        assert get_validation_errors(path) == []
        labels = read_labels(path, LabelScheme(classes), grid=cropped.scan)
        assert np.array_equal(labels.volume.array, array)
        assert labels.annotated == classes
    names = [roi.ROIName for roi in pydicom.dcmread(path).StructureSetROISequence]
    assert len(set(names)) == len(names)
    assert max(map(len, names)) <= 16


def test_empty_mask_is_written_and_read_back(cropped, series, tmp_path):
    for path in write_both(cropped.scan.with_array(np.zeros_like(cropped.labels.array)), series, tmp_path):
        assert get_validation_errors(path) == []
        assert not read_labels(path, grid=cropped.scan).volume.array.any()


def test_mask_of_another_shape_is_refused(phantom, series, tmp_path):
    with pytest.raises(InputError, match="`mask` has shape"):
        write_both(phantom.labels, series, tmp_path)


def test_rtstruct_omits_specks(cropped, series, tmp_path):
    expected = np.zeros(cropped.scan.array.shape, np.uint8)
    expected[10:30, 10:30, 2:6] = 2
    array = expected.copy()
    array[15:17, 15:17, 3], array[40:42, 40:44, 3] = 0, 2
    write_rtstruct(cropped.scan.with_array(array), series, tmp_path / "rt.dcm", DEFAULT_SCHEME, PROVENANCE)
    assert np.array_equal(read_labels(tmp_path / "rt.dcm", grid=cropped.scan).volume.array, expected)


def test_probabilities_move_contours_but_not_the_enclosed_voxels(cropped, series, tmp_path):
    def get_probability(name):
        selected = DEFAULT_SCHEME.get_structure(name).select(cropped.labels.array)
        return cropped.scan.with_array(ndimage.gaussian_filter(selected.astype(np.float32), (1, 1, 0)))

    points = []
    for name, getter in (("stepped.dcm", None), ("smooth.dcm", get_probability)):
        write_rtstruct(cropped.labels, series, tmp_path / name, DEFAULT_SCHEME, PROVENANCE, getter)
        contours = pydicom.dcmread(tmp_path / name).ROIContourSequence[2].ContourSequence
        points.append(np.array(contours[len(contours) // 2].ContourData, float).reshape(-1, 3))
        mask = read_labels(tmp_path / name, grid=cropped.scan).volume.array
        assert compute_dice(mask == 1, cropped.labels.array == 1) >= 0.995
    stepped_length, smooth_length = (np.linalg.norm(ring - np.roll(ring, 1, 0), axis=1).sum() for ring in points)
    assert smooth_length < 0.98 * stepped_length
