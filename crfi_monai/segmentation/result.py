"""The result of segmenting one scan."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import QualityFlag
from crfi_monai.analysis.intervals import VolumeEstimate
from crfi_monai.analysis.measurements import Measurements, measure_gland
from crfi_monai.analysis.quality import assess_quality
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.segmentation.working_grid import Box, WorkingGrid

if TYPE_CHECKING:
    import nibabel
    import SimpleITK
    from monai.data import MetaTensor


@dataclass(frozen=True, eq=False)
class ProbabilityMaps:
    """(1 + classes, X, Y, Z) probabilities, background first, on a working grid."""

    grid: WorkingGrid
    values: np.ndarray

    @cached_property
    def native(self) -> tuple[Box, np.ndarray]:
        """The box in the scan's LPS view outside which all classes are 0, and their probabilities within it."""
        return self.grid.to_native(self.values[1:])

    def sum_classes(self, labels: Sequence[int]) -> Volume:
        """Return the total probability of the mask values `labels`, on the scan's grid."""
        box, foreground = self.native
        total = foreground[np.subtract(labels, 1)].sum(0).clip(0, 1)
        return self.grid.scan.with_array(self.grid.paste_box(box, total))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A `uint8` mask on its scan's own grid. `numpy.asarray` gives `array`.

    Args:
        scan: the scan as it was read.
        mask: 0 for background, then the classes of `scheme` from 1. By default, 1 is PZ and 2 is TZ.
        scheme: the meaning of the mask's values.
        confidence: the Dice that the model expects of its mask, or None for a mask that was read from a file.
        probabilities: what the mask was derived from, or None for a mask that was read from a file.
        thresholds: the model's confidence thresholds.
        dropped_ml: the volume of the confident components that postprocessing removed.
        volume_quantiles: the model's calibration of the volume intervals, by structure name.
    """

    scan: Volume
    mask: Volume
    scheme: LabelScheme = field(default_factory=LabelScheme)
    confidence: float | None = None
    probabilities: ProbabilityMaps | None = field(default=None, repr=False)
    thresholds: Thresholds = field(default_factory=Thresholds, repr=False)
    dropped_ml: float = field(default=0.0, repr=False)
    volume_quantiles: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def array(self) -> np.ndarray:
        """The mask, indexed in the file's own order, as nibabel does."""
        return self.mask.array

    @property
    def affine(self) -> np.ndarray:
        """Maps indices of `array` to RAS millimetres."""
        return self.mask.affine

    @property
    def classes(self) -> tuple[str, ...]:
        return self.scheme.classes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.mask.__array__(dtype, copy)

    @cached_property
    def measurements(self) -> Measurements:
        return measure_gland(self.mask, self.scan.content, scheme=self.scheme)

    @cached_property
    def volume_estimates(self) -> tuple[VolumeEstimate, ...]:
        """Each measured volume with its uncertainty. Empty without probabilities, or if the gland is cut off."""
        if self.probabilities is None:
            return ()
        values = self.probabilities.values
        foreground = values[1:, *(compute_bounding_box(values[0] < 1) or ())]
        return tuple(
            VolumeEstimate.from_probability(structure.name, volume, foreground[np.subtract(structure.values, 1)].sum(0))
            for structure in self.scheme.structures
            if (volume := self.measurements.volumes_ml.get(structure.name)) is not None
        )

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 90% interval in mL for a reader's volume of each structure that the model is calibrated for."""
        return {
            estimate.name: estimate.compute_interval(self.volume_quantiles[estimate.name])
            for estimate in self.volume_estimates
            if estimate.name in self.volume_quantiles and estimate.volume_ml > 0
        }

    @cached_property
    def flags(self) -> tuple[QualityFlag, ...]:
        """The reasons to inspect this result before using it."""
        return assess_quality(
            self.scan,
            self.mask,
            self.scheme,
            confidence=self.confidence,
            thresholds=self.thresholds,
            outlier_slices=self.probabilities.grid.outlier_slices if self.probabilities else None,
            dropped_ml=self.dropped_ml,
        )

    @property
    def doubts(self) -> tuple[str, ...]:
        """The messages of `flags`."""
        return tuple(flag.message for flag in self.flags)

    def probability(self, name: str) -> Volume:
        """Return the float32 probability of a class, such as `pz`, or of the whole `gland`, on the scan's grid."""
        structure = self.scheme.get_structure(name)
        if self.probabilities is None:
            raise InputError(f"{self.mask.source}: is a finished mask, which has no probabilities.")
        return self.probabilities.sum_classes(structure.values)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the mask as .nii.gz, .nii, .nrrd or .mha."""
        if Path(path).exists() and not overwrite:
            raise InputError(f"{path}: exists already. Name another file, or pass overwrite=True.")
        write_labels(self.mask, Path(path), self.scheme)

    def to_nibabel(self) -> "nibabel.Nifti1Image":
        from crfi_monai.io.nifti import to_nibabel

        return to_nibabel(self.mask.with_array(self.array.copy("K")))

    def to_sitk(self) -> "SimpleITK.Image":
        from crfi_monai.io.sitk import to_sitk

        return to_sitk(self.mask)

    def to_metatensor(self) -> "MetaTensor":
        """Return the mask as (1, I, J, K), with an affine to RAS, as `LoadImage(ensure_channel_first=True)` does."""
        from monai.data import MetaTensor

        return MetaTensor(self.array[None].copy(), affine=self.affine.copy(), meta={"space": "RAS"})  # type: ignore[arg-type]
