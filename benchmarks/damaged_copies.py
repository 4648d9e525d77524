"""Damaged copies of a scan, in memory and as files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

from crfi_monai.io import Volume, write_volume


def create_bad_slice_copies(scan: Volume, gland: np.ndarray) -> Iterator[tuple[str, Volume]]:
    """Yield copies of an LPS `scan` in which the middle slice of the boolean `gland` is damaged."""
    index = int(np.median(np.flatnonzero(gland.any((0, 1)))))
    rows = np.arange(scan.array.shape[1])
    damages: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "zero": lambda pixels: pixels * 0,
        "NaN": lambda pixels: pixels * np.nan,
        "a tenth as bright": lambda pixels: pixels / 10,
        "three times as bright": lambda pixels: pixels * 3,
        "with blank stripes": lambda pixels: pixels * (rows // 4 % 2),
        "with a k-space spike": lambda pixels: np.abs(pixels + pixels.mean() * np.sin(rows)),
    }
    for name, damage in damages.items():
        array = scan.array.astype(np.float32)
        array[:, :, index] = damage(array[:, :, index])
        yield f"One slice {name}", scan.with_array(array)


def create_damaged_copies(scan: Volume, gland: np.ndarray) -> Iterator[tuple[str, Volume]]:
    """Yield copies of an LPS `scan` with a wrong slice order, geometry or background. `gland` is boolean."""
    array, (width, height, thickness) = scan.array, scan.spacing
    indices = list(range(array.shape[2]))

    def scale_grid(voxels: np.ndarray, factors: Sequence[float]) -> Volume:
        return Volume(voxels, scan.affine @ np.diag([*factors, 1]), scan.source)

    yield "Slices even, then odd", scan.with_array(array[:, :, indices[::2] + indices[1::2]])
    yield "Slices in text order", scan.with_array(array[:, :, sorted(indices, key=lambda index: str(index + 1))])
    yield "Every slice twice", scan.with_array(array.repeat(2, axis=2))
    yield "Every second slice only", scan.with_array(array[:, :, ::2])
    yield "Every third slice only", scan.with_array(array[:, :, ::3])
    yield "Every third slice, at its true spacing", scale_grid(array[:, :, ::3], (1, 1, 3))
    yield "Slice spacing reset to 1 mm", scale_grid(array, (1, 1, 1 / thickness))
    yield "Pixel size reset to 1 mm", scale_grid(array, (1 / width, 1 / height, 1))
    yield "Both reset to 1 mm", scale_grid(array, (1 / width, 1 / height, 1 / thickness))
    yield "Flipped head to foot", scale_grid(array, (1, 1, -1))
    yield "Flipped front to back", scale_grid(array, (1, -1, 1))
    yield "Flipped left to right", scale_grid(array, (-1, 1, 1))
    yield "Flipped both head to foot and front to back", scale_grid(array, (1, -1, -1))
    distances = ndimage.distance_transform_edt(~gland, scan.spacing)
    yield "Masked beyond 5 mm of the gland", scan.with_array(array * (distances <= 5))
    shear = np.eye(4)
    shear[1, 2] = np.tan(np.radians(15)) * thickness / height
    yield "Sheared by 15°", Volume(array, scan.affine @ shear, scan.source)


def write_damaged_files(scan: Volume, directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield copies of an LPS `scan` whose file header or name is unusual."""
    array = np.asarray(scan.array, "<f4")
    size = " ".join(map(str, array.shape))

    def write_raw(name: str, header: str) -> Path:
        (directory / name).write_bytes(header.encode() + array.tobytes("F"))
        return directory / name

    nrrd = f"NRRD0004\ntype: float\ndimension: 3\nsizes: {size}\nendian: little\nencoding: raw\n"
    yield "NRRD without geometry", write_raw("bare.nrrd", f"{nrrd}\n")
    *directions, origin = ("({},{},{})".format(*column / 10) for column in scan.affine[:3].T)
    geometry = f"space: right-anterior-superior\nspace directions: {' '.join(directions)}\nspace origin: {origin}\n"
    yield "NRRD in cm", write_raw("cm.nrrd", f'{nrrd}{geometry}space units: "cm" "cm" "cm"\n\n')
    mha = f"ObjectType = Image\nNDims = 3\nDimSize = {size}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    yield "MHA without geometry", write_raw("bare.mha", mha)

    image = nibabel.Nifti1Image(array, scan.affine)
    image.set_qform(scan.affine, code=1)
    image.set_sform(nibabel.affines.from_matvec(np.eye(3), [12, 0, 0]) @ scan.affine, code=2)
    nibabel.save(image, directory / "forms.nii")
    yield "qform and sform 12 mm apart", directory / "forms.nii"
    nibabel.Nifti1Pair(array, scan.affine).to_filename(directory / "pair.hdr")
    yield "NIfTI pair", directory / "pair.hdr"
    nibabel.AnalyzeImage(array, scan.affine).to_filename(directory / "analyze.hdr")
    yield "Analyze 7.5", directory / "analyze.hdr"


def write_misnamed_files(scan: Volume, directory: Path) -> list[Path]:
    """Write `scan` as `t2.nii` and under the names of series that must be skipped. Return the latter paths."""
    names = ["dADC_402", "Apparent_Diffusion_Coefficient_(mm2_s)_901", "CALC_BVAL", "TRACE", "series_7"]
    names.append("sub-01_acq-sag_T2w")
    paths = [directory / f"{name}.nii" for name in names]
    for path in (directory / "t2.nii", *paths):
        write_volume(scan, path)
    (directory / "series_7.bval").write_text("0 800\n")
    return paths
