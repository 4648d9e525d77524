"""A geometric approximation of the PI-RADS 2.1 sector map. docs/measurements.md lists the differences."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from crfi_monai.analysis.geometry import crop_to_foreground
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme

SIDES = ("right", "left")
LEVELS = ("apex", "mid", "base")
_ZONE_REGIONS = ("TZa", "TZp", "PZa", "PZpm", "PZpl")
_GLAND_REGIONS = ("a", "p")


@dataclass(frozen=True)
class Sector:
    """One sector. `side` is the patient's, and `value` marks the sector in a sector map."""

    value: int
    side: str
    level: str
    region: str

    @property
    def name(self) -> str:
        return f"{self.side}-{self.level}-{self.region}"


def list_sectors(scheme: LabelScheme) -> tuple[Sector, ...]:
    """Return the sectors in the order of their values: 30 if `scheme` has both zones, and 12 otherwise."""
    combinations = product(SIDES, LEVELS, _get_regions(scheme))
    return tuple(Sector(value, *combination) for value, combination in enumerate(combinations, 1))


def compute_sector_map(mask: Volume, scheme: LabelScheme) -> Volume:
    """Return a `uint8` volume on the grid of `mask` in which each gland voxel holds its `Sector.value`."""
    labels, box = crop_to_foreground(mask)
    sector_map = np.zeros_like(mask.lps.array, np.uint8)
    if labels.size:
        sector_map[box] = assign_sectors(labels, mask.lps.spacing, scheme)
    return mask.with_array(mask.from_lps(sector_map))


def assign_sectors(labels: np.ndarray, spacing: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """Return the `Sector.value` of each gland voxel, and 0 elsewhere.

    Args:
        labels: (X, Y, Z) in LPS order, with at least one gland voxel.
        spacing: the voxel size in mm.
        scheme: the meaning of the values of `labels`.
    """
    x, y, z = indices = np.nonzero(labels)
    midline = x.mean()
    level = ((z - z.min() + 0.5) * len(LEVELS) / (np.ptp(z) + 1)).astype(int)
    is_left, is_posterior, is_lateral = x > midline, np.zeros(len(x), bool), np.zeros(len(x), bool)
    for level_index in np.unique(level):
        in_level = level == level_index
        is_posterior[in_level] = y[in_level] > y[in_level].mean()
        for in_side in (in_level & is_left, in_level & ~is_left):
            distances = np.abs(x[in_side] - midline)
            is_lateral[in_side] = distances > distances.max(initial=0) / 2

    region = is_posterior.astype(int)
    if scheme.has_zones:
        pz_region = _ZONE_REGIONS.index("PZa") + is_posterior + (is_posterior & is_lateral).astype(int)
        region = np.where(_select_pz(labels, spacing, scheme)[indices], pz_region, region)
    sectors = np.zeros(labels.shape, np.uint8)
    shape = len(SIDES), len(LEVELS), len(_get_regions(scheme))
    sectors[indices] = 1 + np.ravel_multi_index((is_left.astype(int), level, region), shape)
    return sectors


def _get_regions(scheme: LabelScheme) -> tuple[str, ...]:
    return _ZONE_REGIONS if scheme.has_zones else _GLAND_REGIONS


def _select_pz(labels: np.ndarray, spacing: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """Return where the zone is PZ. A voxel of any further class, such as the urethra, takes the nearest zone."""
    pz, tz = (scheme.get_structure(name).select(labels) for name in ("pz", "tz"))
    if np.array_equal(pz | tz, labels > 0) or not pz.any():
        return pz
    nearest = ndimage.distance_transform_edt(~(pz | tz), spacing, return_distances=False, return_indices=True)
    return np.asarray(pz[tuple(nearest)])
