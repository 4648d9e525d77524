"""The ONNX Runtime backend, which needs neither torch nor MONAI."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crfi_monai.io import as_volume
from crfi_monai.segmentation.localization import GlandLocalizer, SliceProbabilities, gather_slabs
from crfi_monai.segmentation.model import SegmentationModel
from crfi_monai.segmentation.postprocessing import compute_native_mask, keep_gland
from crfi_monai.segmentation.preprocessing import build_network_input
from crfi_monai.segmentation.threads import get_thread_count
from crfi_monai.segmentation.working_grid import WorkingGrid

INPUT_NAME = "slices"
OUTPUT_NAME = "foreground"


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the variable once, on import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxNetwork:
    """A slice-wise network in ONNX Runtime. Calling it is a `SlicePredictor`.

    Args:
        graph: the serialized graph, from slices (N, channels, X, Y) to foreground probabilities (N, classes, X, Y).
        weights: the values of its external initializers, by name.
        context: the number of neighbouring slices that it takes on each side.
        divisor: X and Y are padded to a multiple of this.
    """

    def __init__(self, graph: bytes, weights: Mapping[str, np.ndarray], context: int, divisor: int) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # One slice per thread scales better than splitting each small convolution, and leaves no thread spinning.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # The session may refer to this memory instead of copying it.
        self._weights = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options.add_external_initializers(list(weights), self._weights)
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.context, self.divisor = context, divisor

    def __call__(self, image: np.ndarray, indices: Sequence[int]) -> SliceProbabilities:
        width, height = image.shape[1:3]

        def predict_slice(index: int) -> np.ndarray:
            (foreground,) = self.session.run(
                None, {INPUT_NAME: stack_channels(image, index, self.context, self.divisor)}
            )
            return np.asarray(foreground[0, :, :width, :height])

        thread_count = min(get_thread_count(), len(indices))
        if thread_count == 1:
            return {index: predict_slice(index) for index in indices}
        # A pool that outlived the call would not survive the fork of a data loader's worker.
        with ThreadPoolExecutor(thread_count) as pool:
            return dict(zip(indices, pool.map(predict_slice, indices), strict=True))


@dataclass(frozen=True)
class OnnxModel(SegmentationModel):
    """The same steps as a bundle's standard transforms and `GlandInferer`, around an `OnnxNetwork`."""

    network: OnnxNetwork = field(repr=False)
    localizer: GlandLocalizer
    spacing: float
    thickness: float | None

    @property
    def backend(self) -> str:
        return "onnxruntime"

    def run_network(self, image: Any) -> dict[str, Any]:
        grid = WorkingGrid(as_volume(image), self.spacing, self.thickness)
        intensities = build_network_input(grid, self.contrasts)
        probabilities = self.localizer.predict_probabilities(intensities, self.network)
        return {"grid": grid, "image": intensities, "pred": probabilities}

    def postprocess(self, data: Mapping[str, Any]) -> dict[str, Any]:
        probabilities = keep_gland(data["pred"])
        return {**data, "pred": compute_native_mask(probabilities, data["grid"])[None], "probabilities": probabilities}


def stack_channels(image: np.ndarray, index: int, context: int, divisor: int) -> np.ndarray:
    """Return the graph's input (1, channels, X, Y) for one slice.

    Args:
        image: (contrasts, X, Y, Z).
        index: the slice.
        context: the number of neighbouring slices on each side.
        divisor: X and Y are padded to a multiple of this, by repeating the last pixel.
    """
    channels = gather_slabs(image, [index], context).reshape(1, -1, *image.shape[1:3])
    padding = [(0, -size % divisor) for size in image.shape[1:3]]
    return np.pad(channels, [(0, 0), (0, 0), *padding], "edge") if any(after for _, after in padding) else channels
