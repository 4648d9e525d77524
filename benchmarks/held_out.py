"""Scores of a run on the development cases that it was not trained on."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.painted_lesions import paint_lesion
from crfi_monai import InputError, Segmenter
from crfi_monai.bundles import load_models
from crfi_monai.io import Volume, read_volume
from crfi_monai.io.align import align_labels
from crfi_monai.io.atomic import write_json
from crfi_monai.labels import PZ, TZ
from crfi_monai.metrics import compute_dice
from crfi_monai.segmentation.model import SegmentationModel

ZONAL_HOSPITAL = "Radboud"
GLAND_HOSPITALS = ("BIDMC", "Haukeland", "UCL")


@dataclass(frozen=True)
class HeldOutScores:
    """One case's scores. Volume errors are percentages of the reference gland. Zonal scores are NaN without zones."""

    case: str
    hospital: str
    gland_dice: float
    volume_error: float
    apex_error: float
    base_error: float
    in_plane_error: float
    unthresholded_error: float
    pz_dice: float = np.nan
    tz_dice: float = np.nan
    unpainted_pz: float = np.nan
    unpainted_gland: float = np.nan
    painted_pz: float = np.nan
    painted_gland: float = np.nan


def iterate_development_cases(data: Path) -> Iterator[tuple[str, Volume, Volume]]:
    """Yield the hospital, scan and labels of Prostate-3T's 29 training cases and of PROMISE12's 25."""
    for images in (data / "prostate3t" / "imagesTr", data / "promise12" / "images"):
        for path in sorted(images.iterdir()):
            scan = read_volume(path)
            labels = read_volume(images.with_name(images.name.replace("images", "labels")) / path.name)
            prefix = path.name.partition("-")[0]
            yield prefix if prefix in GLAND_HOSPITALS else ZONAL_HOSPITAL, scan, align_labels(labels, scan)


def iterate_held_out_cases(data: Path, runs: Sequence[Path]) -> Iterator[tuple[SegmentationModel, str, Volume, Volume]]:
    """Yield each run's model with the hospital, scan and labels of each case that it was not trained on."""
    models = [load_models([run]) for run in runs]
    for hospital, scan, labels in iterate_development_cases(data):
        yield from ((model, hospital, scan, labels) for model in models if scan.fingerprint not in model.trained_on)


def score_run(data: Path, run: Path) -> list[HeldOutScores]:
    """Score the run's held-out cases, or read the scores that an earlier call stored in the run's directory."""
    path = run / "held_out_scores.json"
    if not path.exists():
        cases = iterate_held_out_cases(data, [run])
        scored = [_score_case(Segmenter(model), hospital, scan, labels) for model, hospital, scan, labels in cases]
        write_json(path, list(map(asdict, scored)))
    return [HeldOutScores(**scores) for scores in json.loads(path.read_bytes())]


def _segment_or_empty(segmenter: Segmenter, scan: Volume) -> tuple[np.ndarray, float]:
    """Return the mask and the sum of the gland's probabilities. A refused scan has an empty mask, and so Dice 0."""
    try:
        result = segmenter(scan)
    except InputError:
        return np.zeros(scan.array.shape, np.uint8), 0.0
    return result.array, float(result.probability("gland").array.sum())


def _score_case(segmenter: Segmenter, hospital: str, scan: Volume, labels: Volume) -> HeldOutScores:
    scan, labels = scan.lps, labels.lps
    (prediction, probability_sum), reference = _segment_or_empty(segmenter, scan), labels.array
    predicted_areas, reference_areas = (np.count_nonzero(mask, axis=(0, 1)) for mask in (prediction, reference))
    errors = 100 * (predicted_areas - reference_areas) / reference_areas.sum()
    # Slices that only one of the two masks reaches count towards the apex or the base.
    is_shared = (predicted_areas > 0) & (reference_areas > 0)
    is_apical = np.arange(len(errors)) < np.average(np.arange(len(errors)), weights=reference_areas)
    zonal = {}
    if hospital == ZONAL_HOSPITAL:
        painted_scan, lesion = paint_lesion(scan, labels)
        zonal = {
            f"{name}_dice": compute_dice(prediction == value, reference == value)
            for name, value in (("pz", PZ), ("tz", TZ))
        }
        for name, mask in (("unpainted", prediction), ("painted", _segment_or_empty(segmenter, painted_scan)[0])):
            zonal[f"{name}_pz"] = float(np.mean(mask[lesion] == PZ))
            zonal[f"{name}_gland"] = float(np.mean(mask[lesion] > 0))
    return HeldOutScores(
        case=Path(scan.source).name,
        hospital=hospital,
        gland_dice=compute_dice(prediction > 0, reference > 0),
        volume_error=float(errors.sum()),
        apex_error=float(errors[~is_shared & is_apical].sum()),
        base_error=float(errors[~is_shared & ~is_apical].sum()),
        in_plane_error=float(errors[is_shared].sum()),
        unthresholded_error=float(100 * (probability_sum / reference_areas.sum() - 1)),
        **zonal,
    )
