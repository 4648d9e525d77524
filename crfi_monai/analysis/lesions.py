"""The size and location of lesions that were outlined elsewhere."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from crfi_monai.analysis.adc import AdcStatistics, compute_adc_statistics, resample_mask
from crfi_monai.analysis.geometry import crop_to_foreground, get_box_origin
from crfi_monai.analysis.measurements import find_cut_off_sides
from crfi_monai.analysis.sectors import assign_sectors, list_sectors
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import LabelScheme

MAX_LESION_COUNT = 200
EXTRAPROSTATIC = "extraprostatic"
_MAX_GLAND_DISTANCE_MM = 3.0
_CONNECTIVITY = np.ones((3, 3, 3))
_MAX_FRAGMENT_ML = 0.01
_MAX_FRAGMENT_DISTANCE_MM = 10.0
_MIN_BILATERAL_FRACTION = 0.2
_MIN_SECTOR_FRACTION = 0.1


@dataclass(frozen=True)
class Lesion:
    """One connected component of one value of a lesion mask, with any stray voxels beside it.

    Args:
        lesion_id: counts from 1, by ascending `label_value` and then by descending volume.
        label_value: its value in the lesion mask.
        volume_ml: from counting voxels on the lesion mask's own grid.
        max_diameter_mm: the largest 3D distance between two voxel centres, without stray voxels.
        laterality: `left`, `right` or `bilateral`; None for a lesion away from the gland.
        level: `apex`, `mid` or `base`; None if it is away from the gland, or the gland's apex or base is cut off.
        zone: the name of the class that holds most of it, or `extraprostatic`.
        sectors: the names of the sectors that hold at least 10% of it, largest first; empty if `level` is None.
        adc: None without an ADC map, or if the lesion has no voxel on that map's grid.
    """

    lesion_id: int
    label_value: int
    volume_ml: float
    max_diameter_mm: float
    laterality: str | None
    level: str | None
    zone: str
    sectors: tuple[str, ...]
    adc: AdcStatistics | None


def measure_lesions(lesions: Volume, mask: Volume, scheme: LabelScheme, adc: Volume | None = None) -> list[Lesion]:
    """Measure and locate each lesion.

    Args:
        lesions: a mask of non-negative integers, on any grid in the same patient space as `mask`.
        mask: the gland's label map.
        scheme: the meaning of the values of `mask`.
        adc: the result of `prepare_adc_map`, on any grid in the same patient space.

    Raises:
        InputError: if `lesions` is not a label map, or if a lesion lies outside the scan or the ADC map.
    """
    components = list(_find_components(lesions))
    if not components:
        return []
    locator = _Locator(mask, scheme)
    to_mask = np.linalg.solve(mask.lps.affine, lesions.lps.affine)
    results = []
    for lesion_id, (value, component, origin) in enumerate(components, 1):
        indices = np.floor(apply_affine(to_mask, np.argwhere(component) + origin) + 0.5).astype(int)
        if not _is_inside(indices, mask.lps.array.shape).any():
            raise InputError(
                f"{lesions.source}: lesion {lesion_id} lies outside {mask.source}. Check that they belong together."
            )
        volume_ml, diameter_mm = len(indices) * lesions.voxel_ml, _measure_diameter(component, lesions.lps.affine)
        statistics = None if adc is None else _measure_lesion_adc(lesions, component, origin, adc)
        results.append(Lesion(lesion_id, value, volume_ml, diameter_mm, *locator.locate(indices), statistics))
    return results


class _Locator:
    """The class and sector of every voxel in the gland or within `_MAX_GLAND_DISTANCE_MM` of it."""

    def __init__(self, mask: Volume, scheme: LabelScheme) -> None:
        spacing = mask.lps.spacing.round(4)
        margin = tuple(np.ceil(_MAX_GLAND_DISTANCE_MM / spacing).astype(int).tolist())
        box = compute_bounding_box(mask.lps.array, margin) or (slice(0, 0),) * 3
        self.scheme, self.origin = scheme, get_box_origin(box)
        self.has_levels = not {"apex", "base"} & set(find_cut_off_sides(mask))
        self.labels = self.sector_values = labels = mask.lps.array[box]
        if labels.size:
            distances, nearest = ndimage.distance_transform_edt(labels == 0, spacing, return_indices=True)
            self.labels = labels[tuple(nearest)] * (distances <= _MAX_GLAND_DISTANCE_MM)
            self.sector_values = assign_sectors(labels, spacing, scheme)[tuple(nearest)]

    def locate(self, indices: np.ndarray) -> tuple[str | None, str | None, str, tuple[str, ...]]:
        """Return the laterality, level, zone and sectors of a lesion from its (N, 3) indices in `mask.lps`."""
        indices = indices - self.origin
        selection = tuple(indices[_is_inside(indices, self.labels.shape)].T)
        labels = self.labels[selection].astype(int)
        if not labels.any():
            return None, None, EXTRAPROSTATIC, ()
        zone = self.scheme.classes[np.bincount(labels)[1:].argmax()]
        all_sectors = list_sectors(self.scheme)
        voxel_counts = np.bincount(self.sector_values[selection][labels > 0], minlength=len(all_sectors) + 1)[1:]
        sides, levels, sectors = Counter[str](), Counter[str](), Counter[str]()
        for sector, voxel_count in zip(all_sectors, voxel_counts.tolist(), strict=True):
            sides[sector.side] += voxel_count
            levels[sector.level] += voxel_count
            sectors[sector.name] = voxel_count
        is_bilateral = min(sides.values()) >= _MIN_BILATERAL_FRACTION * sides.total()
        laterality = "bilateral" if is_bilateral else sides.most_common()[0][0]
        if not self.has_levels:
            return laterality, None, zone, ()
        min_count = min(_MIN_SECTOR_FRACTION * sectors.total(), max(sectors.values()))
        names = tuple(name for name, voxel_count in sectors.most_common() if voxel_count >= min_count)
        return laterality, levels.most_common()[0][0], zone, names


def _find_components(lesions: Volume) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield the value, the cropped boolean mask and its origin in `lesions.lps` of each 26-connected component."""
    labels, box = crop_to_foreground(lesions)
    values = np.unique(labels[labels != 0])
    hint = "Expected a lesion mask of non-negative integers."
    if len(values) > MAX_LESION_COUNT or not np.all(np.isfinite(values) & (values > 0) & (values == values.round())):
        raise InputError(f"{lesions.source}: is not a label map. {hint}")
    total_count = 0
    for value in values:
        components = _merge_fragments(ndimage.label(labels == value, _CONNECTIVITY)[0], lesions)
        found = [
            (int(value), components[component_box] == number, get_box_origin(box) + get_box_origin(component_box))
            for number, component_box in enumerate(ndimage.find_objects(components), 1)
            if component_box is not None
        ]
        if (total_count := total_count + len(found)) > MAX_LESION_COUNT:
            raise InputError(f"{lesions.source}: has over {MAX_LESION_COUNT} components. {hint}")
        yield from sorted(found, key=lambda item: -np.count_nonzero(item[1]))


