"""Classifying files by name, and listing directories."""

import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

NIFTI_EXTENSIONS = (".nii.gz", ".nii", ".hdr")
ITK_EXTENSIONS = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")

LABEL_WORDS = frozenset({"label", "labels", "seg", "segmentation", "mask", "gt", "anatomy", "zones", "annotation"})
LESION_WORDS = frozenset({"tumor", "tumour", "lesion", "lesions"})
T2_WORD = re.compile(r"t2w?")
SEQUENCE_WORD = re.compile(
    r"[des]?(?:t[12]w?|adc|dwi)(?:ax|tra|tse|fse)*|hbv|dce|ktrans|ep2d|diff|diffusion|apparent|tracew?"
    r"|tse|fse|frfse|ssfse|haste|blade|propeller|ax|axial|tra|transverse|sag|sagittal|cor|coronal"
)
"""A word of a file name that describes the acquisition, as opposed to the patient."""

_IGNORED_DIRECTORIES = {"__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information"}


def get_image_extension(path: Path) -> str | None:
    name = path.name.lower()
    return next((extension for extension in NIFTI_EXTENSIONS + ITK_EXTENSIONS if name.endswith(extension)), None)


def get_stem(path: Path) -> str:
    return path.name[: len(path.name) - len(get_image_extension(path) or path.suffix)].removesuffix(".seg")


def split_words(name: str) -> list[str]:
    """Return the alphanumeric runs of `name`, normalized and case-folded."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def has_label_name(path: Path) -> bool:
    return not LABEL_WORDS.isdisjoint(split_words(path.name))


def has_lesion_name(path: Path) -> bool:
    """Whether the name has a lesion word, or a finding number as in PROSTATEx."""
    return any(word in LESION_WORDS or re.fullmatch(r"finding\d+", word) for word in split_words(path.name))


def escape_undecodable(text: str) -> str:
    """Return `text` as valid Unicode, decoding the bytes of a non-UTF-8 file name as Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), text)


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def list_visible_files(directory: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """Return the sorted files below `directory`, excluding hidden files and directories.

    Args:
        directory: the root of the search. A symbolically linked directory is entered once.
        on_error: called for each directory that cannot be listed. By default the error is raised.
    """
    files: list[Path] = []
    visited_directories = set()
    for parent, directory_names, file_names in os.walk(directory, onerror=on_error or _raise_error, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        directory_names[:] = sorted(
            name for name in directory_names if not name.startswith(".") and name not in _IGNORED_DIRECTORIES
        )
        files += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(files)


def _raise_error(error: OSError) -> None:
    raise error


def list_data_files(path: Path) -> list[Path]:
    """Return the voxel file that a detached header (.hdr, .mhd, .nhdr) refers to, or nothing for other formats."""
    extension = get_image_extension(path)
    if extension == ".hdr":
        return [path.with_suffix(".IMG" if path.suffix.isupper() else ".img")]
    if extension not in (".mhd", ".nhdr"):
        return []
    with path.open("rb") as file:
        match = re.search(rb"(?im)^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.+?)\s*$", file.read(2**16))
    data_file = path.parent / os.fsdecode(match[1]) if match else None
    return [data_file] if data_file and data_file.is_file() else []
