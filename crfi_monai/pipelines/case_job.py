"""One scan's inputs, and the record that they give."""

from dataclasses import dataclass, replace
from functools import cached_property

from crfi_monai.analysis.measurements import measure_gland
from crfi_monai.analysis.quality import apply_confidence_threshold
from crfi_monai.discovery.lesions import LesionMatches
from crfi_monai.discovery.sources import Source
from crfi_monai.pipelines.providers import MaskProvider, ProvidedMask
from crfi_monai.results.digests import get_file_signature
from crfi_monai.results.locations import LazyImage, create_reference
from crfi_monai.results.records import (
    EXPORTED_TABLE_KEY,
    AnalysisInputs,
    FileReference,
    InputReference,
    Origin,
    Problem,
    Provenance,
    ResultRecord,
)
from crfi_monai.results.stored_masks import compute_mask_digest


@dataclass
class CaseJob:
    """One scan. Decoding it and getting its mask each happen at most once, and only if they are needed.

    Args:
        source: the scan.
        provider: gives its mask.
        crop_margin_mm: the margin of the crops, if the run asks for them.
        lesions: the run's lesion masks, if it has any. A case that has none among them loses an earlier one.
    """

    source: Source
    provider: MaskProvider
    crop_margin_mm: float | None = None
    lesions: LesionMatches | None = None

    @cached_property
    def scan(self) -> LazyImage:
        return LazyImage(self.source)

    @cached_property
    def adc(self) -> LazyImage | None:
        return LazyImage(self.source.adc) if isinstance(self.source.adc, Source) else None

    @cached_property
    def reference(self) -> InputReference:
        return create_reference(self.source)

    @cached_property
    def provenance(self) -> Provenance:
        return self.provider.get_provenance(self.source)

    @cached_property
    def result(self) -> ProvidedMask:
        return self.provider(self.source, self.scan.volume)

    def has_same_scan(self, record: ResultRecord) -> bool:
        """Return whether `record` is of this scan. The scan is decoded only if its files have changed or moved."""
        is_untouched = (record.source.key, record.source.signature) == (self.reference.key, self.reference.signature)
        return is_untouched or self.scan.digest == record.scan_digest

    def find_other_origin(self, record: ResultRecord) -> str | None:
        """Return what else the mask of `record` was made from, such as `model`, or None if nothing differs."""
        old, new = record.provenance, self.provenance
        if old.origin is not new.origin or (old.origin is Origin.MODEL and old.model_id != new.model_id):
            return f"model ({old.model_id})" if old.origin is Origin.MODEL else "mask"
        if old.input_digest == new.input_digest:
            return None
        if old.origin is Origin.MODEL:
            return "image of a further contrast"
        # A mask file that was saved again, or that is in another format, can still hold the same mask.
        result = self.result
        is_same = compute_mask_digest(result.mask) == record.model_mask_digest and result.scheme == record.scheme
        is_same &= result.correction is None or compute_mask_digest(result.correction) == record.mask_digest
        return None if is_same and result.review == record.review else "mask"

    def create_record(self, name: str) -> ResultRecord:
        """Return the record of a new result, without files."""
        result, digest = self.result, compute_mask_digest(self.result.mask)
        return ResultRecord(
            name,
            self.scan.digest,
            self.provenance,
            scheme=result.scheme,
            trained_on=result.trained_on,
            confidence=result.confidence,
            model_mask_digest="" if result.is_model_mask_lost else digest,
            model_flags=result.flags,
            model_intervals=result.intervals,
            mask_digest=digest,
            flags=result.flags,
            measurements=measure_gland(result.mask, self.scan.volume.content, scheme=result.scheme),
            psa=result.psa,
        )

    def update_source(self, record: ResultRecord) -> ResultRecord:
        """Return `record`, which is of this scan, with the scan's present location and identity."""
        is_other_patient = record.identity.patient_id not in ("", self.source.identity.patient_id)
        return replace(
            record,
            source=self.reference,
            identity=self.source.identity,
            psa=None if is_other_patient else record.psa,
            problem=None if record.problem is Problem.SCAN_CHANGED else record.problem,
        )

    def update_record(self, record: ResultRecord) -> ResultRecord:
        """Return `record`, which is of this scan, with this run's source, thresholds and further inputs."""
        old = record.provenance
        provenance = replace(self.provenance, backend=old.backend, software_version=old.software_version)
        record = replace(self.update_source(record), provenance=provenance)
        has_own_psa = record.psa is not None and record.psa.table_key != EXPORTED_TABLE_KEY
        if provenance.input_digest != old.input_digest and not has_own_psa:
            record = replace(record, psa=self.result.psa)
        if provenance.thresholds not in (None, old.thresholds):
            flags, model_flags = (
                apply_confidence_threshold(flags, record.confidence, provenance.thresholds)
                for flags in (record.flags, record.model_flags)
            )
            record = replace(record, flags=flags, model_flags=model_flags)
        return self._update_analysis_inputs(record)

    def _update_analysis_inputs(self, record: ResultRecord) -> ResultRecord:
        old = record.analysis_inputs
        lesions = old.lesions
        if self.lesions is not None:
            path = self.lesions.masks.get(self.source.key)
            lesions = None if path is None else FileReference(str(path.absolute()), get_file_signature(path) or "")
        new = AnalysisInputs(
            old.adc if self.adc is None else create_reference(self.adc.source),
            lesions,
            old.crop_margin_mm if self.crop_margin_mm is None else self.crop_margin_mm,
        )
        # Empty statistics mean that the map was refused. Each run that asks for them reports that again.
        is_adc_current = new.adc == old.adc and (self.adc is None or bool(record.adc))
        stale_kinds = [] if new.adc == old.adc else ["adc-mask"]
        stale_kinds += [] if new.crop_margin_mm == old.crop_margin_mm else ["scan-crop", "mask-crop"]
        return replace(
            record,
            files=tuple(replace(file, is_stale=True) if file.kind in stale_kinds else file for file in record.files),
            analysis_inputs=new,
            adc=record.adc if is_adc_current else None,
            lesions=record.lesions if new.lesions == old.lesions else None,
        )
