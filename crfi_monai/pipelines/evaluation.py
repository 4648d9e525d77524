"""Scoring predicted masks, and optionally a baseline's, against references."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from tqdm import tqdm

from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.discovery.pairing import pair_by_name
from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.atomic import write_text
from crfi_monai.io.labels import Labels
from crfi_monai.io.names import get_stem
from crfi_monai.labels import ZONES
from crfi_monai.metrics import score_region
from crfi_monai.metrics.annotation import list_annotated_regions, remove_ignored_voxels
from crfi_monai.metrics.grid import resample_to_reference
from crfi_monai.pipelines.mask_sets import MaskSet, is_rtstruct
from crfi_monai.results.comparison import INDEX_PAGE, get_page_name, render_comparison_index, render_comparison_page
from crfi_monai.results.own_files import encode_text, replace_own_file
from crfi_monai.results.scores import SURFACE_TOLERANCE_MM, CaseScores, Evaluation

logger = logging.getLogger(__name__)


class MaskRole(Enum):
    PREDICTION = auto()
    REFERENCE = auto()
    BASELINE = auto()


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of `evaluate_masks`.

    Args:
        classes: the classes of predictions that have no result records.
        label_overrides: for each role, a mapping of its files' values such as `1=tz,2=pz`.
        tolerance_mm: the tolerance of the surface Dice.
        report_directory: where to write the HTML pages, if anywhere.
        scans: the scans to draw the pages on. The default is those beside the references.
        describe_error: formats an error about a file of the given role.
    """

    classes: Sequence[str] | None = None
    label_overrides: dict[MaskRole, str | None] = field(default_factory=dict)
    tolerance_mm: float = SURFACE_TOLERANCE_MM
    report_directory: Path | None = None
    scans: Path | None = None
    describe_error: Callable[[InputError, MaskRole], str] = lambda error, role: str(error)


def evaluate_masks(
    predictions: Path, references: Path, baseline: Path | None, options: EvaluationOptions
) -> Evaluation:
    """Pair the masks by name and score each pair. A reference without a prediction is a failure.

    Args:
        predictions: a mask file, a directory of masks or a results directory.
        references: the same, for the references.
        baseline: the same, for other predictions of the same cases, or None.
        options: how to read, score and report.
    """
    scorer = _Scorer(predictions, references, MaskRole.PREDICTION, options)
    baseline_scorer = None if baseline is None else _Scorer(baseline, references, MaskRole.BASELINE, options)
    report_directory = options.report_directory
    scans = options.scans or (report_directory and _find_scans_beside(scorer.references.root))
    with discover_inputs([scans] if scans else []) as plan:
        cases = scorer.score_cases(plan.sources, report_directory)
        baseline_cases = baseline_scorer.score_cases(plan.sources) if baseline_scorer else {}
    evaluation = Evaluation(
        scorer.predictions.scheme,
        list(cases.values()),
        [replace(baseline_cases[path], name=case.name) for path, case in cases.items() if path in baseline_cases],
        list(dict.fromkeys(scorer.failures + (baseline_scorer.failures if baseline_scorer else []))),
        options.tolerance_mm,
    )
    if report_directory is not None and evaluation.cases:
        replace_own_file(report_directory / INDEX_PAGE, render_comparison_index(evaluation))
    return evaluation


