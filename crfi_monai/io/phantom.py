"""Synthetic T2 scans of a pelvis with known zones, for the demo and the tests."""

from pathlib import Path

import numpy as np
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from crfi_monai.io import Volume, write_volume
from crfi_monai.io.atomic import write_json
from crfi_monai.io.volume import LPS_TO_RAS
from crfi_monai.labels import PZ, TZ

Triple = tuple[float, float, float]


def make_phantom(
    seed: int, *, shape: tuple[int, int, int] = (192, 192, 20), spacing: Triple = (0.7, 0.7, 3.6), size: float = 1.0
) -> tuple[Volume, Volume]:
    """Return a tilted axial scan and its labels.

    Args:
        seed: determines the anatomy, the noise and the tilt.
        shape: the number of voxels along each axis.
        spacing: the voxel size in millimetres.
        size: the linear scale of a gland of about 40 mL.
    """
    random = np.random.default_rng(seed)
    offsets = [(np.arange(count) - (count - 1) / 2) * step for count, step in zip(shape, spacing, strict=True)]
    # Millimetres from the gland's centre, towards the patient's left, posterior and superior.
    x, y, z = (axis - random.uniform(-5, 5) for axis in np.meshgrid(*offsets, indexing="ij", sparse=True))

    def create_texture(sigma_mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), sigma_mm / np.array(spacing))
        return np.asarray(field / field.std())

    perturbation = 0.05 * create_texture(6)

    def create_ellipsoid(centre: Triple, radii: Triple, scale: float = 1.0) -> np.ndarray:
        terms = [
            ((axis / scale - offset) / radius) ** 2
            for axis, offset, radius in zip((x, y, z), centre, radii, strict=True)
        ]
        return np.asarray(sum(terms) + perturbation < 1)

    size *= random.uniform(0.9, 1.15)
    tz = create_ellipsoid((0, -4, 2), (random.uniform(16, 20), random.uniform(13, 16), 19), size)
    pz = create_ellipsoid((0, 2, -1), (25, 18, 20), size) & ~tz & (y > -7 * size)
    rectum = (0, 20 * size + 15, 0)
    muscle = np.zeros(shape, bool)
    for side in (-1, 1):
        muscle |= create_ellipsoid((side * (25 * size + 24), 0, 0), (11, 38, 70))
        muscle |= create_ellipsoid((side * (25 * size + 6), 12, -14), (3.5, 28, 30))
        muscle |= create_ellipsoid((side * 55, 20 * size + 50, 0), (38, 20, 90))

    image = 0.68 + 0.09 * create_texture(1.2)
    for tissue, intensity in (
        (muscle, 0.12 + 0.03 * create_texture(0.8)),
        (create_ellipsoid((0, -18 * size - 24, -10), (34, 9, 22)), 0.42 + 0.04 * create_texture(1)),
        (create_ellipsoid((0, -14, 21 * size + 22), (34, 32, 24)), 0.17),
        (create_ellipsoid((0, -14, 21 * size + 22), (29, 27, 19)), 0.95),
        (create_ellipsoid(rectum, (15, 13, 200)), 0.16),
        (create_ellipsoid(rectum, (10, 8, 200)), 0.25 + 0.12 * create_texture(1.5)),
        (ndimage.binary_dilation(pz | tz, np.ones((3, 3, 1))), 0.22),
        (pz, random.uniform(0.62, 0.85) + 0.08 * create_texture(1.2)),
        (tz, 0.22),
        (ndimage.binary_erosion(tz, np.ones((5, 5, 1))), random.uniform(0.33, 0.43) + 0.1 * create_texture(1.3)),
    ):
        image = np.where(tissue, intensity, image)
    image = ndimage.gaussian_filter(image, (0.7, 0.7, 0.2)) * np.exp(random.uniform(-0.003, 0.003) * y)
    image = np.hypot(image + random.normal(0, 0.02, shape), random.normal(0, 0.02, shape))

    affine = np.eye(4)
    affine[:3, :3] = euler2mat(*np.radians(random.uniform([-3, -3, 5], [3, 3, 18]))) * spacing
    affine[:3, 3] = random.uniform(-30, 30, 3) - affine[:3, :3] @ (np.array(shape) - 1) / 2
    scan = Volume((700 * image).astype(np.int16), LPS_TO_RAS @ affine, f"phantom {seed}")
    return scan, scan.with_array((PZ * pz + TZ * tz).astype(np.uint8))


def write_phantom_dataset(directory: Path, training: int, test: int = 0) -> None:
    """Write `training` and `test` phantoms to `directory`, in the Decathlon's layout."""
    for seed in range(training + test):
        split = "Tr" if seed < training else "Ts"
        for kind, volume in zip(("images", "labels"), make_phantom(seed), strict=True):
            write_volume(volume, directory / f"{kind}{split}" / f"phantom_{seed:02d}.nii.gz")
    write_json(directory / "dataset.json", {"name": "Phantoms", "labels": {"0": "background", "1": "PZ", "2": "TZ"}})
