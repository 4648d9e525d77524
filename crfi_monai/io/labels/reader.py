"""The label reader: it assigns each segment of a file to a class, and combines them into one mask."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from crfi_monai.io.align import align_labels
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.errors import SwappedZonesError, UnknownLabelsError
from crfi_monai.io.labels.names import (
    BACKGROUND_NAME,
    GLAND_NAME,
    IGNORE_NAME,
    find_mentioned_classes,
    is_lesion_name,
    parse_label_overrides,
    resolve_name,
)
from crfi_monai.io.labels.segments import read_segment_files, read_segments
from crfi_monai.io.names import get_stem
from crfi_monai.io.segment import Segment, SegmentSet
from crfi_monai.io.volume import Volume
from crfi_monai.labels import DEFAULT_SCHEME, ZONES, LabelScheme

# Ignored voxels have this value until the mask is on its final grid.
_IGNORE_VALUE = 255
_PROSTATE158_STEM = re.compile(r"t2_anatomy_reader\d")
_PROSTATE158_NAMES = {"1": "tz", "2": "pz"}

type _Assignment = list[tuple[Segment, str]]


@dataclass(frozen=True)
class Labels:
    """A mask whose values count the classes of a scheme from 1, and what it annotates.

    Args:
        volume: the `uint8` mask.
        gland_only: whether the file outlines the gland but not its zones. The gland is then stored as TZ, or as
            value 1 if the scheme has no zones.
        annotated: the classes that have voxels, and the classes other than the zones that are named but empty.
        ignored: the boolean array of the voxels marked `ignore`, which are 0 in `volume`; None if there are none.
    """

    volume: Volume
    gland_only: bool = False
    annotated: tuple[str, ...] = ZONES
    ignored: np.ndarray | None = None


def read_labels(
    path: Path | Mapping[str, Path],
    scheme: LabelScheme = DEFAULT_SCHEME,
    *,
    names: Mapping[str, str] | None = None,
    overrides: str | None = None,
    grid: Volume | None = None,
    check_anatomy: bool = True,
) -> Labels:
    """Read a NIfTI, NRRD, MetaImage, DICOM SEG or RTSTRUCT file as the classes of `scheme`.

    The class of a value comes from `overrides`, else from the file's segment names, else from `names`. Values
    without a name count the classes from 1, except that a binary mask is the whole gland.

    Args:
        path: the file, or a mapping from structure name to a binary mask file.
        scheme: the classes of the returned mask.
        names: the name of each value, as `resolve_dataset_labels` returns them.
        overrides: a mapping such as `1=tz,2=pz,3=background`, from values, segment numbers or segment names.
        grid: the scan, or another volume, on whose grid to return the mask. By default it is the file's own grid.
        check_anatomy: whether to refuse a mask whose PZ is anterior to its TZ.

    Raises:
        UnknownLabelsError: a value or a required segment matches no class.
        SwappedZonesError: the zones look swapped.
        LabelMismatchError: the labels do not belong to `grid`.
        InputError: the file cannot be read.
    """
    if isinstance(path, Mapping):
        # The keys of `path` already name the segments, so only overrides by name apply.
        contents, stem = read_segment_files(path, grid), ""
        targets = {key: name for key, name in parse_label_overrides(overrides, scheme).items() if not key.isdecimal()}
    else:
        contents, stem = read_segments(Path(path), grid), get_stem(Path(path))
        targets = parse_label_overrides(overrides, scheme)
    declared_names = [segment.name for segment in contents.segments if segment.name] or list((names or {}).values())
    contents = _name_segments(contents, scheme, names or {}, targets, stem)
    assignment = _assign_segments(contents, scheme, targets)
    present = {target for _, target in assignment}
    gland_class = _get_gland_remainder_class(present, scheme)
    mask = _combine_segments(contents.grid, assignment, scheme, gland_class)
    if check_anatomy and scheme.has_zones and _is_pz_anterior(mask, scheme):
        opposite = {"pz": "tz", "tz": "pz"}
        corrected_names = {segment.number: opposite[target] for segment, target in assignment if target in opposite}
        raise SwappedZonesError(mask.source, corrected_names)
    if grid is not None:
        mask = replace(align_labels(mask, grid), source=mask.source)

    ignored = None
    if IGNORE_NAME in present:
        ignored = mask.array == _IGNORE_VALUE
        mask = mask.with_array(np.where(ignored, np.uint8(0), mask.array))
    gland_only = GLAND_NAME in present and GLAND_NAME not in scheme.classes and present.isdisjoint(_get_parts(scheme))
    # Every prostate has both zones, so an empty zone was not outlined, whereas another named class is absent.
    annotated = present | ({resolve_name(name, scheme) for name in declared_names} - set(ZONES))
    if GLAND_NAME in present and not gland_only:
        annotated.add(gland_class)
    return Labels(mask, gland_only, tuple(name for name in scheme.classes if name in annotated), ignored)


def _name_segments(
    contents: SegmentSet, scheme: LabelScheme, names: Mapping[str, str], overrides: Mapping[str, str], stem: str
) -> SegmentSet:
    """Name the segments that the file does not, from `names`, the file's `stem` or the default numbering."""
    values = [segment.number for segment in contents.segments]
    if contents.is_layered:
        # The numbers of layers are not label values: a one-hot array, for example, may start with the background.
        return contents
    if stem.endswith("_gland") and values == [1]:
        names = {"1": GLAND_NAME}
    elif not names and _PROSTATE158_STEM.fullmatch(stem):
        names = _PROSTATE158_NAMES
    # The default numbering does not apply to a stray value among named segments.
    elif not names and not any(segment.name for segment in contents.segments):
        names = _get_default_names(values, scheme, overrides)
    segments = [
        segment if segment.name else replace(segment, name=names.get(str(segment.number), ""))
        for segment in contents.segments
    ]
    return replace(contents, segments=segments)


