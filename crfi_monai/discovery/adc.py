"""Finding the ADC map of a T2 scan beside its file."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from crfi_monai.discovery.identity import Identity, identify_path
from crfi_monai.errors import InputError
from crfi_monai.io.contrasts import DirectoryIndex
from crfi_monai.io.names import get_stem, has_label_name, has_lesion_name, split_words
from crfi_monai.io.sidecar import read_sidecar

_ADC = re.compile(r"\b(?:d?adc(?:map)?|apparent diff(?:usion)? coeff?(?:icient)?)\b")
_EXPONENTIAL_ADC = re.compile(r"\b(?:eadc|exp|exponential)\b")


def is_adc_description(text: str) -> bool:
    """Whether a name, description or image type denotes an ADC map. An exponential ADC map is another quantity."""
    words = " ".join(split_words(text))
    return bool(_ADC.search(words)) and not _EXPONENTIAL_ADC.search(words)


class AdcFileFinder:
    """Finds ADC files, listing each directory once. `get_index` returns the index of a directory."""

    def __init__(self, get_index: Callable[[Path], DirectoryIndex]) -> None:
        self._get_index = get_index
        self._adc_files: dict[Path, dict[Identity, list[Path]]] = {}

    def find_adc_file(self, t2_path: Path) -> tuple[Path, int]:
        """Return the ADC file of `t2_path` and the index on its fourth axis. Raise `InputError` unless there is one."""
        index = self._get_index(t2_path.parent)
        if path := index.find_contrast_file(t2_path, "adc"):
            return path, 0
        if (channel := index.get_contrast_channel("adc")) is not None and index.get_channel(t2_path) is None:
            return t2_path, channel
        # BIDS keeps diffusion maps in dwi/, beside anat/.
        directory = t2_path.parent.with_name("dwi") if t2_path.parent.name == "anat" else t2_path.parent
        candidates = self._list_adc_files(t2_path.parent)[_identify_file(t2_path)]
        if not candidates and directory.is_dir():
            candidates = self._list_adc_files(directory)[_identify_file(t2_path)]
        if len(candidates) > 1:
            raise InputError(f"its ADC map could be {' or '.join(path.name for path in candidates)}. Keep one.")
        if not candidates:
            raise InputError("has no ADC map beside it. Add a file named like it, with adc instead of t2.")
        return candidates[0], 0

    def _list_adc_files(self, directory: Path) -> dict[Identity, list[Path]]:
        if directory not in self._adc_files:
            self._adc_files[directory] = defaultdict(list)
            for path in self._get_index(directory).find_files(()):
                description = " ".join([get_stem(path), *sorted(read_sidecar(path).image_type)])
                is_skipped = is_adc_description(description) and self._get_index(directory).get_rejection_reason(path)
                if is_skipped and not has_label_name(path) and not has_lesion_name(path):
                    self._adc_files[directory][_identify_file(path)].append(path)
        return self._adc_files[directory]


def _identify_file(path: Path) -> Identity:
    return identify_path(path.with_name(get_stem(path)))
