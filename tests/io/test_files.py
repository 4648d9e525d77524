import gzip
import os
import re
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK

from crfi_monai.errors import InputError
from crfi_monai.io import as_volume, read_volume, write_volume
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.sitk import to_sitk
from crfi_monai.io.volume import LPS_TO_RAS


def assert_same_volume(volume, expected):
    assert np.array_equal(volume.array, expected.array)
    np.testing.assert_allclose(volume.affine, expected.affine, atol=1e-3)


def convert_with_itk(source, target, *, compress=False):
    SimpleITK.WriteImage(SimpleITK.ReadImage(str(source)), str(target), useCompression=compress)
    return target


def edit_header(path, pattern, replacement):
    content, count = re.subn(pattern, replacement, path.read_bytes(), count=1)
    assert count == 1
    path.write_bytes(content)


@pytest.fixture
def nifti(cropped, tmp_path):
    nibabel.save(nibabel.Nifti1Image(cropped.scan.array, cropped.scan.affine), tmp_path / "scan.nii.gz")
    return tmp_path / "scan.nii.gz"


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".NII.GZ", ".nrrd", ".NRRD", ".nhdr", ".mha", ".mhd"])
def test_every_format_gives_the_same_volume(cropped, nifti, tmp_path, extension):
    directory = tmp_path / "prostáta v1.2"
    directory.mkdir()
    path = convert_with_itk(nifti, directory / f"é 1.5T{extension.lower()}").rename(directory / f"é 1.5T{extension}")
    assert_same_volume(read_volume(path), cropped.scan)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
def test_itk_reads_the_written_geometry(cropped, tmp_path, extension):
    write_volume(cropped.labels, tmp_path / f"mask{extension}")
    image = SimpleITK.ReadImage(str(tmp_path / f"mask{extension}"))
    expected = (LPS_TO_RAS @ cropped.scan.affine @ [9, 20, 3, 1])[:3]
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint([9, 20, 3]), expected, atol=1e-3)
    assert np.array_equal(SimpleITK.GetArrayFromImage(image).T, cropped.labels.array)


@pytest.mark.parametrize(("qform", "sform"), [(1, 0), (0, 1), (1, 2)])
def test_either_form_locates_the_scan_and_is_preserved(cropped, tmp_path, qform, sform):
    image = nibabel.Nifti1Image(cropped.scan.array, None)
    image.set_qform(cropped.scan.affine if qform else None, qform)
    image.set_sform(cropped.scan.affine if sform else None, sform)
    nibabel.save(image, tmp_path / "scan.nii")
    write_volume(read_volume(tmp_path / "scan.nii").with_array(cropped.labels.array), tmp_path / "mask.nii")
    assert_same_volume(read_volume(tmp_path / "mask.nii"), cropped.labels)
    header = nibabel.load(tmp_path / "mask.nii").header
    assert (header["qform_code"], header["sform_code"], header.get_data_dtype()) == (qform, sform, np.uint8)


def test_slope_and_metres_are_applied(cropped, tmp_path):
    image = nibabel.Nifti1Image(cropped.scan.array, np.diag([1e-3, 1e-3, 1e-3, 1]) @ cropped.scan.affine)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(2, 10)
    nibabel.save(image, tmp_path / "scan.nii")
    assert_same_volume(read_volume(tmp_path / "scan.nii"), cropped.scan.with_array(cropped.scan.array * 2 + 10))


@pytest.mark.parametrize("name", ["scan.hdr", "scan.img"])
def test_nifti_pair_is_read_and_analyze_is_refused(cropped, tmp_path, name):
    nibabel.save(nibabel.Nifti1Pair(cropped.scan.array, cropped.scan.affine), tmp_path / "scan.hdr")
    scan = read_volume(tmp_path / name)
    write_volume(scan, tmp_path / "copy.nii.gz")
    assert_same_volume(read_volume(tmp_path / "copy.nii.gz"), cropped.scan)
    nibabel.save(nibabel.AnalyzeImage(cropped.scan.array, cropped.scan.affine), tmp_path / "scan.hdr")
    with pytest.raises(InputError, match=r"Analyze 7\.5"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(
    ("extension", "pattern", "replacement"),
    [
        (".nrrd", rb"(?s)space: .*?\n(sizes.*?\n).*?space origin.*?\n", rb"\1encoding: raw\nendian: little\n"),
        (
            ".nrrd",
            rb"(?s)space: .*?\n(sizes.*?\n).*?space origin.*?\n",
            rb"\1spacings: 0.7 0.8 3.6\nencoding: raw\nendian: little\n",
        ),
        (".nrrd", rb"space: .*\n", b"space dimension: 3\n"),
        (".mha", rb"(?s)TransformMatrix.*?(ElementSpacing)", rb"\1"),
        (".mha", rb"ElementSpacing.*\n", b""),
    ],
)
def test_header_without_orientation_or_spacing_is_refused(nifti, tmp_path, extension, pattern, replacement):
    path = convert_with_itk(nifti, tmp_path / f"scan{extension}")
    edit_header(path, pattern, replacement)
    with pytest.raises(InputError, match="no patient orientation or no voxel spacing"):
        read_volume(path)


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1), ("cm", 10), ("m", 1000)])
def test_nrrd_length_units_are_converted(cropped, nifti, tmp_path, unit, scale):
    path = convert_with_itk(nifti, tmp_path / "scan.nrrd")
    edit_header(path, b"space origin", f'space units: "{unit}" "{unit}" "{unit}"\nspace origin'.encode())
    np.testing.assert_allclose(read_volume(path).affine[:3] / scale, cropped.scan.affine[:3], atol=1e-3)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("volume_count", [1, 2])
