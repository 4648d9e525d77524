"""Calibrating a run's volume intervals on its validation cases."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from ignite.engine import Engine
from monai.networks import eval_mode

from crfi_monai.analysis.intervals import VolumeEstimate, calibrate_intervals
from crfi_monai.data.cases import load_case_labels
from crfi_monai.io.labels import Labels
from crfi_monai.pipelines.segmenter import segment_volume
from crfi_monai.segmentation.result import Segmentation
from crfi_monai.training.distributed import is_writer
from crfi_monai.training.state import RunEvents, RunState

logger = logging.getLogger(__name__)

_MINIMUM_CASE_COUNT = 9


class VolumeCalibrationHandler:
    """Stores the conformal quantiles of a run's volume intervals in its record. Attach it after `Run`.

    A run with fewer than 9 validation cases that it has never trained on gives no intervals.
    """

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.FINALIZING, self)

    def __call__(self, engine: Any) -> None:
        run: RunState = engine.state.run
        run.record.volume_quantiles = {}
        cases = [case for case in run.evaluator.cases if case.get("fingerprint") not in run.record.trained_on]
        if not is_writer() or len(cases) < _MINIMUM_CASE_COUNT:
            return
        model = run.evaluator.model
        samples: list[tuple[VolumeEstimate, float]] = []
        with eval_mode(model.network):
            for case in cases:
                scan, labels = load_case_labels(case, model.classes)
                if scan.fingerprint not in run.record.trained_on:
                    samples += pair_with_reference_volumes(segment_volume(model, scan), labels)
        run.record.volume_quantiles = calibrate_intervals(samples)
        if run.record.volume_quantiles:
            logger.info("Calibrated the volume intervals of %s.", ", ".join(run.record.volume_quantiles))


def pair_with_reference_volumes(result: Segmentation, labels: Labels) -> Iterator[tuple[VolumeEstimate, float]]:
    """Yield the estimate and the reference volume in mL of each structure that `labels` outlines in full."""
    if labels.ignored is not None:
        return
    for estimate in result.volume_estimates:
        if estimate.name == "gland" or (not labels.gland_only and estimate.name in labels.annotated):
            voxel_count = np.count_nonzero(result.scheme.get_structure(estimate.name).select(labels.volume.array))
            if voxel_count:
                yield estimate, int(voxel_count) * labels.volume.voxel_ml