def _get_default_names(values: list[int], scheme: LabelScheme, overrides: Mapping[str, str]) -> dict[str, str]:
    names = {"1": GLAND_NAME, "2": GLAND_NAME} if scheme.classes == (GLAND_NAME,) else scheme.value_names
    # A value that is neither zone, by default or by `overrides`, does not change what the other values mean.
    keys = list(map(str, values))
    if scheme.has_zones:
        keys = [key for key in keys if names.get(key) in ZONES or overrides.get(key, names.get(key)) in (*ZONES, None)]
        is_binary = len(keys) == 1 and (keys[0] == "1" or keys[0] not in names)
    else:
        is_binary = len(keys) == 1 and keys[0] not in names and GLAND_NAME in scheme.classes
    return names | {keys[0]: GLAND_NAME} if is_binary else names


def _assign_segments(contents: SegmentSet, scheme: LabelScheme, overrides: Mapping[str, str]) -> _Assignment:
    """Return each nonempty segment that is not background, with its class, `gland` or `ignore`."""
    assignment, unknown = [], []
    for segment in contents.segments:
        if segment.is_empty:
            continue
        target = _resolve_segment(segment, scheme, overrides)
        if target is None:
            unknown.append(segment)
        elif target != BACKGROUND_NAME:
            assignment.append((segment, target))
    present = {target for _, target in assignment}
    has_gland = GLAND_NAME in present
    is_complete = has_gland or present.issuperset(_get_parts(scheme))
    used_layers = {segment.layer for segment, _ in assignment}
    # A segment on a layer of its own, such as a lesion, cuts no hole into a class. It is omitted, unless it could be
    # a missing class, or a missing part of a class.
    required = [
        segment
        for segment in unknown
        if not (contents.is_layered and assignment and segment.name)
        or segment.layer in used_layers
        or find_mentioned_classes(segment.name, scheme) - (present if has_gland else set())
        or not (is_complete or is_lesion_name(segment.name))
    ]
    if required:
        labels = {segment.number: segment.name for segment in required}
        raise UnknownLabelsError(contents.grid.source, labels, scheme.classes)
    return assignment


def _resolve_segment(segment: Segment, scheme: LabelScheme, overrides: Mapping[str, str]) -> str | None:
    if override := overrides.get(segment.name.casefold()) or overrides.get(str(segment.number)):
        return override
    by_name = resolve_name(segment.name, scheme)
    if by_name not in (None, GLAND_NAME):
        return by_name
    by_code = resolve_name(segment.coded_name, scheme)
    if is_lesion_name(segment.name) and by_code in (*ZONES, GLAND_NAME):
        return None
    # Editors often give every segment the code of the whole organ, which says nothing about a name such as PZ_R1.
    if by_code == GLAND_NAME and find_mentioned_classes(segment.name, scheme) - {GLAND_NAME}:
        return by_name
    return by_code or by_name


def _get_parts(scheme: LabelScheme) -> tuple[str, ...]:
    """Return the classes that together fill the gland."""
    return ZONES if scheme.has_zones else scheme.classes


def _get_gland_remainder_class(present: Collection[str], scheme: LabelScheme) -> str | None:
    """Return the class of the voxels of a whole-gland segment that no other segment covers; None for background."""
    if GLAND_NAME in scheme.classes:
        return GLAND_NAME
    if scheme.has_zones:
        return "pz" if "tz" in present and "pz" not in present else "tz"
    return None if any(name in present for name in scheme.classes) else scheme.classes[0]


def _combine_segments(grid: Volume, assignment: _Assignment, scheme: LabelScheme, gland_class: str | None) -> Volume:
    """Return the label map. Where segments overlap, the later class has priority, but PZ has priority over TZ."""
    values = {name: value for value, name in enumerate(scheme.classes, 1)}
    values |= {GLAND_NAME: values.get(gland_class or "", 0), IGNORE_NAME: _IGNORE_VALUE}
    order = list(dict.fromkeys([GLAND_NAME, *(("tz", "pz") if scheme.has_zones else ()), *scheme.classes, IGNORE_NAME]))
    mask = np.zeros_like(grid.array, np.uint8)
    for segment, target in sorted(assignment, key=lambda pair: order.index(pair[1])):
        np.copyto(mask, values[target], where=segment.get_mask(), casting="unsafe")
    return grid.with_array(mask)


def _is_pz_anterior(mask: Volume, scheme: LabelScheme) -> bool:
    box = compute_bounding_box(mask.array)
    if box is None:
        return False
    pz, tz = (np.argwhere(scheme.get_structure(zone).select(mask.array[box])) for zone in ZONES)
    if len(pz) == 0 or len(tz) == 0:
        return False
    pz_centroid, tz_centroid = apply_affine(mask.affine, [pz.mean(0), tz.mean(0)])
    return bool(pz_centroid[1] > tz_centroid[1])
