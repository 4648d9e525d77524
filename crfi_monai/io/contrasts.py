"""Telling a T2 file from the other contrasts beside it, and finding the contrasts that belong to it."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from crfi_monai.errors import InputError
from crfi_monai.io.dataset_json import read_channel_names
from crfi_monai.io.files import read_volume, read_volumes
from crfi_monai.io.names import SEQUENCE_WORD, T2_WORD, get_image_extension, get_stem, split_words
from crfi_monai.io.sidecar import read_sidecar
from crfi_monai.io.volume import Volume

_DIFFUSION_WORD = re.compile(r"[de]?adc(?:map)?|hbv|[ds]?dwi|dti|diff|diffusion|ep2d|tracew?|bval(?:ue)?")
_OTHER_CONTRAST_WORD = re.compile(rf"{_DIFFUSION_WORD.pattern}|dce|ktrans|t1w?|t2map|locali[sz]er|scout")
# These can also be part of an ID, such as B1001, so they count only beside a T2 file of the same case.
_B_VALUE_WORD = re.compile(r"b\d{3,4}")
_PLANE_WORD = re.compile(r"sag|cor|sagittal|coronal")
_BIDS_PLANE = re.compile(r"(?i)_acq-[a-z0-9]*?(sag|cor)(?:ittal|onal)?(?-i:(?![a-z]))")
_CHANNEL_SUFFIX = re.compile(r"(.+)_(\d{4})")
_MAX_UNDECLARED_CHANNELS = 9
# The coarsest resolution of modification times among common file systems.
_TIMESTAMP_RESOLUTION_SECONDS = 2


class DirectoryIndex:
    """The image files of one directory, indexed by the words of their names so that a lookup takes constant time."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def channel_names(self) -> dict[int, str]:
        return read_channel_names(self.directory)

    @cached_property
    def t2_channel(self) -> int:
        """The channel named T2, else the first that is not named as another contrast."""
        words = {index: split_words(name) for index, name in sorted(self.channel_names.items())}
        t2_channels = [index for index in words if any(word.startswith("t2") for word in words[index])]
        candidates = [index for index in words if not any(map(_OTHER_CONTRAST_WORD.fullmatch, words[index]))]
        if words and not t2_channels + candidates:
            raise InputError(
                f"{self.directory}: dataset.json names no T2 channel, only {', '.join(self.channel_names.values())}."
            )
        return (t2_channels + candidates + [0])[0]

    @cached_property
    def _paths_by_word(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for name in sorted(os.listdir(self.directory)):
            if not name.startswith(".") and get_image_extension(path := self.directory / name):
                for word in {"", *split_words(get_stem(path))}:
                    paths[word].append(path)
        return dict(paths)

    def find_files(self, words: Collection[str]) -> list[Path]:
        """Return the image files whose names contain all of `words`."""
        candidates = min((self._paths_by_word.get(word, []) for word in ["", *words]), key=len)
        return [path for path in candidates if set(words) <= set(split_words(get_stem(path)))]

    def get_channel(self, path: Path) -> int | None:
        """Return the nnU-Net channel that ends the name of `path`, or None if the name ends in none."""
        stem = get_stem(path)
        if not (match := _CHANNEL_SUFFIX.fullmatch(stem)):
            return None
        case_name, channel = match[1], int(match[2])
        if self.channel_names:
            return channel if channel in self.channel_names else None
        # Without a dataset.json, case_0001 can be a patient. It is a channel if the case has a number of its own.
        is_numbered = any(re.search(r"\d", word) for word in split_words(case_name) if not T2_WORD.fullmatch(word))
        first, beyond_last = (
            path.with_name(f"{case_name}_{index:04}{path.name[len(stem) :]}") for index in (0, _MAX_UNDECLARED_CHANNELS)
        )
        is_channel = is_numbered and channel < _MAX_UNDECLARED_CHANNELS and first.exists() and not beyond_last.exists()
        return channel if is_channel else None

    def get_rejection_reason(self, path: Path) -> str | None:
        """Return why `path` is not the axial T2, by its channel, sidecar or name, or None. No voxel is read."""
        stem = get_stem(path)
        if (channel := self.get_channel(path)) is not None:
            if channel != self.t2_channel:
                return f"it is channel _{channel:04} ({self.channel_names.get(channel, 'unnamed')})"
            if self.channel_names:
                return None
        if path.with_name(f"{stem}.bval").exists():
            return "it has a .bval file, as diffusion images do"
        sidecar = read_sidecar(path)
        if reason := sidecar.get_rejection_reason():
            return f"its sidecar says {reason}"
        words = split_words(stem)
        if plane := _BIDS_PLANE.search(stem):
            return f"its name has acq-{plane[1]}"
        if (plane_word := next(filter(_PLANE_WORD.fullmatch, words), None)) and self._has_axial_t2(path):
            return f"its name has {plane_word}"
        if sidecar.echo_time and "original" in sidecar.image_type:
            return None
        for word in reversed(words):
            if T2_WORD.fullmatch(word):
                break
            if _OTHER_CONTRAST_WORD.fullmatch(word) or (_B_VALUE_WORD.fullmatch(word) and self._has_axial_t2(path)):
                return f"its name has {word}"
        return None

    def _has_axial_t2(self, path: Path) -> bool:
        """Whether another file of the same case is named T2 and names no other plane."""
        words = split_words(get_stem(path))
        if len(words) > 2 and words[-1].isdecimal() and any(map(T2_WORD.fullmatch, words)):
            words.pop()  # dcm2niix appends the series number.
        case_words = {word for word in words if not SEQUENCE_WORD.fullmatch(word) and not _B_VALUE_WORD.fullmatch(word)}
        return any(
            sibling.name != path.name and not any(map(_PLANE_WORD.fullmatch, split_words(sibling.name)))
            for t2_word in ("t2", "t2w")
            for sibling in self.find_files(case_words | {t2_word})
        )

    def get_contrast_channel(self, contrast: str, default: int | None = None) -> int | None:
        """Return the channel that `dataset.json` names `contrast`, or `default` if it names no channel."""
        if not self.channel_names:
            return default
        return next((index for index, name in self.channel_names.items() if contrast in split_words(name)), None)

    def find_contrast_file(self, t2_path: Path, contrast: str, default_channel: int | None = None) -> Path | None:
        """Return the file of `contrast` beside `t2_path`, or None.

        Args:
            t2_path: a T2 file in this directory.
            contrast: a lowercase word, such as `adc`, that replaces T2 in the name or follows the name.
            default_channel: the nnU-Net channel of the contrast if no `dataset.json` names the channels.
        """
        stem = get_stem(t2_path)
        case_words = [word for word in split_words(stem) if not T2_WORD.fullmatch(word)]
        matches = [
            path
            for path in self.find_files({*case_words, contrast})
            if [word for word in split_words(get_stem(path)) if word != contrast] == case_words
        ]
        channel = self.get_contrast_channel(contrast, default_channel)
        if channel is not None and stem.endswith(f"_{self.t2_channel:04}"):
            channel_stem = f"{stem[:-5]}_{channel:04}"
            matches += [path for path in self.find_files(split_words(channel_stem)) if get_stem(path) == channel_stem]
        if len(matches) > 1:
            raise InputError(f"{t2_path}: its {contrast} could be {' or '.join(p.name for p in matches)}. Keep one.")
        return matches[0] if matches else None


def get_directory_index(directory: Path) -> DirectoryIndex:
    """Return an index of `directory`, reusing an earlier one if no file can have been added or removed since."""
    modified_ns = directory.stat().st_mtime_ns
    if abs(time.time() - modified_ns / 1e9) < _TIMESTAMP_RESOLUTION_SECONDS:
        return DirectoryIndex(directory)
    return _create_cached_index(directory, os.getcwd(), modified_ns, tuple(read_channel_names(directory).items()))


@lru_cache(maxsize=4)
def _create_cached_index(directory: Path, *_cache_key: object) -> DirectoryIndex:
    return DirectoryIndex(directory)


def read_t2_volume(path: Path) -> Volume:
    """Read the T2 of `path`. In a 4D file that is the first volume, unless a `dataset.json` names another."""
    index = DirectoryIndex(path.parent)
    if index.t2_channel == 0 or index.get_channel(path) is not None:
        return read_volume(path)
    volumes = read_volumes(path)
    return replace(volumes[index.t2_channel if index.t2_channel < len(volumes) else 0], path=path)


def find_contrast_files(t2_path: Path, contrasts: Sequence[str]) -> dict[str, Path]:
    """Return the file beside `t2_path` of each of `contrasts` that has one."""
    if not contrasts:
        return {}
    index = get_directory_index(t2_path.parent)
    paths = {name: index.find_contrast_file(t2_path, name, channel) for channel, name in enumerate(contrasts, 1)}
    return {name: path for name, path in paths.items() if path is not None}


def read_contrasts(scan: Volume, names: Sequence[str]) -> list[Volume]:
    """Return the contrasts `names`, each on its own grid, from files beside the scan's or from its fourth axis."""
    if not names:
        return []
    if scan.path is None:
        raise InputError(f"{scan.source}: this model also needs {', '.join(names)}. Give NIfTI, NRRD or MHA files.")
    paths = find_contrast_files(scan.path, names)
    if len(paths) == len(names):
        return [read_volume(path) for path in paths.values()]
    if not paths:
        volumes, index = read_volumes(scan.path), DirectoryIndex(scan.path.parent)
        channels = [index.get_contrast_channel(name, channel) for channel, name in enumerate(names, 1)]
        if len(volumes) == (len(index.channel_names) or len(names) + 1) and None not in channels:
            return [volumes[channel] for channel in channels if channel is not None]
    missing = next(name for name in names if name not in paths)
    raise InputError(
        f"{scan.source}: has no {missing} beside it, which this model needs. "
        f"Add a file named like it, with {missing} instead of t2 or after the name."
    )
