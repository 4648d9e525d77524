"""Masks that exist already, as the source of a cohort's outputs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crfi_monai import __version__
from crfi_monai.analysis.quality import assess_quality
from crfi_monai.discovery.masks import MaskDirectory
from crfi_monai.discovery.pairing import pair_by_name
from crfi_monai.discovery.sources import Cause, Omission, Plan, Source
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.contours import find_specks
from crfi_monai.io.labels import read_labels
from crfi_monai.io.names import get_image_extension, get_stem
from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.pipelines.providers import ProvidedMask
from crfi_monai.results.digests import compute_digest, compute_file_digest, compute_scan_digest
from crfi_monai.results.output_kinds import OUTPUT_KINDS
from crfi_monai.results.record_files import METADATA_DIRECTORY
from crfi_monai.results.records import EXPORTED_TABLE_KEY, Origin, Provenance, ResultRecord
from crfi_monai.results.store import ResultStore
from crfi_monai.results.stored_masks import StoredMasks, compute_mask_digest

_MASK_KINDS = ("nifti", "nrrd", "mha", "dicom-seg", "rtstruct")
_GLAND_SCHEME = LabelScheme(("gland",))


@dataclass(frozen=True, eq=False)
class _Mask:
    """A file to read, a case of a results directory, or a file that replaces the mask of such a case."""

    path: Path
    record: ResultRecord | None = None
    is_stored: bool = False


class ExistingMasks:
    """The masks under `path`. Those of a results directory bring their corrections, flags and review.

    Args:
        path: a mask, a directory of masks, a results directory or a MONAI Label studies directory.
        output_directory: where the run writes. It may be the results directory that holds the masks.
        overrides: what label values or segment names mean, as in `1=tz,2=pz`.
        classes: the label set of the masks that have no record.
    """

    max_workers = 1

    def __init__(
        self, path: Path, output_directory: Path | None, overrides: str | None = None, classes: Sequence[str] = ZONES
    ) -> None:
        self._path, self._overrides, self._scheme = path, overrides, LabelScheme(tuple(classes))
        resolved = path.resolve()
        root = next((each for each in (resolved, *resolved.parents) if (each / METADATA_DIRECTORY).is_dir()), resolved)
        self._store = ResultStore(root)
        self._is_in_place = output_directory is not None and output_directory.resolve() == root
        self._listing = self._store.list_cases()
        self._masks_by_key: dict[str, _Mask] = {}
        self._scan_paths: set[Path] = set()
        self._output_paths = set() if self._is_in_place else _list_output_paths(output_directory)
        self._damaged_names: set[str] = set()
        is_studies_directory = (path / "labels" / "original").is_dir() or (path / "labels" / "final").is_dir()
        self._masks = [] if is_studies_directory or not path.is_dir() else self._list_stored_masks()
        try:
            self._directory = MaskDirectory(path, overrides, classes=classes)
        except InputError:
            if not self._masks:
                raise
        else:
            self._masks += self._list_mask_files()

    def match(self, plan: Plan) -> None:
        """Pair the plan's scans with the masks, and drop those without one from the plan."""
        self._scan_paths = {source.path.resolve() for source in plan.sources if source.path}
        plan.files |= {mask.path.resolve() for mask in self._masks if not (mask.is_stored and self._is_in_place)}
        if self._path.is_file() and len(plan.sources) == 1:
            self._masks_by_key = {plan.sources[0].key: self._masks[0]}
            return
        plan.failed += [
            Omission(
                name, Cause.DAMAGED, "its record is damaged, so its flags and review are unknown. Segment it again."
            )
            for name in sorted(self._damaged_names)
        ]
        # The output of an earlier export into this directory must not displace the file that it was made from.
        earlier_exports = [mask for mask in self._masks if self._is_earlier_export(mask)]
        masks = [mask for mask in self._masks if not self._is_earlier_export(mask)]
        for pair, candidates in (
            (self._pair_by_record, masks),
            (self._pair_by_reference, masks),
            (self._pair_by_name, masks),
            (self._pair_by_record, earlier_exports),
        ):
            paired = set(self._masks_by_key.values())
            sources = [source for source in plan.sources if source.key not in self._masks_by_key]
            pair(sources, [mask for mask in candidates if mask not in paired], plan)
        plan.skipped += [
            Omission(source.description, Cause.NO_MASK, "has no mask.")
            for source in plan.sources
            if source.key not in self._masks_by_key
        ]
        plan.sources = [self._rename(source) for source in plan.sources if source.key in self._masks_by_key]

    def get_provenance(self, source: Source) -> Provenance:
        mask = self._masks_by_key[source.key]
        record = mask.record
        if record is not None and mask.is_stored and self._is_in_place:
            return record.provenance
        if record is not None and mask.is_stored:
            psa = record.psa and (record.psa.value, record.psa.date)
            content: list[object] = [compute_mask_digest(self._store.read_mask(record.name)), vars(record.review), psa]
        else:
            content = [compute_file_digest(mask.path), self._overrides, self._directory.get_value_names(mask.path)]
        inherited = record.provenance if record else Provenance(Origin.MASK)
        return replace(
            inherited, origin=Origin.MASK, input_digest=compute_digest(content), software_version=__version__
        )

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        mask = self._masks_by_key[source.key]
        record = mask.record
        if record is None:
            provided = self._read_file(mask.path, self._scheme, scan)
            for other in self._list_other_formats(mask.path):
                is_different = self._read_file(other, self._scheme, scan).mask.array != provided.mask.array
                if other.name.endswith(OUTPUT_KINDS["rtstruct"].suffix):
                    is_different &= ~find_specks(provided.mask, provided.scheme)
                if is_different.any():
                    raise InputError(f"{mask.path} and {other.name} hold different masks. Keep the corrected one.")
            return provided
        _check_same_scan(record, source, scan)
        if mask.is_stored:
            current = self._store.read_mask(record.name, scan)
        else:
            provided = self._read_file(mask.path, record.scheme, scan)
            if provided.scheme != record.scheme:
                return replace(provided, flags=record.flags, confidence=record.confidence)
            current = provided.mask
            # An unedited RTSTRUCT lacks the mask's specks, which is no correction.
            if compute_mask_digest(current) in {file.decoded_digest for file in record.files if not file.is_stale}:
                current = StoredMasks(self._store.directory, record.name).read(record.mask_digest)
                current = align_labels(current, scan)
        model_mask = self._store.read_model_mask(record.name)
        first = current if model_mask is None else align_labels(model_mask, scan)
        return ProvidedMask(
            first,
            record.scheme,
            record.model_flags,
            record.confidence,
            record.model_intervals,
            record.trained_on,
            correction=None if model_mask is not None and np.array_equal(first.array, current.array) else current,
            is_model_mask_lost=model_mask is None,
            review=record.review,
            psa=record.psa if self._is_in_place else record.psa and replace(record.psa, table_key=EXPORTED_TABLE_KEY),
        )

    def _is_earlier_export(self, mask: _Mask) -> bool:
        is_from_file = mask.record is not None and mask.record.provenance.origin is Origin.MASK
        return self._is_in_place and mask.is_stored and is_from_file

    def _read_file(self, path: Path, scheme: LabelScheme, scan: Volume) -> ProvidedMask:
        names = self._directory.get_value_names(path) or None
        labels = read_labels(path, scheme, names=names, overrides=self._overrides, grid=scan)
        mask = labels.volume
        if not mask.array.any():
            raise InputError(f"{path}: is empty.")
        if labels.gland_only:
            mask, scheme = mask.with_array((mask.array > 0).astype(np.uint8)), _GLAND_SCHEME
        elif absent := [zone for zone in ZONES if scheme.has_zones and zone not in labels.annotated]:
            raise InputError(
                f"{path}: has no {absent[0].upper()}, which would be measured as 0 mL. Outline both zones."
            )
        return ProvidedMask(mask, scheme, assess_quality(scan, mask, scheme))

    def _list_other_formats(self, path: Path) -> list[Path]:
        """Return the copies that `segment` writes of a directory's mask. No record says which one is corrected."""
        if self._path.is_file():
            return []
        others = [path.with_name(OUTPUT_KINDS[kind].get_path(get_stem(path))) for kind in _MASK_KINDS]
        return [
            other for other in others if other != path and other.is_file() and other.resolve() not in self._scan_paths
        ]

    def _list_stored_masks(self) -> list[_Mask]:
        directory, masks = self._path.resolve(), []
        for record in self._listing.records:
            # In a studies directory, the file that is named like the case is its scan.
            path = self._store.directory / (record.get_file("studies-label") or record.files[0].path)
            if path.is_relative_to(directory):
                masks.append(_Mask(self._path / path.relative_to(directory), record, is_stored=True))
        return masks

    def _list_mask_files(self) -> list[_Mask]:
        root, records = self._store.directory, self._listing.records
        owners = {root / file.path: record for record in records for file in record.files}
        submitted = {root / "labels" / "final" / record.name: record for record in records}
        stored_names = {mask.record.name for mask in self._masks if mask.record}
        masks = []
        for path in self._directory.files:
            resolved = path.parent.resolve() / path.name
            record = owners.get(resolved) or submitted.get(resolved.with_name(get_stem(path)))
            name = resolved.with_name(get_stem(path).removesuffix(".rtstruct")).relative_to(root, walk_up=True)
            if self._path.is_dir() and name.as_posix() in self._listing.errors:
                self._damaged_names.add(name.as_posix())
            elif resolved in self._output_paths and self._path.is_dir():
                continue
            elif record is None or record.name not in stored_names:
                masks.append(_Mask(path, record))
        return masks

    def _pair_by_record(self, sources: Sequence[Source], masks: Sequence[_Mask], plan: Plan) -> None:
        """Pair by the scan's key, and then by its content if it has moved."""
        by_key = {mask.record.source.key: mask for mask in masks if mask.record}
        self._masks_by_key |= {
            source.key: mask for source in sources if (mask := by_key.get(compute_digest(source.key)))
        }
        paired = set(self._masks_by_key.values())
        by_scan = defaultdict(list)
        for mask in masks:
            if mask.record and mask not in paired:
                by_scan[mask.record.scan_digest].append(mask)
        for source in sources if by_scan else ():
            # A scan that cannot be read is paired by name, and then fails with its cause.
            with suppress(InputError):
                if (
                    source.key not in self._masks_by_key
                    and len(found := by_scan[compute_scan_digest(source.read())]) == 1
                ):
                    self._masks_by_key[source.key] = found[0]

    def _pair_by_reference(self, sources: Sequence[Source], masks: Sequence[_Mask], plan: Plan) -> None:
        """Pair a DICOM series with the one SEG or RTSTRUCT that refers to it."""
        masks = [mask for mask in masks if not mask.is_stored and get_image_extension(mask.path) is None]
        if not masks:
            return
        from crfi_monai.io.dicom.label_objects import read_label_object

        objects = {mask: found for mask in masks if (found := read_label_object(mask.path))}
        for source in sources:
            found_masks = [mask for mask, each in objects.items() if source.series and each.refers_to(source.series)]
            if len(found_masks) == 1:
                self._masks_by_key[source.key] = found_masks[0]

    def _pair_by_name(self, sources: Sequence[Source], masks: Sequence[_Mask], plan: Plan) -> None:
        scans = {Path(f"{source.name}.nii"): source for source in sources}
        root = self._directory.root if any(not mask.is_stored for mask in masks) else self._path
        by_path = {mask.path: mask for mask in masks}
        pairing = pair_by_name(list(scans), Path(), list(by_path), root)
        self._masks_by_key |= {scans[scan].key: by_path[path] for scan, path in pairing.pairs.values()}
        plan.failed += [Omission(str(self._path), Cause.AMBIGUOUS, problem) for problem in pairing.ambiguous]
        stem_counts = Counter(get_stem(path).casefold() for path in by_path)
        sources_by_patient = defaultdict(list)
        for source in plan.sources:
            sources_by_patient[source.identity.patient_id.casefold()].append(source)
        for path in pairing.orphan_labels:
            # A mask that is named after a patient belongs to that patient's scan, if there is one of each.
            stem = get_stem(path).casefold()
            is_unique = len(found := sources_by_patient[stem]) == stem_counts[stem] == 1
            if is_unique and by_path[path].record is None and found[0].key not in self._masks_by_key:
                self._masks_by_key[found[0].key] = by_path[path]
                continue
            # A results directory may hold the cases of other scans than those named.
            omissions = plan.skipped if by_path[path].is_stored else plan.failed
            omissions.append(
                Omission(str(path), Cause.NO_T2, "matches none of the scans. Name it as its scan's result.")
            )

    def _rename(self, source: Source) -> Source:
        """A case keeps the ID that it has in the masks' results directory."""
        record = self._masks_by_key[source.key].record
        if record is None:
            return source
        return replace(source, name=record.name, alternative_names=(source.name, *source.alternative_names))


def _list_output_paths(directory: Path | None) -> set[Path]:
    """Return the resolved paths of the outputs that earlier runs wrote to `directory`."""
    if directory is None:
        return set()
    store = ResultStore(directory.resolve())
    return {store.directory / file.path for record in store.list_cases().records for file in record.files}


def _check_same_scan(record: ResultRecord, source: Source, scan: Volume) -> None:
    """Other voxels are allowed for a conversion of the scan, but not for a changed file or another patient."""
    is_same_input = record.source.key == compute_digest(source.key)
    is_same_format = bool(record.identity.series_number) == (source.series is not None)
    patient_ids = {record.identity.patient_id, source.identity.patient_id} - {""}
    if (is_same_input or (is_same_format and len(patient_ids) > 1)) and compute_scan_digest(scan) != record.scan_digest:
        raise InputError(f"{source.description}: is not the scan that the mask {record.name} was made from.")
