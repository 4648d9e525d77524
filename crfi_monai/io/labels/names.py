"""Resolving the names of segments and label values to the classes of a scheme."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from crfi_monai.errors import InputError
from crfi_monai.io.names import split_words
from crfi_monai.labels import ZONES, LabelScheme

BACKGROUND_NAME = "background"
IGNORE_NAME = "ignore"
GLAND_NAME = "gland"

_STOP_WORDS = {"zone", "of", "the", "left", "right", "l", "r"}
_LESION_PATTERN = re.compile(r"(?i)lesion|tumou?r|cancer|carcinoma|nodule|gtv")
_REGION_BY_NAME = {
    "background": BACKGROUND_NAME,
    **dict.fromkeys(["pz", "peripheral", "peripheralzone"], "pz"),
    # TZ is the whole central gland, which includes the central zone and the anterior stroma.
    **dict.fromkeys(["tz", "transition", "transitional", "transitionzone", "transitionalzone"], "tz"),
    **dict.fromkeys(["cg", "centralgland", "cz", "central", "centralzone", "wholecentralgland"], "tz"),
    **dict.fromkeys(["afs", "afms", "anteriorfibromuscularstroma"], "tz"),
    **dict.fromkeys(["gland", "wg", "wholegland", "whole", "wholeprostate", "prostategland"], GLAND_NAME),
}


def parse_region_name(name: str) -> str | None:
    """Return `pz`, `tz`, `gland` or `background` for their common spellings, and None for any other `name`."""
    words = [word for word in split_words(name) if word not in _STOP_WORDS]
    if words == ["prostate"]:
        return GLAND_NAME
    words = [word for word in words if word != "prostate"]
    # A name may have its abbreviation before or after it, as in "Peripheral zone (PZ)".
    for index in range(1, len(words)):
        region = _REGION_BY_NAME.get("".join(words[:index]))
        if region and region == _REGION_BY_NAME.get("".join(words[index:])):
            return region
    return _REGION_BY_NAME.get("".join(words))


def is_lesion_name(name: str) -> bool:
    return _LESION_PATTERN.search(name) is not None


def find_mentioned_classes(name: str, scheme: LabelScheme) -> set[str]:
    """Return the classes that single words of `name` refer to, such as `pz` for `PZ_R1`. A lesion's name has none."""
    if is_lesion_name(name):
        return set()
    targets = {resolve_name(word, scheme) for word in re.findall(r"[^\W\d_]+", name)}
    return {target for target in scheme.classes if target in targets}


def resolve_name(name: str, scheme: LabelScheme) -> str | None:
    """Return the class of `scheme` that `name` refers to, or `gland`, `background` or `ignore`; otherwise None."""
    valid_names = (*scheme.classes, GLAND_NAME, BACKGROUND_NAME, IGNORE_NAME)
    region = parse_region_name(name)
    for candidate in (name, "_".join(split_words(name)), region):
        if candidate in valid_names:
            return candidate
    # A zone that has no class of its own is part of the gland.
    return GLAND_NAME if region in ZONES and GLAND_NAME in scheme.classes else None


def parse_label_overrides(text: str | None, scheme: LabelScheme) -> dict[str, str]:
    """Parse a mapping such as `1=tz,2=pz`, whose keys are values, segment numbers or case-folded segment names."""
    overrides = {}
    for item in str(text).split(",") if text else []:
        key, _, name = item.rpartition("=")
        target = resolve_name(name, scheme)
        if not key.strip() or target is None:
            valid_names = ", ".join(dict.fromkeys((*scheme.classes, GLAND_NAME, BACKGROUND_NAME)))
            raise InputError(
                f"Label mapping {text!r}: cannot read {item!r}. "
                f"Expected VALUE=NAME, where NAME is {valid_names} or {IGNORE_NAME}."
            )
        overrides[key.strip().casefold()] = target
    return overrides


def resolve_dataset_labels(labels: Mapping[str, Any]) -> dict[str, str]:
    """Convert the `labels` object of a `dataset.json` to a mapping from value to name.

    It accepts the Decathlon's `{"1": "PZ"}`, nnU-Net's `{"PZ": 1}`, and nnU-Net's regions, such as
    `{"prostate": [1, 2], "PZ": 1}`. Each value takes the name of the smallest region that contains it.
    """
    regions: list[tuple[str, Sequence[Any]]] = []
    for key, entry in labels.items():
        entries = entry if isinstance(entry, list) else [entry]
        if key.strip().isdecimal():
            regions.append((" ".join(map(str, entries)), [key]))
        else:
            regions.append((key, entries))
    names = {}
    for name, values in sorted(regions, key=lambda region: -len(region[1])):
        for value in values:
            if (digits := str(value).strip().removesuffix(".0")).isdecimal():
                names[str(int(digits))] = name
    return names
