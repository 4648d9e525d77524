"""The names under which results are stored."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from crfi_monai.discovery.sources import compute_text_digest
from crfi_monai.io.names import escape_undecodable, get_stem

_MAX_ALTERNATIVE_DEPTH = 3


def assign_result_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Return each absolute path's stem, preceded by as many of its directories as distinguish equal stems."""
    paths_by_stem = defaultdict(list)
    for path in paths:
        paths_by_stem[get_stem(path).casefold()].append(path)
    names = {}
    for group in paths_by_stem.values():
        file_counts = Counter(path.parent for path in group)
        max_depth = max(len(directory.parts) for directory in file_counts)
        depth = 0
        while depth < max_depth and len({_get_last_parts(parent, depth) for parent in file_counts}) < len(file_counts):
            depth += 1
        for path in group:
            # case.nii.gz beside case.nrrd
            leaf = get_stem(path) if file_counts[path.parent] == 1 else path.name.replace(".", "_")
            names[path] = escape_undecodable("/".join([*_get_last_parts(path.parent, depth), leaf]))
    return names


def list_alternative_names(name: str, key: str, path: Path | None = None) -> tuple[str, ...]:
    """Return the names to try if `name` is taken: with more directories of `path`, then with a digest of `key`."""
    names = []
    if path is not None:
        *directories, leaf = name.split("/")
        for depth in range(len(directories) + 1, min(_MAX_ALTERNATIVE_DEPTH + 1, len(path.parent.parts))):
            names.append(escape_undecodable("/".join([*_get_last_parts(path.parent, depth), leaf])))
    return (*names, f"{name}_{compute_text_digest(key)[:6]}")


def _get_last_parts(directory: Path, depth: int) -> tuple[str, ...]:
    return directory.parts[1:][-depth:] if depth else ()
