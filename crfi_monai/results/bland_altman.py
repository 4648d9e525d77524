"""The geometry of a Bland-Altman plot, which `templates/comparison_index.html` draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crfi_monai.labels import Structure
from crfi_monai.results.agreement import compute_volume_agreement
from crfi_monai.results.scores import CaseScores

# The plotting area in SVG units.
_LEFT, _RIGHT, _TOP, _BOTTOM = 55, 300, 10, 250
_MAX_TICK_INTERVALS = 6


@dataclass(frozen=True)
class Mark:
    """A labelled position in SVG units. A tick or a horizontal line uses only one of the coordinates."""

    label: str
    x: float = 0.0
    y: float = 0.0


@dataclass(frozen=True)
class BlandAltmanPlot:
    """Each case's difference against its mean volume, with lines for the bias and, if defined, the two limits."""

    structure: Structure
    points: list[Mark]
    bias: Mark
    limits: list[Mark]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    area: tuple[int, int, int, int] = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def build_bland_altman_plot(cases: Sequence[CaseScores], structure: Structure) -> BlandAltmanPlot:
    """Lay out the plot of `structure`, which every one of `cases` must have."""
    predicted, reference = (
        [case.regions[structure.name][key] for case in cases] for key in ("volume_ml", "reference_volume_ml")
    )
    means, differences = np.add(predicted, reference) / 2, np.subtract(predicted, reference)
    agreement = compute_volume_agreement(predicted, reference)
    limits = {"Upper": agreement.upper_limit_ml, "Lower": agreement.lower_limit_ml} if len(cases) > 1 else {}
    x_ticks, y_ticks = _select_ticks(means.tolist()), _select_ticks([0, *differences, *limits.values()])

    def to_x(value: float) -> float:
        return round(float(np.interp(value, (x_ticks[0], x_ticks[-1]), (_LEFT, _RIGHT))), 1)

    def to_y(value: float) -> float:
        return round(float(np.interp(value, (y_ticks[0], y_ticks[-1]), (_BOTTOM, _TOP))), 1)

    return BlandAltmanPlot(
        structure,
        points=[
            Mark(f"{case.name}: {difference:+.1f} mL", to_x(mean), to_y(difference))
            for case, mean, difference in zip(cases, means, differences, strict=True)
        ],
        bias=Mark(f"Bias {agreement.bias_ml:+.1f}", y=to_y(agreement.bias_ml)),
        limits=[Mark(f"{name} {limit:+.1f}", y=to_y(limit)) for name, limit in limits.items()],
        x_ticks=[Mark(f"{tick:g}", x=to_x(tick)) for tick in x_ticks],
        y_ticks=[Mark(f"{tick:g}", y=to_y(tick)) for tick in y_ticks],
    )


def _select_ticks(values: Sequence[float]) -> list[float]:
    """Return multiples of 1, 2 or 5 times a power of ten that strictly enclose `values`."""
    min_step = ((max(values) - min(values)) or 1.0) / _MAX_TICK_INTERVALS
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
    return [index * step for index in range(math.ceil(min(values) / step) - 1, math.floor(max(values) / step) + 2)]
