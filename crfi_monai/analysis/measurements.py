"""The volumes and diameters that a radiology report gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from crfi_monai.analysis.geometry import crop_to_foreground
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme

ELLIPSOID_FACTOR = 0.52
# An apex or base that ends naturally on the last slice covers at most this fraction of the largest cross-section.
_MAX_END_AREA_FRACTION = 0.35
_WHOLE_VOLUME = (slice(None),) * 3
_ZONE_SCHEME = LabelScheme()


@dataclass(frozen=True)
class Measurements:
    """The sizes of one mask. All are None, and `volumes_ml` is empty, if the gland is absent or cut off.

    Args:
        volumes_ml: the volume of each structure of the label scheme, by name, including `gland`.
        width_mm: the largest left-right span on any axial slice.
        front_to_back_mm: the largest anteroposterior span on the mid-sagittal plane.
        length_mm: the largest craniocaudal span on the mid-sagittal plane.
    """

    volumes_ml: Mapping[str, float] = field(default_factory=dict, hash=False)
    width_mm: float | None = None
    front_to_back_mm: float | None = None
    length_mm: float | None = None

    @property
    def gland_ml(self) -> float | None:
        return self.volumes_ml.get("gland")

    @property
    def pz_ml(self) -> float | None:
        return self.volumes_ml.get("pz")

    @property
    def tz_ml(self) -> float | None:
        return self.volumes_ml.get("tz")

    @property
    def tz_fraction(self) -> float | None:
        return self.tz_ml / self.gland_ml if self.tz_ml is not None and self.gland_ml else None

    @property
    def ellipsoid_ml(self) -> float | None:
        if self.width_mm is None or self.front_to_back_mm is None or self.length_mm is None:
            return None
        return ELLIPSOID_FACTOR * self.width_mm * self.front_to_back_mm * self.length_mm / 1000

    def to_dict(self) -> dict[str, float | None]:
        """Return the values by column name: the standard columns, then `NAME_ml` for each further class."""
        return {
            "gland_ml": self.gland_ml,
            "pz_ml": self.pz_ml,
            "tz_ml": self.tz_ml,
            "tz_fraction": self.tz_fraction,
            "width_mm": self.width_mm,
            "front_to_back_mm": self.front_to_back_mm,
            "length_mm": self.length_mm,
            **{f"{name}_ml": volume for name, volume in self.volumes_ml.items()},
            "ellipsoid_ml": self.ellipsoid_ml,
        }

    @classmethod
    def from_dict(cls, columns: Mapping[str, float | None]) -> Self:
        """Invert `to_dict`. Version 1 result records hold the same columns."""
        volumes = {
            column.removesuffix("_ml"): value
            for column, value in columns.items()
            if column.endswith("_ml") and column != "ellipsoid_ml" and value is not None
        }
        return cls(volumes, columns.get("width_mm"), columns.get("front_to_back_mm"), columns.get("length_mm"))


def measure_gland(
    mask: Volume, content: tuple[slice, ...] = _WHOLE_VOLUME, *, scheme: LabelScheme = _ZONE_SCHEME
) -> Measurements:
    """Measure volumes by counting voxels, and diameters as PI-RADS 2.1 defines them, along the scan's own axes.

    Args:
        mask: the label map.
        content: the box in `mask.lps` that lies inside any padding, as `Volume.content` of the scan gives it.
        scheme: the meaning of the mask's values.
    """
    labels, _ = crop_to_foreground(mask)
    if labels.size == 0 or find_cut_off_sides(mask, content):
        return Measurements()
    volumes = {
        structure.name: int(np.count_nonzero(structure.select(labels))) * mask.voxel_ml
        for structure in scheme.structures
    }
    gland = labels > 0
    sagittal_areas = np.count_nonzero(gland, axis=(1, 2))
    mid_sagittal = gland[np.searchsorted(sagittal_areas.cumsum(), sagittal_areas.sum() / 2)]
    spans = [_measure_span(gland, 0), _measure_span(mid_sagittal, 0), _measure_span(mid_sagittal, 1)]
    return Measurements(volumes, *np.multiply(spans, mask.lps.spacing).tolist())


def find_cut_off_sides(mask: Volume, content: tuple[slice, ...] = _WHOLE_VOLUME) -> list[str]:
    """Return the sides on which the scan, or its box `content` inside any padding, ends within the gland."""
    labels = mask.lps.array[content]
    areas = [np.count_nonzero(axial_slice) for axial_slice in labels.T]
    is_cut_off = {
        "right": labels[0].any(),
        "left": labels[-1].any(),
        "front": labels[:, 0].any(),
        "back": labels[:, -1].any(),
        "apex": areas[0] > _MAX_END_AREA_FRACTION * max(areas),
        "base": areas[-1] > _MAX_END_AREA_FRACTION * max(areas),
    }
    return [side for side, value in is_cut_off.items() if value]


def _measure_span(mask: np.ndarray, axis: int) -> int:
    """Return the largest voxel count from the first to the last foreground voxel of any line along `axis`."""
    lines = np.moveaxis(mask, axis, -1)[mask.any(axis)]
    return int((lines.shape[1] - lines[:, ::-1].argmax(1) - lines.argmax(1)).max())
