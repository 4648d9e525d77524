import csv
import os
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest

from crfi_monai.bundles import get_shipped_bundle
from crfi_monai.io import Volume
from crfi_monai.metrics import compute_dice, get_region_mask

CONFIGS = get_shipped_bundle() / "configs"
# Settings under which an epoch takes a fraction of a second.
TINY = {
    "encoder_weights": "none",
    "window": 32,
    "spacing": 2.5,
    "train#dataset#slabs_per_case": 4,
    "export_onnx": False,
}


def reorient_volume(volume, order, flips):
    """The same anatomy, stored with its axes in another order and direction."""
    image = nibabel.Nifti1Image(volume.array, volume.affine, dtype=volume.array.dtype)
    image = image.as_reoriented(np.column_stack([order, flips]))
    return Volume(np.asanyarray(image.dataobj), image.affine)


def crop_volume(volume, box):
    shift = np.eye(4)
    shift[:3, 3] = [span.start or 0 for span in box]
    return Volume(volume.array[box], volume.affine @ shift)


def compute_zone_dice(first, second):
    return [
        compute_dice(get_region_mask(np.asarray(first), zone), get_region_mask(np.asarray(second), zone))
        for zone in ("pz", "tz", "gland")
    ]


def build_bundle_command(run_id, config, **options):
    flags = [str(part) for key, value in options.items() for part in (f"--{key}", value)]
    return [sys.executable, "-m", "monai.bundle", "run", run_id, "--config_file", str(config), *flags]


def run_bundle(run_id, config, cwd=None, **options):
    return subprocess.run(
        build_bundle_command(run_id, config, **options), capture_output=True, text=True, cwd=cwd, check=False
    )


def read_measurements(directory):
    with (directory / "measurements.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def require_executable(name):
    """A program's path. Its absence fails CI, and skips elsewhere."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CRFI_REQUIRE_PROGRAMS") else pytest.skip)(f"needs {name}")
    return path
