"""The scans that discovery found, and the inputs that it omitted."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crfi_monai.discovery.identity import Identity
from crfi_monai.errors import InputError
from crfi_monai.io.contrasts import read_t2_volume
from crfi_monai.io.files import read_volumes
from crfi_monai.io.names import escape_undecodable
from crfi_monai.io.volume import Volume

if TYPE_CHECKING:
    from crfi_monai.io.dicom.series import Series

FileAddress = tuple[str, ...]
"""The absolute path of a file on disk, followed by the member's path in each archive that contains it."""


class Cause(StrEnum):
    """Why an input yields no scan. The values are stored with the results."""

    NOT_T2 = "not_t2"
    LABEL_MAP = "label_map"
    NOT_AN_IMAGE = "not_an_image"
    DUPLICATE = "duplicate"
    UNREADABLE = "unreadable"
    DAMAGED = "damaged"
    BAD_ARCHIVE = "bad_archive"
    NO_T2 = "no_t2"
    NO_ADC = "no_adc"
    NO_MASK = "no_mask"
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True)
class Omission:
    """An input that is skipped or has failed. `subject` names the file, directory, series or study.

    `error` is the typed error, if there is one, from which the command line derives a hint.
    """

    subject: str
    cause: Cause
    detail: str
    error: InputError | None = field(default=None, compare=False)

    @property
    def description(self) -> str:
        return escape_undecodable(f"{self.subject}: {self.detail}")

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Location:
    """Where a scan can be read again.

    Args:
        files: an image file followed by its data file, if it has one, or the files of a DICOM series.
        series_key: the `Source.key` of a DICOM series, or an empty string for an image file.
        volume_index: the index on the fourth axis of an image file, or None for its T2.
        is_adc: whether the DICOM series is an ADC map, whose header can state a unit.
    """

    files: tuple[FileAddress, ...] = ()
    series_key: str = ""
    volume_index: int | None = None
    is_adc: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"files": list(map(list, self.files))}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Location":
        return cls(
            tuple(map(tuple, content["files"])), content["series_key"], content["volume_index"], content["is_adc"]
        )


@dataclass(frozen=True)
class Source:
    """One scan: an image file or a DICOM series.

    Args:
        key: what identifies the input across runs: the file's address, or a digest of the series' UIDs.
        name: the preferred result name, a relative POSIX path without an extension.
        description: how messages name the input.
        signature: a digest of file sizes and modification times, which changes when the input does.
        path: the readable image file, which is temporary for a member of an archive.
        series: the DICOM series, if `path` is None.
        reason: why the input was selected.
        alternative_names: the names to try if `name` is taken. The last is unique to `key`.
        adc: on request, the scan's ADC map, or why it has none.
    """

    key: str
    name: str
    description: str = ""
    identity: Identity = field(default_factory=Identity)
    location: Location = field(default_factory=Location)
    signature: str = ""
    path: Path | None = None
    series: "Series | None" = None
    reason: str = "an image file"
    alternative_names: tuple[str, ...] = ()
    adc: "Source | Omission | None" = None

    @property
    def primary(self) -> bool:
        return self.identity.primary

    def read(self) -> Volume:
        if self.series is not None:
            from crfi_monai.io.dicom.adc import read_adc_series
            from crfi_monai.io.dicom.pixels import read_series

            return read_adc_series(self.series) if self.location.is_adc else read_series(self.series)
        path, index = self.path or Path(), self.location.volume_index
        try:
            volumes = [read_t2_volume(path)] if index is None else read_volumes(path)[index:]
        except InputError as error:
            # The path of an extracted member is temporary, so the message must name the archive instead.
            raise InputError(escape_undecodable(str(error).replace(str(path), self.description))) from error
        except OSError as error:
            raise InputError(f"{self.description}: cannot be read ({error.strerror}).") from error
        if not volumes:
            raise InputError(f"{self.description}: has no volume {index} on its fourth axis.")
        return replace(volumes[0], source=self.description)


@dataclass
class Plan:
    """The scans to process, the inputs that are `skipped` on purpose or have `failed`, and all image `files`."""

    sources: list[Source] = field(default_factory=list)
    skipped: list[Omission] = field(default_factory=list)
    failed: list[Omission] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)


def compute_signature(addresses: Iterable[FileAddress]) -> str:
    """Return a digest of the sizes and modification times of the files on disk that hold `addresses`."""
    addresses = list(addresses)
    statuses = [path.stat() for path in map(Path, {address[0] for address in addresses}) if path.exists()]
    return compute_text_digest(repr((len(addresses), sorted((s.st_size, s.st_mtime_ns) for s in statuses))))


def compute_text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
