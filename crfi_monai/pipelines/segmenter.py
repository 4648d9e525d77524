"""The Python interface for single scans."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crfi_monai.analysis.components import measure_dropped_volume
from crfi_monai.analysis.confidence import compute_expected_dice
from crfi_monai.analysis.quality import is_prostate
from crfi_monai.bundles import load_models
from crfi_monai.discovery.inputs import read_one_scan
from crfi_monai.errors import InputError, NoProstateError
from crfi_monai.io import Volume, as_volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.labels import is_label_map
from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.segmentation.model import SegmentationModel
from crfi_monai.segmentation.result import ProbabilityMaps, Segmentation

type Directory = str | os.PathLike[str]


class Segmenter:
    """Loads a model once and segments any number of scans.

    Args:
        model: a run or atlas directory, a list of them for an ensemble, or None for the shipped model. A directory's
            configs are code, so load only one that you trust.
        device: such as `cpu` or `cuda:1`. The default is CUDA if it is available.
    """

    def __init__(
        self, model: Directory | Sequence[Directory] | SegmentationModel | None = None, *, device: str | None = None
    ) -> None:
        if not isinstance(model, SegmentationModel):
            model = load_models([model] if model is None or isinstance(model, str | os.PathLike) else model, device)
        self.model = model

    def __call__(self, image: Any, *, series_number: int | None = None) -> Segmentation:
        """Segment one scan.

        Args:
            image: a file, a DICOM directory, a nibabel, SimpleITK or ITK image, a `MetaTensor` or a `Volume`.
            series_number: the DICOM series to segment, if `image` is a study with several axial T2 series.

        Raises:
            InputError: if `image` cannot be read.
            NoProstateError: if it shows no prostate. This is a subclass of `InputError`.
        """
        if isinstance(image, str | os.PathLike):
            scan = read_one_scan(Path(image), series_number)
        elif series_number is None:
            scan = as_volume(image)
        else:
            raise InputError(f"`series_number` needs the path of a DICOM study, got a {type(image).__name__}.")
        if not is_label_map(scan):
            result = segment_volume(self.model, scan)
            if is_prostate(result.mask, result.confidence or 0.0, result.thresholds):
                return result
        raise NoProstateError(
            f"{scan.source}: no prostate was found. Check that this is an axial T2 of the pelvis, "
            "and that a model of your own has trained long enough."
        )


def segment_volume(model: SegmentationModel, scan: Volume) -> Segmentation:
    """Segment `scan`, without refusing a result that shows no prostate."""
    raw = model.run_network(scan)
    data = model.postprocess(raw)
    grid, probabilities = data["grid"], np.asarray(data["probabilities"])
    return Segmentation(
        scan,
        scan.with_array(data["pred"][0]),
        model.scheme,
        compute_confidence(probabilities, model.scheme),
        ProbabilityMaps(grid, probabilities),
        model.thresholds,
        measure_dropped_volume(1 - np.asarray(raw["pred"])[0], probabilities[0] < 0.5, grid.spacing),
        model.volume_quantiles,
    )


def compute_confidence(probabilities: np.ndarray, scheme: LabelScheme) -> float:
    """Return the Dice that postprocessed (1 + classes, X, Y, Z) `probabilities` expect of their own mask.

    Only the zones and the whole gland count, since another class, such as a lesion, may rightly be absent.
    """
    foreground = probabilities[1:, *(compute_bounding_box(probabilities[0] < 1) or ())]
    if not scheme.has_zones:
        return compute_expected_dice(foreground.sum(0, keepdims=True))
    peripheral = foreground[scheme.classes.index(ZONES[0])]
    return compute_expected_dice(np.stack([peripheral, foreground.sum(0) - peripheral]))
