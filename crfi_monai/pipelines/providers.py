"""Where a cohort's masks come from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from crfi_monai import __version__
from crfi_monai.analysis.flags import QualityFlag
from crfi_monai.discovery.sources import Source
from crfi_monai.io import Volume
from crfi_monai.io.contrasts import find_contrast_files
from crfi_monai.labels import LabelScheme
from crfi_monai.pipelines.segmenter import Segmenter
from crfi_monai.results.digests import compute_file_digest
from crfi_monai.results.records import Intervals, Origin, Provenance, Psa, Review


@dataclass(frozen=True)
class ProvidedMask:
    """A mask on its scan's grid, with what is known about it.

    Args:
        mask: the label map.
        scheme: the meaning of its values.
        flags: its quality flags.
        confidence: the confidence of the model that made it.
        intervals: its volume intervals.
        trained_on: whether that model was trained on the scan.
        get_probability: returns the probability of a structure, given its name.
        correction: a correction of `mask`, for a case from another results directory.
        is_model_mask_lost: whether that case has only its correction, which `mask` then repeats.
        review: that case's review.
        psa: that case's PSA.
    """

    mask: Volume
    scheme: LabelScheme = field(default_factory=LabelScheme)
    flags: tuple[QualityFlag, ...] = ()
    confidence: float | None = None
    intervals: Intervals = field(default_factory=dict)
    trained_on: bool = False
    get_probability: Callable[[str], Volume] | None = None
    correction: Volume | None = None
    is_model_mask_lost: bool = False
    review: Review = field(default_factory=Review)
    psa: Psa | None = None


class MaskProvider(Protocol):
    @property
    def max_workers(self) -> int:
        """The number of cases that may be processed concurrently."""

    def get_provenance(self, source: Source) -> Provenance:
        """Return what would produce the mask, without decoding the scan.

        Its `origin`, `model_id` or `input_digest` must change whenever the mask of an unchanged scan would.
        """

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask: ...


@dataclass(frozen=True)
class ModelMasks:
    """The masks that a model predicts."""

    segmenter: Segmenter

    @property
    def max_workers(self) -> int:
        return self.segmenter.model.scans_at_once

    def get_provenance(self, source: Source) -> Provenance:
        model = self.segmenter.model
        contrasts = find_contrast_files(source.path, model.contrasts) if source.path and model.contrasts else {}
        return Provenance(
            Origin.MODEL,
            model_id=model.identity,
            input_digest=" ".join(map(compute_file_digest, contrasts.values())),
            weights_checksum=model.weights_checksum,
            settings=model.settings,
            thresholds=model.thresholds,
            backend=model.backend,
            software_version=__version__,
            data_source=model.data_source,
            references=model.references,
        )

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        result = self.segmenter(scan)
        return ProvidedMask(
            result.mask,
            result.scheme,
            result.flags,
            result.confidence,
            result.intervals,
            scan.fingerprint in self.segmenter.model.trained_on,
            result.probability,
        )
