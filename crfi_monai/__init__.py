"""Prostate zone segmentation on T2 MRI. For research; not a medical device."""

from typing import TYPE_CHECKING, Any

from crfi_monai.errors import InputError

if TYPE_CHECKING:
    from crfi_monai.pipelines.segment import segment_cohort
    from crfi_monai.pipelines.segmenter import Segmenter

__version__ = "0.2.0"
__all__ = ["InputError", "Segmenter", "segment_cohort"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `crfi --help` should not pay.
    if name == "Segmenter":
        from crfi_monai.pipelines.segmenter import Segmenter

        return Segmenter
    if name == "segment_cohort":
        from crfi_monai.pipelines.segment import segment_cohort

        return segment_cohort
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
