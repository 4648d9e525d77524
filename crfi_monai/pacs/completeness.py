"""Recognising a series of which only a part has arrived. DICOM does not say how many instances a series has."""

from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from crfi_monai.analysis.flags import FlagCode, QualityFlag
from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.dicom.datasets import get_number, read_dataset
from crfi_monai.io.dicom.series import Series
from crfi_monai.pipelines.providers import MaskProvider, ProvidedMask
from crfi_monai.results.records import Provenance

# Every second slice of a series is still a regular grid, at twice the spacing that its headers state.
_MAX_SPACING_RATIO = 1.75
_NUMBERING_KEYWORDS = ["InstanceNumber", "ImagesInAcquisition"]


class IncompleteSeriesError(InputError):
    """The headers of a series show that some of its slices have not arrived."""


@dataclass(frozen=True)
class CompleteSeriesMasks:
    """Wraps `provider`. It refuses a series that lacks slices, and flags a gland that reaches an end of its series.

    The reader already refuses a series with an uneven gap.
    """

    provider: MaskProvider

    @property
    def max_workers(self) -> int:
        return self.provider.max_workers

    def get_provenance(self, source: Source) -> Provenance:
        return self.provider.get_provenance(source)

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        assert source.series is not None
        _check_slice_spacing(source.series, scan)
        result = self.provider(source, scan)
        labels = result.mask.lps.array
        sides = tuple(side for side, index in (("apex", 0), ("base", -1)) if labels[..., index].any())
        if not sides:
            return result
        _check_instance_numbers(source.series)
        if any(flag.code is FlagCode.CUT_OFF for flag in result.flags):
            return result
        return replace(result, flags=(*result.flags, QualityFlag(FlagCode.CUT_OFF, {"sides": sides})))


def _check_slice_spacing(series: Series, scan: Volume) -> None:
    first = series.slices[0]
    header = read_dataset(first.path)
    stated_mm = max(
        abs(get_number(header, keyword, first.index_in_file) or 0)
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    if 0 < stated_mm * _MAX_SPACING_RATIO < scan.spacing[2]:
        raise IncompleteSeriesError(
            f"{series.title}: its slices are {scan.spacing[2]:.1f} mm apart, but its headers state {stated_mm:.1f} mm. "
            "Send the missing slices."
        )


def _check_instance_numbers(series: Series) -> None:
    if series.slices[0].index_in_file is not None:
        return
    # The directory also holds the other echoes and components, which share the numbering.
    paths = series.slices[0].path.parent.glob("[!.]*")
    headers: list[Dataset] = [read_dataset(path, tags=_NUMBERING_KEYWORDS) for path in paths]
    numbers = np.array([[get_number(header, keyword) or 0 for keyword in _NUMBERING_KEYWORDS] for header in headers])
    if numbers.max() > len(headers):
        raise IncompleteSeriesError(
            f"{series.title}: ends within the gland, and has {len(headers)} of at least {numbers.max():.0f} "
            "instances. Send the missing slices."
        )
