"""What the review page can do with a results directory, independent of HTTP."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

from cachetools import LRUCache, cached

from crfi_monai.bundles.locate import get_shipped_bundle
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.results.errors import RevisionConflictError
from crfi_monai.results.records import ResultRecord, ReviewStatus
from crfi_monai.results.store import ResultStore
from crfi_monai.review.encoding import decode_mask, encode_mask
from crfi_monai.review.output_writer import OutputWriter
from crfi_monai.review.schemas import CaseDetail, CaseSummary, ClickRequest, Grid, MaskUpdate, ReviewUpdate, Worklist
from crfi_monai.review.thumbnails import render_thumbnail

if TYPE_CHECKING:
    from crfi_monai.review.clicks import MaskClickCorrector

SCAN_CACHE_BYTES = 128 * 2**20
THUMBNAIL_CACHE_BYTES = 32 * 2**20


class ReviewService:
    """Thread-safe. Every change goes to `store`, attributed to `reviewer`."""

    def __init__(self, store: ResultStore, reviewer: str) -> None:
        self.store = store
        self.reviewer = reviewer
        self.output_writer = OutputWriter(store)
        # With a condition, concurrent requests for one scan wait for a single read.
        self.read_scan = cached(
            LRUCache(SCAN_CACHE_BYTES, getsizeof=lambda scan: min(scan.array.nbytes, SCAN_CACHE_BYTES)),
            key=lambda record: (record.name, record.scan_digest),
            condition=threading.Condition(),
        )(self._read_scan)
        self.render_thumbnail = cached(
            LRUCache(THUMBNAIL_CACHE_BYTES, getsizeof=len),
            key=lambda record: (record.name, record.scan_digest, record.mask_digest),
            lock=threading.Lock(),
        )(self._render_thumbnail)
        # The allocator retains each thread's peak memory, so all clicks run in one thread.
        self._click_executor = ThreadPoolExecutor(1, "clicks")

    def list_cases(self) -> Worklist:
        """Return the flagged cases first, and each group by name."""
        records = sorted(self.store.list_records(), key=lambda record: (not record.flags, record.name))
        directory = self.store.directory.resolve()
        return Worklist(
            directory=directory.name,
            directory_id=hashlib.sha256(bytes(directory)).hexdigest()[:16],
            reviewer=self.reviewer,
            cases=[CaseSummary.from_record(record) for record in records],
        )

    def open_case(self, name: str) -> CaseDetail:
        """Return the case, including any edit that another program made to its mask file."""
        # The record is read before the mask, so after a concurrent edit the revision is outdated and saving conflicts.
        record = self.store.read_record(name)
        try:
            scan = self.read_scan(record)
            record = self.store.import_edits(name, scan)
            mask, model_mask = self.store.read_mask(name, scan), self.store.read_model_mask(name)
        except InputError as error:
            return _create_detail(record).model_copy(update={"error": str(error)})
        if record.has_stale_outputs:
            self.output_writer.schedule_write()
        detail = _create_detail(record)
        detail.grid = Grid(shape=scan.lps.array.shape, spacing=scan.lps.spacing.tolist(), voxel_ml=scan.voxel_ml)
        detail.mask, detail.model_mask = encode_mask(mask), encode_mask(model_mask or mask)
        return detail

    def save_mask(self, name: str, update: MaskUpdate) -> CaseSummary:
        record = self._read_revision(name, update.revision)
        scan = self.read_scan(record)
        mask = decode_mask(update.mask, scan, len(record.scheme.classes))
        record = self.store.save_correction(
            name, mask, expected_revision=update.revision, reviewer=self.reviewer, scan=scan
        )
        self.output_writer.schedule_write()
        return CaseSummary.from_record(record)

    def save_review(self, name: str, update: ReviewUpdate) -> CaseSummary:
        record = self._read_revision(name, update.revision)
        status = update.status or record.review.status
        if status in (ReviewStatus.ACCEPTED, ReviewStatus.CORRECTED):
            status = ReviewStatus.CORRECTED if record.is_corrected else ReviewStatus.ACCEPTED
        record = self.store.set_review(
            name, status, comment=update.comment, reviewer=self.reviewer, expected_revision=update.revision
        )
        self.output_writer.schedule_write()
        return CaseSummary.from_record(record)

    def apply_click(self, name: str, click: ClickRequest) -> list[int]:
        """Return the runs of the corrected mask, without saving it."""
        record = self.store.read_record(name)
        scan, class_count = self.read_scan(record), len(record.scheme.classes)
        shape = scan.lps.array.shape
        if any(index >= size for index, size in zip(click.voxel, shape, strict=True)):
            raise InputError(f"The voxel {click.voxel} is outside the scan, whose shape is {shape}.")
        if click.label > class_count:
            raise InputError(f"The label is {click.label}, but the case has {class_count} classes.")
        mask = decode_mask(click.mask, scan, class_count)
        corrected = self._click_executor.submit(
            lambda: self._click_corrector.correct_mask(scan, mask, record.scheme, click.voxel, click.label)
        )
        return encode_mask(corrected.result())

    def load_click_network(self) -> None:
        """Load the network ahead of the first click, because importing torch takes several seconds."""
        self._click_executor.submit(lambda: self._click_corrector).result()

    @cached_property
    def _click_corrector(self) -> "MaskClickCorrector":
        from crfi_monai.review.clicks import MaskClickCorrector

        return MaskClickCorrector(get_shipped_bundle() / "models" / "clicks.safetensors")

    def _read_revision(self, name: str, revision: int) -> ResultRecord:
        record = self.store.read_record(name)
        if record.revision != revision:
            raise RevisionConflictError(f"{name}: has revision {record.revision}, but the request has {revision}.")
        return record

    def _read_scan(self, record: ResultRecord) -> Volume:
        return self.store.read_scan(record.name)

    def _render_thumbnail(self, record: ResultRecord) -> bytes:
        return render_thumbnail(self.read_scan(record), self.store.read_mask(record.name), record.scheme)


def _create_detail(record: ResultRecord) -> CaseDetail:
    return CaseDetail(
        summary=CaseSummary.from_record(record),
        classes=record.scheme.class_structures,
        structures=record.scheme.structures,
    )
