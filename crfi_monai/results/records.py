"""The typed record of one case. `record_format` converts it to and from JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from crfi_monai.analysis.adc import AdcStatistics
from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import QualityFlag
from crfi_monai.analysis.lesions import Lesion
from crfi_monai.analysis.measurements import Measurements
from crfi_monai.discovery.identity import Identity
from crfi_monai.labels import LabelScheme

type Intervals = Mapping[str, tuple[float, float]]
"""The (low, high) volume in mL of each structure, by name."""


class Origin(StrEnum):
    """Where a case's first mask came from: a model (`segment`) or a file (`export`)."""

    MODEL = "model"
    MASK = "mask"


class ReviewStatus(StrEnum):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    CORRECTED = "corrected"
    REJECTED = "rejected"


class Problem(StrEnum):
    """Why a record may not describe the user's files. Tables show it beside the quality flags."""

    SCAN_CHANGED = "scan_changed"
    CONFLICTING_EDITS = "conflicting_edits"
    UNREADABLE_EDIT = "unreadable_edit"
    UNMEASURED_EDIT = "unmeasured_edit"
    STALE_OUTPUTS = "stale_outputs"


EDIT_PROBLEMS = (Problem.CONFLICTING_EDITS, Problem.UNREADABLE_EDIT, Problem.UNMEASURED_EDIT)
"""The problems under which the record's sizes are those of a mask that the user has replaced."""


@dataclass(frozen=True)
class Provenance:
    """What produced a case's first mask.

    Args:
        origin: a model or a mask file.
        model_id: the model's identity. A mask exported from a results directory keeps that of its model.
        input_digest: the digests of the inputs other than the scan: further contrasts, or the mask file.
        weights_checksum: the SHA-256 of the model's weights.
        settings: the inference settings, such as `spacing`.
        thresholds: the confidence thresholds that the flags follow.
        backend: what ran the network.
        software_version: the version of crfi-monai.
        data_source: the model's training data, in words.
        references: the citations that the model asks for.
    """

    origin: Origin
    model_id: str = ""
    input_digest: str = ""
    weights_checksum: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    thresholds: Thresholds | None = None
    backend: str = ""
    software_version: str = ""
    data_source: str = ""
    references: tuple[str, ...] = ()


@dataclass(frozen=True)
class InputReference:
    """An input of a case. All fields are empty in a version 1 record.

    Args:
        key: the digest of `Source.key`, which is the same on every run.
        signature: changes with the files' sizes and modification times.
        description: how messages name the input.
        location: where it can be read again, as `locations.encode_location` writes it.
    """

    key: str = ""
    signature: str = ""
    description: str = ""
    location: str = ""


@dataclass(frozen=True)
class FileReference:
    """An absolute path, and the file's size and modification time when it was read."""

    path: str
    signature: str


@dataclass(frozen=True)
class Review:
    """`reviewed_at` is an ISO 8601 time in UTC."""

    status: ReviewStatus = ReviewStatus.UNREVIEWED
    reviewer: str = ""
    reviewed_at: str = ""
    comment: str = ""


EXPORTED_TABLE_KEY = "exported"
"""The `Psa.table_key` of a value that `export` copied from another results directory."""


@dataclass(frozen=True)
class Psa:
    """A PSA value in ng/mL, its date as YYYYMMDD if known, and the digest of its table's absolute path."""

    value: float
    date: str = ""
    table_key: str = ""


@dataclass(frozen=True)
class OutputFile:
    """One output of a case.

    Args:
        kind: the name of its `OutputKind`.
        path: relative to the results directory, with forward slashes.
        structure: the structure's name, for a kind with one file per structure.
        digest: the digest of the content that the record accounts for.
        signature: the size and modification time at which `digest` was computed, so that it need not be again.
        is_edited: whether that content is a user's edit, which is backed up before it is replaced.
        is_stale: whether the record has changed in a way that the file does not show yet.
        previous_digest: while the file is being replaced, the digest of the content before.
        decoded_digest: for a lossy kind, the digest of the mask that the file gave when it was written.
    """

    kind: str
    path: str
    structure: str = ""
    digest: str = ""
    signature: str = ""
    is_edited: bool = False
    is_stale: bool = False
    previous_digest: str = ""
    decoded_digest: str = ""


@dataclass(frozen=True)
class AnalysisInputs:
    """What `--adc`, `--lesions` and `--crop-margin` gave, so that their outputs can follow a correction."""

    adc: InputReference | None = None
    lesions: FileReference | None = None
    crop_margin_mm: float | None = None


@dataclass(frozen=True)
class ResultRecord:
    """Everything that the store knows of one case.

    Args:
        name: the case ID, a relative path with forward slashes and no extension.
        scan_digest: the digest of the scan's voxels and grid.
        provenance: what produced the first mask, which is called the model's even if it came from a file.
        source: the scan.
        identity: the patient, visit and series.
        scheme: the meaning of the mask's values.
        trained_on: whether the model was trained on this scan.
        confidence: the model's confidence in its own mask.
        model_mask_digest: names the stored copy of the model's mask. Empty until a version 1 result is imported.
        model_flags: the quality flags of the model's mask.
        model_intervals: the volume intervals of the model's mask.
        mask_digest: names the stored copy of the current mask: the model's, or a correction.
        flags: the quality flags of the current mask.
        measurements: the sizes of the current mask.
        psa: the PSA that the last table gave this case.
        analysis_inputs: the inputs of `adc`, `lesions` and the crops.
        adc: the ADC statistics of the current mask by structure, or None if they are not computed.
        lesions: the lesions, located by the current mask, or None if they are not computed.
        review: the reader's verdict.
        problem: why the record may not describe the user's files.
        revision: grows with every change of the mask or the review.
        files: the outputs.
    """

    name: str
    scan_digest: str
    provenance: Provenance
    source: InputReference = field(default_factory=InputReference)
    identity: Identity = field(default_factory=Identity)
    scheme: LabelScheme = field(default_factory=LabelScheme)
    trained_on: bool = False
    confidence: float | None = None
    model_mask_digest: str = ""
    model_flags: tuple[QualityFlag, ...] = ()
    model_intervals: Intervals = field(default_factory=dict)
    mask_digest: str = ""
    flags: tuple[QualityFlag, ...] = ()
    measurements: Measurements = field(default_factory=Measurements)
    psa: Psa | None = None
    analysis_inputs: AnalysisInputs = field(default_factory=AnalysisInputs)
    adc: Mapping[str, AdcStatistics] | None = None
    lesions: tuple[Lesion, ...] | None = None
    review: Review = field(default_factory=Review)
    problem: Problem | None = None
    revision: int = 1
    files: tuple[OutputFile, ...] = ()

    @property
    def is_corrected(self) -> bool:
        """Whether the current mask differs from the model's."""
        return self.mask_digest != self.model_mask_digest

    @property
    def intervals(self) -> Intervals:
        """The volume intervals. They are calibrated for the model's masks, so a correction has none."""
        return {} if self.is_corrected else self.model_intervals

    @property
    def is_adc_stale(self) -> bool:
        return self.analysis_inputs.adc is not None and self.adc is None

    @property
    def is_lesion_table_stale(self) -> bool:
        return self.analysis_inputs.lesions is not None and self.lesions is None

    @property
    def has_stale_outputs(self) -> bool:
        """Whether `ResultStore.rewrite_outputs` has work to do."""
        return self.is_adc_stale or self.is_lesion_table_stale or any(file.is_stale for file in self.files)

    def get_file(self, kind: str) -> str | None:
        """Return the relative path of the first output of `kind`, or None."""
        return next((file.path for file in self.files if file.kind == kind), None)
