"""Small scans, and a mask provider that segments them by thresholding in a millisecond."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from crfi_monai import __version__
from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import FlagCode, QualityFlag
from crfi_monai.analysis.measurements import find_cut_off_sides
from crfi_monai.analysis.quality import apply_confidence_threshold
from crfi_monai.errors import NoProstateError
from crfi_monai.io import Volume, read_volume, write_volume
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.pipelines.cohort import Cohort
from crfi_monai.pipelines.providers import ProvidedMask
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.records import Origin, Provenance
from crfi_monai.results.store import ResultStore

SHAPE = (40, 40, 16)
AFFINE = np.diag([-2.0, -2.0, 4.0, 1.0])
VOXEL_ML = 0.016
_LEVEL = 1000
_COHORT_OPTIONS = ("psa", "lesions", "overwrite", "replace_changed_scans", "shard", "on_outcome")


def create_mask(seed=0):
    """Return an ellipsoidal gland with a posterior PZ. Its width depends on `seed`."""
    x, y, z = np.indices(SHAPE) - np.reshape(SHAPE, (3, 1, 1, 1)) / 2
    gland = (x / (10 + seed % 8 * 0.5)) ** 2 + (y / 9) ** 2 + (z / 4.6) ** 2 < 1
    return Volume((gland * np.where(y > 3, 1, 2)).astype(np.uint8), AFFINE)


def create_scan(seed=0):
    noise = np.random.default_rng(seed).integers(200, _LEVEL, SHAPE)
    return Volume((create_mask(seed).array.astype(np.int16) * _LEVEL + noise).astype(np.int16), AFFINE)


def write_scan(path, seed=0):
    write_volume(create_scan(seed), Path(path))
    return path


def clear_slices(mask, count=1):
    """Return `mask` without its first `count` non-empty slices."""
    array = mask.array.copy()
    array[..., np.flatnonzero(array.any((0, 1)))[:count]] = 0
    return mask.with_array(array)


def edit_mask_file(path, count=1):
    """Correct a mask file as a user would, and return the new mask."""
    mask = clear_slices(read_volume(path), count)
    write_labels(mask, path, LabelScheme())
    return mask


def measure_volume(mask):
    return round(np.count_nonzero(mask.array) * mask.voxel_ml, 1)


@dataclass
class ThresholdMasks:
    """A `MaskProvider` for the scans of `create_scan`. `calls` lists the sources that it has segmented."""

    model_id: str = "threshold"
    scheme: LabelScheme = field(default_factory=LabelScheme)
    confidence: float = 0.95
    thresholds: Thresholds = field(default_factory=Thresholds)
    max_workers: int = 1
    calls: list[str] = field(default_factory=list)

    def get_provenance(self, source):
        return Provenance(Origin.MODEL, self.model_id, thresholds=self.thresholds, software_version=__version__)

    def __call__(self, source, scan):
        self.calls.append(source.name)
        mask = scan.with_array((scan.array // _LEVEL).astype(np.uint8))
        if not mask.array.any():
            raise NoProstateError(f"{scan.source}: no prostate was found.")
        if len(self.scheme.classes) == 3:
            mask.array[19:21, 17:19][mask.array[19:21, 17:19] > 0] = 3

        def get_probability(name):
            return scan.with_array(self.scheme.get_structure(name).select(mask.array).astype(np.float32))

        volumes = {each.name: each.select(mask.array).sum() * mask.voxel_ml for each in self.scheme.structures}
        intervals = {name: (0.9 * volume, 1.2 * volume) for name, volume in volumes.items()}
        sides = tuple(find_cut_off_sides(mask))
        cut_off = [QualityFlag(FlagCode.CUT_OFF, {"sides": sides})] if sides else []
        flags = apply_confidence_threshold(cut_off, self.confidence, self.thresholds)
        return ProvidedMask(mask, self.scheme, flags, self.confidence, intervals, get_probability=get_probability)


def run_cohort(inputs, output, provider=None, formats=(), **options):
    """Do what `segment_cohort` does, with `provider` in place of a model. `output` is a path or a store."""
    store = output if isinstance(output, ResultStore) else None
    cohort_options = {name: options.pop(name) for name in _COHORT_OPTIONS if name in options}
    request = OutputRequest.from_options(store.directory if store else output, formats, **options)
    inputs = inputs if isinstance(inputs, list) else [inputs]
    cohort = Cohort(inputs, store or ResultStore(request.directory), request, **cohort_options)
    with cohort.discover_inputs() as plan:
        return cohort.run(plan, provider or ThresholdMasks())


def list_statuses(result):
    return [outcome.status.value for outcome in result.outcomes]


def read_table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_rows(directory):
    """Return the rows of `measurements.csv` by case."""
    return {row["case"]: row for row in read_table(directory / "measurements.csv")}


def read_backups(directory):
    """Return the arrays of the masks that the store has backed up."""
    paths = (directory / ".crfi/backups").rglob("[!.]*")
    return [read_volume(path).array for path in paths if path.name.endswith((".nii.gz", ".nrrd", ".mha"))]


def read_column(directory, column):
    return {case: row[column] for case, row in read_rows(directory).items()}
