"""Label schemes: the structures of a model, with their mask values, names, colours and codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Final

from crfi_monai.errors import InputError

if TYPE_CHECKING:
    import numpy as np

BACKGROUND: Final = 0
PZ: Final = 1
TZ: Final = 2

ZONES: Final = ("pz", "tz")
"""The default classes."""
LABEL_VALUES: Final = {"background": BACKGROUND, "pz": PZ, "tz": TZ}
REGIONS: Final = {"pz": (PZ,), "tz": (TZ,), "gland": (PZ, TZ)}
TITLES: Final = {"pz": "PZ", "tz": "TZ", "gland": "Gland"}
# Orange and sky blue are distinguishable by colour-blind readers.
COLOURS: Final = {"pz": (230, 159, 0), "tz": (86, 180, 233), "gland": (0, 158, 115)}
SNOMED_CODES: Final = {
    "pz": ("279706003", "Peripheral zone of the prostate"),
    "tz": ("399384005", "Transition zone of the prostate"),
    "gland": ("41216001", "Prostate"),
    "urethra": ("13648007", "Urethra"),
}
_CLASS_COLOURS = (COLOURS["pz"], COLOURS["tz"], (204, 121, 167), (240, 228, 66), (213, 94, 0), (0, 114, 178))


def get_title(region: str) -> str:
    return TITLES.get(region, region)


def get_colour(value: int) -> tuple[int, int, int]:
    """Return the sRGB colour of the mask value `value`, counted from 1."""
    return _CLASS_COLOURS[(value - 1) % len(_CLASS_COLOURS)]


@dataclass(frozen=True)
class Structure:
    """A class of a model, or the whole gland.

    Args:
        name: the identifier in configs, options, column names and file names, such as `pz`.
        title: the name shown to users.
        values: the mask values that make up the structure.
        colour: sRGB, from 0 to 255.
        snomed: the SNOMED CT (code value, code meaning), or None if the structure has no known code.
    """

    name: str
    title: str
    values: tuple[int, ...]
    colour: tuple[int, int, int]
    snomed: tuple[str, str] | None

    def select(self, mask: "np.ndarray") -> "np.ndarray":
        """Return the boolean array of the voxels of `mask` that belong to this structure."""
        selected: np.ndarray = mask == self.values[0] if len(self.values) == 1 else mask > 0
        return selected


@dataclass(frozen=True)
class LabelScheme:
    """The structures of a model. Mask values count `classes` from 1, and the gland is their union."""

    classes: tuple[str, ...] = ZONES

    @cached_property
    def class_structures(self) -> tuple[Structure, ...]:
        """One structure for each mask value, in the order of the values."""
        return tuple(
            Structure(name, get_title(name), (value,), COLOURS.get(name, get_colour(value)), SNOMED_CODES.get(name))
            for value, name in enumerate(self.classes, 1)
        )

    @cached_property
    def gland(self) -> Structure:
        values = tuple(range(1, len(self.classes) + 1))
        return Structure("gland", TITLES["gland"], values, COLOURS["gland"], SNOMED_CODES["gland"])

    @cached_property
    def structures(self) -> tuple[Structure, ...]:
        """Everything that is measured, scored and exported: each class, then the whole gland."""
        return (*(structure for structure in self.class_structures if structure.name != "gland"), self.gland)

    @property
    def value_names(self) -> dict[str, str]:
        """The class name of each mask value, in the form that `io.labels.read_labels` takes as `names`."""
        return {str(value): name for value, name in enumerate(self.classes, 1)}

    @property
    def has_zones(self) -> bool:
        """Whether both PZ and TZ are classes, which anatomical checks of the zones require."""
        return set(ZONES) <= set(self.classes)

    def get_structure(self, name: str) -> Structure:
        for structure in self.structures:
            if structure.name == name:
                return structure
        valid_names = ", ".join(structure.name for structure in self.structures)
        raise InputError(f"Unknown structure {name!r}. Expected one of: {valid_names}.")


DEFAULT_SCHEME: Final = LabelScheme()
"""PZ and TZ."""
