"""The agreement of ONNX Runtime with torch on real scans, and the cost and gain of int8 and of mirroring.

python -m benchmarks.backends DATA [--runs RUN...] [--no-variants]

Without runs, the shipped model segments every labelled scan. It was trained on most of them, so only the agreement is
meaningful. With cross-validation runs, each segments the scans that it was validated on.
"""

import argparse
import logging
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.cases import load_unseen_cases
from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.bundles.onnx_export import update_runtime_export
from crfi_monai.bundles.onnx_graph import trace_network
from crfi_monai.bundles.record import read_record
from crfi_monai.bundles.runtime_export import load_runtime_export
from crfi_monai.io import Volume, read_volume
from crfi_monai.labels import LabelScheme
from crfi_monai.metrics import compute_dice
from crfi_monai.segmentation.model import SegmentationModel
from crfi_monai.segmentation.onnx_backend import (
    INPUT_NAME,
    OnnxModel,
    OnnxNetwork,
    import_onnxruntime,
    stack_channels,
)
from crfi_monai.segmentation.working_grid import WorkingGrid

REFERENCE = "torch, float32"
_CALIBRATION_SCAN_COUNT = 10


@dataclass(frozen=True)
class LabelledScan:
    scan: Volume
    labels: np.ndarray
    has_zones: bool


class Scores(NamedTuple):
    """The Dice of PZ, TZ and gland against torch's mask and against the labels, and the CPU seconds."""

    agreement: list[float]
    accuracy: list[float]
    seconds: float


def load_labelled_scans(data: Path) -> list[LabelledScan]:
    scans = [LabelledScan(scan, labels.array, True) for scan, labels in load_unseen_cases(data)]
    for images, labels, has_zones in (
        ("prostate3t/imagesTr", "prostate3t/labelsTr", True),
        ("promise12/images", "promise12/labels", False),
    ):
        for path in sorted((data / images).iterdir()):
            scans.append(LabelledScan(read_volume(path), read_volume(data / labels / path.name).array, has_zones))
    return scans


def quantize_model(model: OnnxModel, network: torch.nn.Module, scans: Sequence[Volume], scratch: Path) -> OnnxModel:
    """Return `model` with its encoder and decoder in static int8, calibrated on the central windows of `scans`."""
    onnxruntime = import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    context, divisor, half = model.network.context, model.network.divisor, model.localizer.window // 2
    inputs = []
    for scan in scans:
        image = WorkingGrid(scan, model.spacing).resample_scan()
        x, y, z = (size // 2 for size in image.shape[1:])
        window = image[:, max(0, x - half) : x + half, max(0, y - half) : y + half]
        inputs += [{INPUT_NAME: stack_channels(window, index, context, divisor)} for index in (z // 2, z, z * 4 // 3)]

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return inputs.pop() if inputs else None

    # The basic optimizations fold each batch normalization into its convolution.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "float.onnx")
    onnxruntime.InferenceSession(trace_network(network, torch.from_numpy(inputs[0][INPUT_NAME])), options)
    quantization.quantize_static(
        scratch / "float.onnx",
        scratch / "int8.onnx",
        CalibrationReader(),
        per_channel=True,
        # Without VNNI, the sums of products with 8-bit weights can saturate. With 7 bits they cannot.
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_quantize=[
            node.name
            for node in onnx.load(scratch / "float.onnx").graph.node
            if node.name.startswith(("/encoder", "/decoder")) and "crfi" not in node.name
        ],
    )
    return replace(model, network=OnnxNetwork((scratch / "int8.onnx").read_bytes(), {}, context, divisor))


def load_variants(run: Path, scans: Sequence[Volume], with_variants: bool) -> dict[str, SegmentationModel]:
    reference = load_model(run, "cpu", **{"inferer#mixed_precision": False})
    with tempfile.TemporaryDirectory() as scratch:
        for part in ("configs", "models"):
            shutil.copytree(run / part, Path(scratch, part))
        update_runtime_export(scratch)
        exported = load_runtime_export(Path(scratch))
        assert exported is not None
        models: dict[str, SegmentationModel] = {REFERENCE: reference, "ONNX Runtime, float32": exported}
        if with_variants:
            training = [scan for scan in scans if scan.fingerprint in reference.trained_on]
            calibration = training[:: max(1, len(training) // _CALIBRATION_SCAN_COUNT)]
            models["ONNX Runtime, int8"] = quantize_model(exported, reference.network, calibration, Path(scratch))
            for name, count in (("no slice", 0), ("every slice", None)):
                localizer = replace(exported.localizer, mirror=True, max_mirrored_slices=count)
                models[f"ONNX Runtime, {name} mirrored"] = replace(exported, localizer=localizer)
    return models


def score_case(case: LabelledScan, models: dict[str, SegmentationModel]) -> dict[str, Scores]:
    masks, scores = {}, {}
    for name, model in models.items():
        start = time.process_time()
        masks[name] = model.predict(case.scan)["pred"][0]
        seconds = time.process_time() - start
        agreement, accuracy = (
            [compute_dice(part.select(masks[name]), part.select(other)) for part in LabelScheme().structures]
            for other in (masks[REFERENCE], case.labels)
        )
        scores[name] = Scores(agreement, accuracy if case.has_zones else [np.nan, np.nan, accuracy[2]], seconds)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", nargs="+", type=Path, default=[])
    parser.add_argument("--no-variants", action="store_true", help="leave out int8 and mirroring")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth scan")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    cases, results = load_labelled_scans(options.data), defaultdict(list)
    for run in options.runs or [get_shipped_bundle()]:
        models = load_variants(run, [case.scan for case in cases], not options.no_variants)
        validated_on = read_record(run).validated_on
        for case in [case for case in cases if not options.runs or case.scan.fingerprint in validated_on][
            :: options.every
        ]:
            for name, scores in score_case(case, models).items():
                results[name].append(scores)
    print(f"{len(results[REFERENCE])} scans. The agreement is the lowest Dice with torch's mask.\n")
    columns = [f"{title} {metric}" for metric in ("agreement", "Dice change") for title in ("PZ", "TZ", "Gland")]
    print("| |", " | ".join(columns), "| CPU seconds a scan |\n" + "|---" * 8 + "|")
    baseline = np.array([scores.accuracy for scores in results[REFERENCE]])
    for name, rows in results.items():
        agreement, accuracy, seconds = map(np.array, zip(*rows, strict=True))
        cells = [f"{value:.4f}" for value in np.nanmin(agreement, 0)]
        cells += [f"{value:+.4f}" for value in np.nanmean(accuracy - baseline, 0)]
        print(f"| {name} |", " | ".join(cells), f"| {seconds.mean():.2f} |")


if __name__ == "__main__":
    main()
