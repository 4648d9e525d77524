"""Searching files, directories and archives for image files and DICOM files."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from crfi_monai.discovery.sources import Cause, FileAddress, Omission, Plan
from crfi_monai.errors import InputError
from crfi_monai.io.archive import ExtractionBudget, extract_archive, get_archive_extension
from crfi_monai.io.dicom.detection import is_dicom
from crfi_monai.io.files import check_is_content
from crfi_monai.io.names import get_image_extension, list_visible_files

MAX_ARCHIVE_DEPTH = 4

_DICOM_NAME = re.compile(r"(?i).*\.(?:dcm|dicom|ima)")
# Names such as IM000012 or a UID, which DICOM exports give to files without an extension.
_NUMBERED_NAME = re.compile(r"[^.]*\d[^.]*|.*\.\d+")
_UNSUPPORTED_NAME = re.compile(r"(?i).*\.(?:7z|rar|iso|zst|gz|bz2|xz|par|mgz|mgh|mnc|gipl|vtk)")


@dataclass(frozen=True)
class FoundFile:
    """A readable `path`, the `address` at which it can be found again, and its path as the user would write it."""

    path: Path
    address: FileAddress
    display_path: Path

    @property
    def logical_path(self) -> Path:
        """The absolute path that the file would have if each archive were a directory without its extension."""
        *archives, name = map(Path, self.address)
        return Path(*(_remove_archive_extension(archive) for archive in archives), name)

    def get_sibling(self, path: Path) -> "FoundFile":
        """Return the file at `path`, which is in the same directory tree or archive as this file."""
        relative_path = os.path.relpath(path, self.path.parent)
        address, display_path = (
            Path(os.path.normpath(Path(own_path).parent / relative_path))
            for own_path in (self.address[-1], self.display_path)
        )
        return FoundFile(path, (*self.address[:-1], address.as_posix()), display_path)


def describe_files(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more files" if len(paths) > 1 else "")


def _remove_archive_extension(path: Path) -> Path:
    return path.with_name(path.name[: -len(get_archive_extension(path) or "")] or path.name)


class FileSearch:
    """Collects `images` and `dicom_files`, and reports every other input that could hold a scan.

    Args:
        plan: receives the skips and failures.
        cleanup: owns the temporary directories of extracted archives.
        ignored: resolved paths to leave out of directories.
    """

    def __init__(self, plan: Plan, cleanup: ExitStack, ignored: Collection[Path] = ()) -> None:
        self.images: dict[FileAddress, FoundFile] = {}
        self.dicom_files: dict[FileAddress, FoundFile] = {}
        self._plan, self._cleanup, self._ignored = plan, cleanup, ignored
        self._found_count = 0
        self._unusable_files: dict[tuple[Path, Cause, str], list[Path]] = defaultdict(list)

    def add_input(self, path: Path, *, is_only_input: bool) -> None:
        """Search a path that the user named. A file of another type fails only if it `is_only_input`."""
        root = FoundFile(Path(os.path.abspath(path)), (os.path.abspath(path),), path)
        counts_before = self._found_count, len(self._plan.failed)
        try:
            if path.is_dir():
                self._add_directory(root.path, (), path, None)
            else:
                check_is_content(path)
                self._add_file(root, None)
        except InputError as error:
            self._plan.failed.append(Omission(str(path), Cause.DAMAGED, str(error).removeprefix(f"{path}: ")))
        except OSError as error:
            self._report_unreadable(path, error)
        self._report_unusable_files()
        if counts_before == (self._found_count, len(self._plan.failed)):
            is_failure = is_only_input or path.is_dir() or get_archive_extension(path)
            omission = Omission(str(path), Cause.NOT_AN_IMAGE, "holds no NIfTI, NRRD, MetaImage or DICOM image.")
            (self._plan.failed if is_failure else self._plan.skipped).append(omission)

    def skip_extracted_copies(self) -> None:
        """Skip each image in an archive that also lies on disk, with the same name and content."""
        for member in [file for file in self.images.values() if len(file.address) > 1]:
            archive_directory = Path(member.address[0]).parent
            for path in (member.logical_path, archive_directory / member.address[-1]):
                original = self.images.get((str(path),))
                if original and os.access(path, os.R_OK) and filecmp.cmp(member.path, path, shallow=False):
                    detail = f"is a copy of {original.display_path}."
                    self._plan.skipped.append(Omission(str(member.display_path), Cause.DUPLICATE, detail))
                    del self.images[member.address]
                    break

    def _add_directory(
        self, directory: Path, archive: FileAddress, display_path: Path, budget: ExtractionBudget | None
    ) -> None:
        def report_error(error: OSError) -> None:
            self._report_unreadable(display_path / Path(error.filename).relative_to(directory), error)

        prefix_length = len(directory.parts)
        for path in list_visible_files(directory, report_error):
            if self._ignored and path.resolve() in self._ignored:
                continue
            relative_path = "/".join(path.parts[prefix_length:])
            address = (*archive, relative_path) if archive else (str(path),)
            self._add_file(FoundFile(path, address, display_path / relative_path), budget)

    def _add_file(self, file: FoundFile, budget: ExtractionBudget | None) -> None:
        name = file.path.name
        could_be_dicom = bool(_DICOM_NAME.fullmatch(name) or _NUMBERED_NAME.fullmatch(name))
        try:
            if get_image_extension(file.path):
                file.path.stat()
                self.images.setdefault(file.address, file)
                self._found_count += 1
            elif get_archive_extension(file.path):
                self._add_archive(file, budget or ExtractionBudget())
            elif is_dicom(file.path):
                self.dicom_files.setdefault(file.address, file)
                self._found_count += 1
            elif _UNSUPPORTED_NAME.fullmatch(name) and not name.lower().endswith(".raw.gz"):
                self._defer_report(file, Cause.NOT_AN_IMAGE, "unsupported format. Extract or convert any scan in it.")
            elif (could_be_dicom or "." not in name) and file.path.stat().st_size == 0:
                cause = Cause.DAMAGED if could_be_dicom else Cause.NOT_AN_IMAGE
                self._defer_report(file, cause, "empty (0 bytes). Copy any scan again.")
            elif could_be_dicom:
                cause = Cause.DAMAGED if _DICOM_NAME.fullmatch(name) else Cause.NOT_AN_IMAGE
                self._defer_report(file, cause, "the content is not DICOM. Copy any scan again.")
        except OSError as error:
            if could_be_dicom or get_image_extension(file.path) or get_archive_extension(file.path):
                self._defer_report(file, Cause.UNREADABLE, f"cannot be read ({error.strerror}).")

    def _add_archive(self, file: FoundFile, budget: ExtractionBudget) -> None:
        try:
            if len(file.address) > MAX_ARCHIVE_DEPTH:
                raise InputError(f"is nested in {MAX_ARCHIVE_DEPTH} archives. Extract it yourself.")
            directory = self._cleanup.enter_context(extract_archive(file.path, budget=budget))
        except InputError as error:
            self._plan.failed.append(Omission(str(file.display_path), Cause.BAD_ARCHIVE, str(error)))
            return
        self._add_directory(directory, file.address, file.display_path, budget)

    def _report_unreadable(self, path: Path, error: OSError) -> None:
        self._plan.failed.append(Omission(str(path), Cause.UNREADABLE, f"cannot be read ({error.strerror})."))

    def _defer_report(self, file: FoundFile, cause: Cause, detail: str) -> None:
        self._unusable_files[file.display_path.parent, cause, detail].append(file.display_path)

    def _report_unusable_files(self) -> None:
        """Report the files of one directory that share a cause in one line, since a series has hundreds."""
        for (_, cause, detail), paths in self._unusable_files.items():
            omissions = self._plan.skipped if cause is Cause.NOT_AN_IMAGE else self._plan.failed
            omissions.append(Omission(describe_files(paths), cause, detail))
        self._unusable_files.clear()
