"""Finding and reading the ADC map of a study."""

import re
from collections.abc import Sequence

from pydicom import Dataset

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import get_functional_groups, get_number, get_text
from crfi_monai.io.dicom.pixels import get_rescale, read_series
from crfi_monai.io.dicom.series import Series
from crfi_monai.io.dicom.series_selection import compile_word_pattern, get_acquisition_order, get_plane
from crfi_monai.io.volume import Volume

_ADC = compile_word_pattern("d?adc|adc.?map|apparent.diffusion.coefficient")
_NOT_ADC = compile_word_pattern("eadc|exp|exponential|tracew?|calc.?bval|fa")
# Matches mm2/s, 10^-3 mm^2/s, 10*-6.mm2/s, 1e-6 mm2/s, um2/ms and the like, after spaces are removed.
_UNIT = re.compile(r"(?:x?(?:10[\^*]?|1e)\(?(?P<exponent>-\d+)\)?[.*x]?)?(?P<length>[cmuµ]?m)\^?[2²]/(?P<time>m?s)")
_MICROMETRES_PER_UNIT = {"m": 1e6, "cm": 1e4, "mm": 1e3, "um": 1.0, "µm": 1.0}


def find_adc_series(t2: Series, found: Sequence[Series]) -> Series | None:
    """Return the ADC map in the study of `t2`, or None. Among several it prefers an axial one, then the latest.

    Raises:
        InputError: every ADC map has another frame of reference, so its coordinates are not those of `t2`.
    """
    study = [series for series in found if (series.patient_id, series.study_uid) == (t2.patient_id, t2.study_uid)]
    candidates = [series for series in study if _is_adc_map(series)]
    expected_uid = t2.reference.frame_of_reference_uid
    registered = [
        series
        for series in candidates
        if not expected_uid or series.reference.frame_of_reference_uid in ("", expected_uid)
    ]
    if candidates and not registered:
        raise InputError(
            f"{candidates[0].title}: has another FrameOfReferenceUID than {t2.short_title}, "
            "so the mask cannot be located on this ADC map."
        )
    return max(
        registered,
        key=lambda series: (get_plane(series) == "axial", series.component == "adc", get_acquisition_order(series)),
        default=None,
    )


def read_adc_series(series: Series) -> Volume:
    """Return the rescaled values of `series`, in 10⁻⁶ mm²/s if its headers state a unit of diffusivity."""
    return read_series(series, _get_adc_rescale)


def _is_adc_map(series: Series) -> bool:
    if series.modality != "MR" or len(series.slices) < 2 or series.get_number("SamplesPerPixel") not in (None, 1):
        return False
    if _NOT_ADC.search(series.get_text("ImageType")):
        return False
    if series.component:
        return series.component == "adc"
    # The source images of a map may share its description, but have several images of each slice.
    has_adc_name = _ADC.search(series.description) and not _NOT_ADC.search(series.description)
    return bool(has_adc_name) and len(series.slices) == len(series.stack)


def _get_adc_rescale(dataset: Dataset, frame_index: int | None) -> tuple[float, float]:
    for parent in (*get_functional_groups(dataset, frame_index), dataset):
        for mapping in parent.get("RealWorldValueMappingSequence", []):
            slope = get_number(mapping, "RealWorldValueSlope")
            for unit in mapping.get("MeasurementUnitsCodeSequence", []):
                if slope and (scale := _parse_unit(get_text(unit, "CodeValue"))):
                    return scale * slope, scale * (get_number(mapping, "RealWorldValueIntercept") or 0.0)
    slope, intercept = get_rescale(dataset, frame_index)
    # MONOCHROME1 affects only the display of a quantitative image.
    scale = -1.0 if dataset.get("PhotometricInterpretation") == "MONOCHROME1" else 1.0
    scale *= _parse_unit(get_text(dataset, "RescaleType", frame_index)) or 1.0
    return scale * slope, scale * intercept


def _parse_unit(text: str) -> float | None:
    """Return the unit `text` in 10⁻⁶ mm²/s, which is µm²/s, or None if it is not a unit of diffusivity."""
    match = _UNIT.fullmatch(text.lower().replace(" ", ""))
    if match is None:
        return None
    per_second = 1000 if match["time"] == "ms" else 1
    return 10.0 ** int(match["exponent"] or 0) * _MICROMETRES_PER_UNIT[match["length"]] ** 2 * per_second
