"""The apparent diffusion coefficient (ADC) of structures, in 10⁻⁶ mm²/s."""

from dataclasses import dataclass

import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.labels import LabelScheme

# The factors to 10⁻⁶ mm²/s from itself, 10⁻³ mm²/s, mm²/s and m²/s.
_UNIT_FACTORS = (1.0, 1e3, 1e6, 1e12)
# The median is no guide: at a high b-value, the noise floor far from a coil can pull it below 300.
_PLAUSIBLE_GLAND_P90 = (500.0, 3500.0)
_MAX_OUTSIDE_FRACTION = 0.1
_MAX_MISSING_FRACTION = 0.25
_MAX_NEGATIVE_FRACTION = 0.35


@dataclass(frozen=True)
class AdcStatistics:
    """The mean, median and 10th percentile of the finite voxels of a region, in 10⁻⁶ mm²/s."""

    mean: float
    median: float
    p10: float


def resample_mask(mask: Volume, adc: Volume) -> Volume:
    """Return `mask` on the grid of `adc`, by nearest neighbour in patient coordinates.

    Raises `InputError` if more than 10% of the mask lies outside the map.
    """
    return align_labels(mask, adc, max_outside_fraction=_MAX_OUTSIDE_FRACTION)


def prepare_adc_map(adc: Volume, adc_mask: Volume) -> Volume:
    """Return `adc` in 10⁻⁶ mm²/s. Its unit is the one under which the gland's 90th percentile is physiological.

    Args:
        adc: the map as it was read, after any rescale slope.
        adc_mask: the result of `resample_mask`.

    Raises:
        InputError: if no unit fits, as for a normalised map, an 8-bit rendering or a diffusion-weighted image.
    """
    gland_values = adc.array[adc_mask.array > 0]
    valid_values = gland_values[np.isfinite(gland_values) & (gland_values != 0)]
    if len(valid_values) <= (1 - _MAX_MISSING_FRACTION) * len(gland_values):
        raise InputError(f"{adc.source}: has no values in much of the gland. Check that it belongs to this scan.")
    p90 = float(np.percentile(valid_values, 90))
    low, high = _PLAUSIBLE_GLAND_P90
    factor = next((factor for factor in _UNIT_FACTORS if low <= p90 * factor <= high), None)
    # Maps that were scaled to 0-1 or to z-scores can have the same values as a map in 10⁻³ mm²/s.
    is_normalised = factor == 1e3 and (np.nanmax(adc.array) <= 1 or np.mean(adc.array < 0) > _MAX_NEGATIVE_FRACTION)
    if factor is None or is_normalised:
        raise InputError(
            f"{adc.source}: its unit is ambiguous (90th percentile {p90:.3g} in the gland). "
            "Expected an unnormalised ADC map in 1e-6 mm²/s, 1e-3 mm²/s, mm²/s or m²/s."
        )
    return adc if factor == 1 else adc.with_array(adc.array.astype(np.float32) * np.float32(factor))


def measure_adc(adc_mask: Volume, adc: Volume, scheme: LabelScheme) -> dict[str, AdcStatistics]:
    """Return the statistics of each structure, by name. A structure with no voxel on the map's grid is omitted.

    Args:
        adc_mask: the result of `resample_mask`.
        adc: the result of `prepare_adc_map`.
        scheme: the meaning of the mask's values.
    """
    gland = adc_mask.array > 0
    labels, values = adc_mask.array[gland], adc.array[gland]
    return {
        structure.name: statistics
        for structure in scheme.structures
        if (statistics := compute_adc_statistics(values[structure.select(labels)])) is not None
    }


def compute_adc_statistics(values: np.ndarray) -> AdcStatistics | None:
    """Return the statistics of the finite `values`, or None if there are none."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if finite.size == 0:
        return None
    return AdcStatistics(float(finite.mean()), *np.percentile(finite, [50, 10]).tolist())