def _merge_fragments(components: np.ndarray, lesions: Volume) -> np.ndarray:
    """Give the stray voxels that drawing and resampling leave beside a lesion the number of that lesion."""
    is_fragment = (np.bincount(components.ravel()) * lesions.voxel_ml < _MAX_FRAGMENT_ML)[components] & (components > 0)
    is_lesion = (components > 0) & ~is_fragment
    if not is_fragment.any() or not is_lesion.any():
        return components
    distances, nearest = ndimage.distance_transform_edt(~is_lesion, lesions.lps.spacing.round(4), return_indices=True)
    return np.where(is_fragment & (distances <= _MAX_FRAGMENT_DISTANCE_MM), components[tuple(nearest)], components)


def _is_inside(indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(((indices >= 0) & (indices < shape)).all(1))


def _measure_diameter(lesion: np.ndarray, affine: np.ndarray) -> float:
    parts, _ = ndimage.label(lesion, _CONNECTIVITY)
    component = parts == np.bincount(parts[lesion]).argmax()
    # A vertex of the convex hull is the first or last foreground voxel of its line along every axis.
    candidates = component.copy()
    for axis in range(3):
        running_count = component.cumsum(axis)
        candidates &= (running_count == 1) | (running_count == component.sum(axis, keepdims=True))
    points = apply_affine(affine, np.argwhere(candidates))
    return max(float(np.linalg.norm(points[index:] - point, axis=1).max()) for index, point in enumerate(points))


def _measure_lesion_adc(
    lesions: Volume, component: np.ndarray, origin: np.ndarray, adc: Volume
) -> AdcStatistics | None:
    affine = lesions.lps.affine.copy()
    affine[:3, 3] = apply_affine(affine, origin - 1)
    adc_mask = resample_mask(Volume(np.pad(component, 1).astype(np.uint8), affine, lesions.source), adc)
    return compute_adc_statistics(adc.array[adc_mask.array > 0])
