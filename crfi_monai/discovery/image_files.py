"""Selecting the T2 scans among NIfTI, NRRD and MetaImage files."""

import os
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from crfi_monai.discovery.adc import AdcFileFinder
from crfi_monai.discovery.file_search import FoundFile
from crfi_monai.discovery.identity import identify_path
from crfi_monai.discovery.result_names import assign_result_names, list_alternative_names
from crfi_monai.discovery.sources import Cause, Location, Omission, Plan, Source, compute_signature
from crfi_monai.errors import InputError
from crfi_monai.io.contrasts import DirectoryIndex
from crfi_monai.io.labels import is_label_map
from crfi_monai.io.names import escape_undecodable, get_stem, has_label_name, has_lesion_name, list_data_files
from crfi_monai.io.sidecar import read_sidecar


def plan_image_files(
    files: Sequence[FoundFile], plan: Plan, label_map_cache: MutableMapping[str, bool], *, adc: bool = False
) -> None:
    """Add each of `files` to `plan` as a source, a skip or a failure. See `discover_inputs` for the arguments."""
    get_index = cache(DirectoryIndex)
    selected: list[tuple[FoundFile, Source]] = []
    for file in files:
        subject = str(file.display_path)
        try:
            if reason := get_index(file.path.parent).get_rejection_reason(file.path):
                plan.skipped.append(Omission(subject, Cause.NOT_T2, f"is not the axial T2: {reason}."))
            elif _is_named_label_map(source := create_file_source(file), file.logical_path, label_map_cache):
                plan.skipped.append(Omission(subject, Cause.LABEL_MAP, "is a label map."))
            else:
                selected.append((file, source))
        except InputError as error:
            plan.failed.append(Omission(subject, Cause.DAMAGED, str(error)))
        except OSError as error:
            plan.failed.append(Omission(subject, Cause.UNREADABLE, f"cannot be read ({error.strerror})."))
    names = assign_result_names(list(dict.fromkeys(file.logical_path for file, _ in selected)))
    adc_finder = AdcFileFinder(get_index)
    for file, source in selected:
        name = names[file.logical_path]
        source = replace(
            source, name=name, alternative_names=list_alternative_names(name, source.key, file.logical_path)
        )
        if adc:
            try:
                adc_path, volume_index = adc_finder.find_adc_file(file.path)
                source = replace(source, adc=create_file_source(file.get_sibling(adc_path), volume_index))
            except (InputError, OSError) as error:
                source = replace(source, adc=Omission(source.description, Cause.NO_ADC, str(error)))
        plan.sources.append(source)


def create_file_source(file: FoundFile, volume_index: int | None = None) -> Source:
    """Return the source for an image file, named by its stem. No voxel is read."""
    addresses = (file.address, *(file.get_sibling(path).address for path in list_data_files(file.path)))
    stem = get_stem(file.path)
    identity = identify_path(file.logical_path.with_name(stem or file.path.name))
    # The link itself is not resolved: git-annex and DVC link equal files of different patients to one target.
    disk_path = Path(file.address[0])
    key = "!".join([os.path.join(os.path.realpath(disk_path.parent), disk_path.name), *file.address[1:]])
    return Source(
        key=key.encode(errors="backslashreplace").decode(),
        name=escape_undecodable(stem),
        description=escape_undecodable(str(file.display_path)),
        identity=replace(identity, study_date=read_sidecar(file.path).study_date or identity.study_date),
        location=Location(addresses, volume_index=volume_index),
        signature=compute_signature(addresses),
        path=file.path,
    )


def _is_named_label_map(source: Source, path: Path, label_map_cache: MutableMapping[str, bool]) -> bool:
    """Decided before results are named, so that a label beside its scan does not lengthen the scan's name."""
    in_label_directory = any(part.lower().startswith(("label", "mask")) for part in path.parts[-3:-1])
    if not (has_label_name(path) or has_lesion_name(path) or in_label_directory):
        return False
    cache_key = f"{source.key} {source.signature}"
    if cache_key not in label_map_cache:
        with suppress(InputError):
            label_map_cache[cache_key] = is_label_map(source.read())
    return label_map_cache.get(cache_key, False)
