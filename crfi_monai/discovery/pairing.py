"""Pairing scans or masks with label files by name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from crfi_monai.io.names import LABEL_WORDS, get_stem, split_words

_ROLE_WORDS = LABEL_WORDS | {"t2", "t2w", "image", "img"}


class _Rule(Enum):
    """What two files must share, in the order in which the rules are tried."""

    PATH = auto()
    NAME = auto()
    DIRECTORY = auto()


@dataclass
class Pairing:
    """Each case's file and label file, by case name, and what could not be paired."""

    pairs: dict[str, tuple[Path, Path]] = field(default_factory=dict)
    without_label: list[Path] = field(default_factory=list)
    orphan_labels: list[Path] = field(default_factory=list)
    ambiguous: list[str] = field(default_factory=list)


def pair_by_name(
    files: Sequence[Path], root: Path, labels: Sequence[Path], label_root: Path, *, channel: int = 0
) -> Pairing:
    """Pair by the path below the roots, then by file name, then by being alone in a patient's directory.

    Args:
        files: the scans or masks, below `root`.
        root: the directory relative to which cases are named.
        labels: the label files, below `label_root`.
        label_root: the directory that corresponds to `root`.
        channel: the nnU-Net channel that may end the names of `files`.
    """
    pairing = Pairing(without_label=list(files), orphan_labels=list(labels))
    for rule in _Rule:
        groups: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for path in pairing.without_label:
            groups[_get_key(path.relative_to(root), rule, channel)][0].append(path)
        for path in pairing.orphan_labels:
            groups[_get_key(path.relative_to(label_root), rule, None if channel else 0)][1].append(path)
        matched: set[Path] = set()
        for key, (group_files, group_labels) in groups.items():
            if not key or not group_files or not group_labels:
                continue
            if len(group_files) == len(group_labels) == 1:
                file, label = group_files[0], group_labels[0]
                if rule is _Rule.DIRECTORY and not have_compatible_names(file, label):
                    continue
                if rule is _Rule.NAME and file.parent != root and label.parent != label_root:
                    continue
                pairing.pairs[get_case_name(file, root)] = (file, label)
            elif rule is _Rule.NAME:
                continue
            else:
                pairing.ambiguous.append(describe_ambiguity(group_files + group_labels))
            matched.update(group_files + group_labels)
        pairing.without_label = [path for path in pairing.without_label if path not in matched]
        pairing.orphan_labels = [path for path in pairing.orphan_labels if path not in matched]
    pairing.pairs = dict(sorted(pairing.pairs.items()))
    return pairing


def get_case_name(path: Path, root: Path) -> str:
    return path.relative_to(root).with_name(get_stem(path)).as_posix()


def describe_ambiguity(paths: Sequence[object]) -> str:
    return f"{', '.join(map(str, paths))}: cannot tell which of these belong together. Keep one pair."


def have_compatible_names(first: Path, second: Path) -> bool:
    """Whether the words that name one file's case are all among those of the other."""
    first_words, second_words = set(_get_case_words(first)), set(_get_case_words(second))
    return first_words <= second_words or second_words <= first_words


def _get_case_words(path: Path, channel: int | None = 0) -> list[str]:
    words = split_words(get_stem(path))
    if channel is not None and len(words) > 1 and words[-1] == f"{channel:04}":
        words.pop()
    return [word for word in words if word not in _ROLE_WORDS]


def _get_key(relative_path: Path, rule: _Rule, channel: int | None) -> tuple[str, ...]:
    if rule is _Rule.DIRECTORY:
        return relative_path.parent.parts
    directories = relative_path.parent.parts if rule is _Rule.PATH else ()
    return (*directories, " ".join(_get_case_words(relative_path, channel)))