class _Scorer:
    """Scores the masks in `predictions`, which have `role`, and collects an error message for each failure."""

    def __init__(self, predictions: Path, references: Path, role: MaskRole, options: EvaluationOptions) -> None:
        self.role, self.options = role, options
        self.predictions = MaskSet(predictions, options.label_overrides.get(role), options.classes)
        self.scheme = self.predictions.scheme
        self.references = MaskSet(references, options.label_overrides.get(MaskRole.REFERENCE), self.scheme.classes)
        self.failures: list[str] = []
        self.annotated_regions: set[str] = set()

    def score_cases(self, scans: Sequence[Source], report_directory: Path | None = None) -> dict[Path, CaseScores]:
        """Return each case's scores by the path of its reference, and write its page to any `report_directory`."""
        cases, corrected_count = {}, 0
        for name, (path, reference_path) in tqdm(self._pair_files().items(), unit="case", disable=None, leave=False):
            try:
                prediction, reference = self._read_pair(name, path, reference_path, scans)
            except _CaseFailure:
                continue
            record = self.predictions.records.get(path)
            corrected_count += record is not None and record.is_corrected
            case = CaseScores(
                name, self._score_regions(prediction, reference), record is not None and record.trained_on
            )
            cases[reference_path] = case
            if report_directory is not None:
                self._write_page(report_directory, case, prediction, reference.volume, scans)
        if corrected_count:
            logger.warning("%d masks in %s are a reviewer's corrections.", corrected_count, self.predictions.root)
        # A class that no reference outlines is not annotated. One that only some outline is absent in the rest.
        return {
            path: replace(
                case, regions={key: case.regions[key] for key in case.regions if key in self.annotated_regions}
            )
            for path, case in cases.items()
        }

    def _pair_files(self) -> dict[str, tuple[Path, Path]]:
        predictions, references = self.predictions, self.references
        if predictions.is_single_file and references.is_single_file:
            return {get_stem(predictions.files[0]): (predictions.files[0], references.files[0])}
        pairing = pair_by_name(predictions.files, predictions.root, references.files, references.root)
        self.failures += pairing.ambiguous
        if not (predictions.is_single_file and pairing.pairs):
            self.failures += [
                f"{path}: has no {self.role.name.lower()} of the same name." for path in pairing.orphan_labels
            ]
        for path in pairing.without_label:
            logger.warning("%s: has no reference, and is left out.", path)
        return pairing.pairs

    def _read_pair(self, name: str, path: Path, reference_path: Path, scans: Sequence[Source]) -> tuple[Volume, Labels]:
        """Return the prediction and the reference on the reference's grid."""
        is_gland_only = self.predictions.is_gland_only
        with self._record_failure(self.role):
            grid = None
            if is_rtstruct(reference_path):
                grid = _read_scan(name, scans) if scans else self.predictions.read(path).volume
        with self._record_failure(MaskRole.REFERENCE):
            reference = self.references.read(reference_path, grid)
            if not reference.volume.array.any():
                raise InputError(
                    f"{reference_path}: is empty, so there is nothing to score against. Label it or remove it."
                )
        with self._record_failure(self.role):
            labels = self.predictions.read(path, reference.volume, is_binary_gland=is_gland_only)
            prediction, reference = resample_to_reference(labels.volume, reference)
        return remove_ignored_voxels(prediction, reference), reference

    def _score_regions(self, prediction: Volume, reference: Labels) -> dict[str, dict[str, float]]:
        self.annotated_regions.update(list_annotated_regions(reference, self.scheme))
        scored_classes = tuple(name for name in self.scheme.classes if name in reference.annotated or name not in ZONES)
        is_gland_only = reference.gland_only or self.predictions.is_gland_only
        regions = list_annotated_regions(
            replace(reference, gland_only=is_gland_only, annotated=scored_classes), self.scheme
        )
        return {
            region: score_region(prediction, reference.volume, region, self.scheme.classes, self.options.tolerance_mm)
            for region in regions
        }

    def _write_page(
        self, directory: Path, case: CaseScores, prediction: Volume, reference: Volume, scans: Sequence[Source]
    ) -> None:
        try:
            page = render_comparison_page(
                case, _read_scan(case.name, scans) if scans else None, prediction, reference, self.scheme
            )
        except InputError as error:
            self.failures.append(f"{error} Its page has no scan.")
            page = render_comparison_page(case, None, prediction, reference, self.scheme)
        write_text(directory / get_page_name(case), encode_text(page).decode())

    @contextmanager
    def _record_failure(self, role: MaskRole) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.failures.append(self.options.describe_error(error, role))
            raise _CaseFailure from error


class _CaseFailure(Exception):
    """A case cannot be scored. Its message is in `_Scorer.failures`."""


def _find_scans_beside(label_directory: Path) -> Path:
    """Return imagesTs for labelsTs, a studies directory for its labels/final, or else `label_directory` itself."""
    label_directory = label_directory.resolve()
    if label_directory.parent.name == "labels":
        return label_directory.parent.parent
    image_directory = label_directory.with_name(label_directory.name.replace("labels", "images"))
    return image_directory if image_directory.is_dir() else label_directory


def _read_scan(name: str, scans: Sequence[Source]) -> Volume:
    """Read the scan of the case `name`, or the only scan."""
    by_path = {Path(f"{source.name}.nii"): source for source in scans}
    pairs = pair_by_name([Path(f"{name}.nii")], Path(), list(by_path), Path()).pairs
    if not pairs and len(scans) != 1:
        raise InputError(f"{name}: --scans holds no scan of this name.")
    return (by_path[next(iter(pairs.values()))[1]] if pairs else scans[0]).read()
