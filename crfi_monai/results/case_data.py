"""What the writers of a case's outputs get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crfi_monai.analysis.adc import AdcStatistics, measure_adc, prepare_adc_map, resample_mask
from crfi_monai.analysis.crops import crop_to_gland
from crfi_monai.analysis.lesions import Lesion, measure_lesions
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.files import read_volumes
from crfi_monai.results.errors import DicomRequiredError
from crfi_monai.results.locations import LazyImage
from crfi_monai.results.records import ResultRecord

if TYPE_CHECKING:
    from crfi_monai.io.dicom.series import Series

type ProbabilityGetter = Callable[[str], Volume]
"""Returns the model's probability of a structure, given its name, on the scan's grid."""


@dataclass
class CaseData:
    """One case. Whatever several outputs share is computed once.

    Args:
        record: the case's record.
        mask: the current mask, on the scan's grid.
        scan_image: the scan.
        adc_image: the ADC map, if the record names one.
        get_model_probability: given only while the model's output is in memory.
        structure_name: for an output kind with one file per structure, the one to write.
    """

    record: ResultRecord
    mask: Volume
    scan_image: LazyImage
    adc_image: LazyImage | None = None
    get_model_probability: ProbabilityGetter | None = None
    structure_name: str = ""

    @property
    def scan(self) -> Volume:
        return self.scan_image.volume

    @property
    def series(self) -> "Series":
        if (series := self.scan_image.source.series) is None:
            raise DicomRequiredError(f"{self.record.source.description}: is not a DICOM series.")
        return series

    @property
    def get_probability(self) -> ProbabilityGetter | None:
        """The probabilities behind `mask`. A correction has none."""
        return None if self.record.is_corrected else self.get_model_probability

    @cached_property
    def crops(self) -> tuple[Volume, Volume]:
        """The scan and the mask around the gland."""
        return crop_to_gland(self.scan, self.mask, self.record.analysis_inputs.crop_margin_mm or 0.0)

    @cached_property
    def adc_mask(self) -> Volume:
        """The mask on the ADC map's grid."""
        return resample_mask(self.mask, self._get_adc_volume())

    @cached_property
    def adc(self) -> Volume:
        """The ADC map in 10⁻⁶ mm²/s."""
        return prepare_adc_map(self._get_adc_volume(), self.adc_mask)

    def measure_adc(self) -> dict[str, AdcStatistics]:
        return measure_adc(self.adc_mask, self.adc, self.record.scheme) if self.mask.array.any() else {}

    def measure_lesions(self) -> tuple[Lesion, ...]:
        """Return the lesions of every layer of the record's lesion mask, with ADC if the record has ADC values."""
        reference = self.record.analysis_inputs.lesions
        adc = self.adc if self.record.adc else None
        layers = read_volumes(Path(reference.path)) if reference else []
        lesions = [lesion for layer in layers for lesion in measure_lesions(layer, self.mask, self.record.scheme, adc)]
        return tuple(replace(lesion, lesion_id=number) for number, lesion in enumerate(lesions, 1))

    def _get_adc_volume(self) -> Volume:
        if self.adc_image is None:
            raise InputError(f"{self.record.name}: has no ADC map.")
        return self.adc_image.volume
