"""The JSON bodies that the page and the server exchange. A mask is a list of runs, as in `encoding.encode_mask`."""

from pydantic import BaseModel, Field, NonNegativeInt

from crfi_monai.labels import Structure
from crfi_monai.results.records import ResultRecord, ReviewStatus

MAX_COMMENT_LENGTH = 10_000


class Flag(BaseModel):
    code: str
    message: str


class CaseSummary(BaseModel):
    """A worklist row. `scan_id` and `mask_id` change with the content of the scan and of the mask."""

    name: str
    revision: int
    scan_id: str
    mask_id: str
    status: ReviewStatus
    comment: str
    reviewer: str
    reviewed_at: str
    flags: list[Flag]
    confidence: float | None
    gland_ml: float | None
    psa: float | None

    @classmethod
    def from_record(cls, record: ResultRecord) -> "CaseSummary":
        return cls(
            name=record.name,
            revision=record.revision,
            scan_id=record.scan_digest,
            mask_id=record.mask_digest,
            status=record.review.status,
            comment=record.review.comment,
            reviewer=record.review.reviewer,
            reviewed_at=record.review.reviewed_at,
            flags=[Flag(code=flag.code, message=flag.message) for flag in record.flags],
            confidence=record.confidence,
            gland_ml=record.measurements.gland_ml,
            psa=record.psa.value if record.psa else None,
        )


class Worklist(BaseModel):
    """`directory_id` separates the unsaved changes that a browser keeps for different directories."""

    directory: str
    directory_id: str
    reviewer: str
    cases: list[CaseSummary]


class Grid(BaseModel):
    """In LPS axis order, with `spacing` in mm."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    voxel_ml: float


class CaseDetail(BaseModel):
    """If the case cannot be displayed, `error` gives the reason, and the grid and the masks are None."""

    summary: CaseSummary
    classes: tuple[Structure, ...]
    structures: tuple[Structure, ...]
    grid: Grid | None = None
    mask: list[int] | None = None
    model_mask: list[int] | None = None
    error: str | None = None


class MaskUpdate(BaseModel):
    revision: int
    mask: list[NonNegativeInt]


class ReviewUpdate(BaseModel):
    """A field that is None keeps its value."""

    revision: int
    status: ReviewStatus | None = None
    comment: str | None = Field(None, max_length=MAX_COMMENT_LENGTH)


class ClickRequest(BaseModel):
    """`voxel` is an index in LPS axis order, and `label` is the mask value that it should have."""

    mask: list[NonNegativeInt]
    voxel: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    label: NonNegativeInt