def test_first_volume_of_a_4d_file_is_the_t2(cropped, tmp_path, volume_count, extension):
    stack = np.stack([cropped.scan.array, cropped.scan.array[::-1]][:volume_count], -1)
    nibabel.save(nibabel.Nifti1Image(stack, cropped.scan.affine), path := tmp_path / "4d.nii.gz")
    if extension != ".nii.gz":
        path = convert_with_itk(path, tmp_path / f"4d{extension}")
    assert_same_volume(read_volume(path), cropped.scan)


def test_in_memory_images_are_converted(cropped, nifti):
    from monai.transforms import LoadImage

    for image in (
        nibabel.load(nifti),
        SimpleITK.ReadImage(str(nifti)),
        to_sitk(cropped.scan),
        LoadImage(reader="NibabelReader")(nifti),
        LoadImage(reader="NibabelReader", ensure_channel_first=True)(nifti),
    ):
        assert_same_volume(as_volume(image), cropped.scan)
    with pytest.raises(InputError, match="unsupported type ndarray"):
        as_volume(cropped.scan.array)


def test_itk_image_is_converted(cropped):
    import itk

    image = itk.image_from_array(np.ascontiguousarray(cropped.scan.array.T))
    affine = LPS_TO_RAS @ cropped.scan.affine
    image.SetSpacing(cropped.scan.spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(affine[:3, :3] / cropped.scan.spacing)))
    assert_same_volume(as_volume(image), cropped.scan)


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: content[: len(content) * 3 // 4], "truncated"),
        (lambda content: content[:60], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS pointer"),
    ],
)
def test_damaged_files_are_refused(nifti, tmp_path, extension, compress, corrupt, cause):
    path = convert_with_itk(nifti, tmp_path / f"damaged{extension}", compress=compress)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=f"damaged.*{cause}"):
        read_volume(path)


def test_gzip_checksum_is_verified(nifti):
    content = bytearray(gzip.compress(gzip.decompress(nifti.read_bytes()), compresslevel=0))
    content[len(content) // 2] ^= 0x40
    nifti.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_volume(nifti)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("shape", [(32, 32), (1, 32, 32)])
def test_single_slice_is_refused(tmp_path, extension, shape):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.ones(shape, np.float32)), str(tmp_path / f"slice{extension}"))
    with pytest.raises(InputError, match="whole stack of slices"):
        read_volume(tmp_path / f"slice{extension}")


def test_nifti_without_orientation_is_refused(cropped, tmp_path):
    nibabel.save(nibabel.Nifti1Image(cropped.scan.array, None), tmp_path / "scan.nii")
    with pytest.raises(InputError, match="orientation is unknown"):
        read_volume(tmp_path / "scan.nii")


def test_oversized_header_is_refused(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 3000))
    header.set_sform(np.eye(4), 1)
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 3000\nencoding: raw\n\n"
    )
    for name in ("huge.nii.gz", "huge.nrrd"):
        with pytest.raises(InputError, match="30000×30000×3000 voxels, over the limit"):
            read_volume(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject such names")
def test_path_that_itk_cannot_encode_is_refused(nifti, tmp_path):
    path = convert_with_itk(nifti, tmp_path / "scan.mha").rename(tmp_path / os.fsdecode(b"M\xfcller.mha"))
    with pytest.raises(InputError, match="not valid UTF-8"):
        read_volume(path)


def test_formats_import_only_their_own_library(nifti, tmp_path):
    code = (
        "import sys; from crfi_monai.io import read_volume\n"
        "read_volume(sys.argv[1]); assert 'SimpleITK' not in sys.modules\n"
        "read_volume(sys.argv[2]); assert 'itk' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, nifti, convert_with_itk(nifti, tmp_path / "scan.mha")], check=True)


def test_failed_write_preserves_the_existing_file(tmp_path):
    (tmp_path / "result.txt").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_path(tmp_path / "result.txt") as temporary_path:
        temporary_path.write_text("incomplete")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
