"""Storing where an input is, and reading it again."""

import base64
import json
import zlib
from contextlib import ExitStack
from functools import cached_property

from crfi_monai.discovery.inputs import open_source
from crfi_monai.discovery.sources import Location, Source
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.results.digests import compute_digest, compute_scan_digest
from crfi_monai.results.errors import ScanUnavailableError
from crfi_monai.results.records import InputReference


class LazyImage(ExitStack):
    """A scan or an ADC map that is opened and decoded at most once, and only if it is used.

    Leaving the context deletes what was extracted from an archive.

    Args:
        origin: a discovered source, or a stored reference to one.
        expected_digest: if given, an image with another digest raises `ScanUnavailableError`.
        volume: the image, if the caller has read it already.
    """

    def __init__(
        self, origin: Source | InputReference, expected_digest: str = "", volume: Volume | None = None
    ) -> None:
        super().__init__()
        self._origin, self._expected_digest, self._volume = origin, expected_digest, volume

    @cached_property
    def source(self) -> Source:
        if not isinstance(self._origin, InputReference):
            return self._origin
        try:
            return self.enter_context(open_source(decode_location(self._origin.location)))
        except (InputError, OSError) as error:
            raise ScanUnavailableError(
                f"{self._origin.description or 'The scan'}: is not where it was segmented from. "
                "Segment it into this directory again, which records its location and keeps its result."
            ) from error

    @cached_property
    def volume(self) -> Volume:
        if self._volume is not None:
            return self._volume
        volume = self.source.read()
        if self._expected_digest and compute_scan_digest(volume) != self._expected_digest:
            raise ScanUnavailableError(f"{self.source.description}: has changed since it was segmented.")
        return volume

    @cached_property
    def digest(self) -> str:
        return compute_scan_digest(self.volume)

    def find_volume(self) -> Volume | None:
        """Return `volume`, or None if it cannot be read."""
        try:
            return self.volume
        except (InputError, OSError):
            return None


def create_reference(source: Source) -> InputReference:
    return InputReference(
        compute_digest(source.key), source.signature, source.description, encode_location(source.location)
    )


def encode_location(location: Location) -> str:
    """Return `location` as compressed JSON in Base64. A DICOM series lists many paths with one long prefix."""
    return base64.b64encode(zlib.compress(json.dumps(location.to_json()).encode())).decode()


def decode_location(text: str) -> Location:
    try:
        return Location.from_json(json.loads(zlib.decompress(base64.b64decode(text))))
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError("The record holds no valid location.") from error
