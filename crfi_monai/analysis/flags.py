"""Typed quality flags. A flag is a code with parameters, and its message is derived from those."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

FlagParameter = float | str | tuple[int, ...] | tuple[str, ...]


class FlagCode(StrEnum):
    """The values are stored in result records and in the `flag_codes` column."""

    OUTLIER_SLICE = "outlier_slice"
    SLICE_ORDER = "slice_order"
    DUPLICATE_SLICES = "duplicate_slices"
    IMPLAUSIBLE_SPACING = "implausible_spacing"
    SHEARED_GRID = "sheared_grid"
    MASKED_BACKGROUND = "masked_background"
    CUT_OFF = "cut_off"
    IMPLAUSIBLE_VOLUME = "implausible_volume"
    IMPLAUSIBLE_PROPORTIONS = "implausible_proportions"
    MISSING_ZONE = "missing_zone"
    ORIENTATION = "orientation"
    DROPPED_COMPONENT = "dropped_component"
    LOW_CONFIDENCE = "low_confidence"


# No message contains a semicolon, which separates flags in a table cell.
_MESSAGE_TEMPLATES = {
    FlagCode.OUTLIER_SLICE: "outlier slice (index {indices})",
    FlagCode.SLICE_ORDER: "slices appear to be out of order",
    FlagCode.DUPLICATE_SLICES: "duplicate slices ({count})",
    FlagCode.IMPLAUSIBLE_SPACING: "implausible {dimension} ({spacing_mm:.3g} mm)",
    FlagCode.SHEARED_GRID: "sheared grid ({angle_degrees:.0f} degrees)",
    FlagCode.MASKED_BACKGROUND: "background is masked around the gland",
    FlagCode.CUT_OFF: "cut off by the scan's edge ({sides})",
    FlagCode.IMPLAUSIBLE_VOLUME: "implausible volume ({volume_ml:.0f} mL)",
    FlagCode.IMPLAUSIBLE_PROPORTIONS: "implausible proportions ({length_mm:.0f} mm long, {width_mm:.0f} mm wide)",
    FlagCode.MISSING_ZONE: "the mask has no {zone}",
    FlagCode.ORIENTATION: "orientation appears to be wrong ({direction})",
    FlagCode.DROPPED_COMPONENT: "a confident component was dropped ({volume_ml:.1f} mL)",
    FlagCode.LOW_CONFIDENCE: "low confidence",
}


@dataclass(frozen=True)
class QualityFlag:
    """A reason to inspect a result before using it.

    Args:
        code: the check that failed.
        parameters: the values that the code's message names.
    """

    code: FlagCode
    parameters: Mapping[str, FlagParameter] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        try:
            _ = self.message
        except KeyError as error:
            raise ValueError(f"Flag {self.code} is missing the parameter {error}.") from None

    @property
    def message(self) -> str:
        values = {
            name: ", ".join(map(str, value)) if isinstance(value, tuple) else value
            for name, value in self.parameters.items()
        }
        return _MESSAGE_TEMPLATES[self.code].format_map(values)

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code.value, "parameters": dict(self.parameters)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Invert `to_json`. Raises `ValueError` for an unknown code or a missing parameter."""
        parameters = dict(content["parameters"]).items()
        return cls(
            FlagCode(content["code"]),
            {name: tuple(value) if isinstance(value, list) else value for name, value in parameters},
        )


def parse_version_1_flag(message: str) -> QualityFlag:
    """Convert an entry of `doubts` in a version 1 result record. Raises `ValueError` for any other text."""
    if match := re.fullmatch(r"cut off by the scan's edge \((.+)\)", message):
        return QualityFlag(FlagCode.CUT_OFF, {"sides": tuple(match[1].split(", "))})
    if match := re.fullmatch(r"implausible volume \((\d+) mL\)", message):
        return QualityFlag(FlagCode.IMPLAUSIBLE_VOLUME, {"volume_ml": float(match[1])})
    if message == "low confidence":
        return QualityFlag(FlagCode.LOW_CONFIDENCE)
    raise ValueError(f"{message!r} is not a flag of a version 1 result record.")
