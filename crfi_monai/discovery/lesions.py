"""Pairing scans with the lesion masks that `--lesions` names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crfi_monai.discovery.identity import Identity, identify_path
from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError
from crfi_monai.io.names import (
    LABEL_WORDS,
    LESION_WORDS,
    SEQUENCE_WORD,
    T2_WORD,
    get_image_extension,
    get_stem,
    has_lesion_name,
    list_visible_files,
    split_words,
)


@dataclass
class LesionMatches:
    """`masks` and `problems` are indexed by `Source.key`. `unmatched` lists the masks that fit no scan."""

    masks: dict[str, Path] = field(default_factory=dict)
    unmatched: list[Path] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)


def match_lesion_masks(sources: Sequence[Source], path: Path) -> LesionMatches:
    """Pair each source with its lesion mask: by result name, else by patient and visit.

    Args:
        sources: the scans, under their result names.
        path: a directory of masks, or one mask. One mask and one scan are paired whatever their names.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if path.is_file() and len(sources) == 1:
        return LesionMatches({sources[0].key: path})
    root, masks = (path.parent, [path]) if path.is_file() else (path, _list_masks(path, sources))
    sources_by_name, sources_by_patient = defaultdict(list), defaultdict(list)
    for source in sources:
        sources_by_name[_get_case_words(source.name)].append(source)
        sources_by_patient[_get_patient_id(source)].append(source)
    matches = LesionMatches()
    candidates: dict[str, list[Path]] = defaultdict(list)
    for mask in masks:
        # Only the path below `root` identifies the mask, since the directories above it are not a patient's.
        stem = mask.relative_to(root).with_name(get_stem(mask))
        identity = identify_path(stem)
        patient_id = identity.patient_id.casefold()
        namesakes = sources_by_name[_get_case_words(stem.as_posix())]
        owners = [source for source in namesakes if patient_id in ("", _get_patient_id(source))] or [
            source
            for source in sources_by_patient[patient_id]
            if patient_id and _is_same_visit(identity, source.identity)
        ]
        if not owners:
            matches.unmatched.append(mask)
        for source in owners:
            candidates[source.key].append(mask)
            if len({_get_visit_key(owner) for owner in owners}) > 1:
                matches.problems[source.key] = f"{mask}: fits {len(owners)} scans. Name it as its scan's result."
    for key, paths in candidates.items():
        if len(paths) > 1:
            matches.problems[key] = f"{' and '.join(map(str, paths))}: are lesion masks of one scan. Keep one."
        if key not in matches.problems:
            matches.masks[key] = paths[0]
    return matches


def _list_masks(directory: Path, sources: Iterable[Source]) -> list[Path]:
    """If `directory` also holds scans, only files named like lesions count. A mask drawn on an ADC map does not."""
    files = [path for path in list_visible_files(directory) if get_image_extension(path) or path.suffix == ".dcm"]
    scans = {source.path.resolve() for source in sources if source.path}
    if any(path.resolve() in scans for path in files):
        files = list(filter(has_lesion_name, files))
    t2_directories = {path.parent for path in files if any(map(T2_WORD.fullmatch, split_words(path.name)))}
    masks = [path for path in files if path.parent not in t2_directories or "adc" not in split_words(path.name)]
    if not masks:
        raise InputError(f"{directory}: holds no lesion mask. Beside scans, a mask needs lesion or tumor in its name.")
    return masks


def _get_patient_id(source: Source) -> str:
    return source.identity.patient_id.casefold()


def _get_case_words(name: str) -> tuple[str, ...]:
    return tuple(
        word
        for word in split_words(name)
        if word not in LABEL_WORDS | LESION_WORDS
        and not SEQUENCE_WORD.fullmatch(word)
        and not re.match(r"reader", word)
    )


def _is_same_visit(mask: Identity, scan: Identity) -> bool:
    """Whether no part that both state differs. A DICOM series states no site."""
    site = "" if re.match(r"(?i)label|mask|lesion|tumou?r|t2", mask.site) else mask.site
    return all(
        not own or not other or own == other
        for own, other in ((site, scan.site), (mask.visit, scan.visit), (mask.study_date, scan.study_date))
    )


def _get_visit_key(source: Source) -> tuple[str, str]:
    return source.identity.site, source.identity.study_date or source.identity.visit or source.key
