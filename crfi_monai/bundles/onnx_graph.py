"""Converting a slice-wise network to an ONNX graph."""

import copy
import io
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from crfi_monai.bundles.runtime_export import WeightLocation
from crfi_monai.networks import CRFI, CRFINet
from crfi_monai.networks.decoder import PaperLevel
from crfi_monai.segmentation.onnx_backend import INPUT_NAME, OUTPUT_NAME

_MIN_SHARED_BYTES = 256


class _StaticCRFI(nn.Module):
    """A trained 2D `CRFI` as plain convolutions, whose weights ONNX Runtime can reorder when it loads the graph."""

    def __init__(self, crfi: CRFI) -> None:
        super().__init__()
        self.iterations, self.return_logits = crfi.iterations, crfi.return_logits
        self.message = crfi.message
        image_weight, q_weight = crfi.distance.weight.tensor_split([crfi.in_channels], 1)
        self.image_distance = _create_convolution(image_weight, crfi.distance.bias)
        self.q_distance = _create_convolution(q_weight, None) if crfi.distance_sees_q else None
        self.fused = None
        if crfi.distance_sees_q and not crfi.depthwise:
            bias = nn.functional.pad(crfi.message.bias, (0, 1))
            self.fused = _create_convolution(torch.cat([crfi.message.weight, q_weight]), bias)

    def forward(self, image: Tensor, unary: Tensor) -> Tensor:
        image_distance, logits = self.image_distance(image), unary
        for _ in range(self.iterations):
            q = _compute_softmax(logits)
            if self.fused is not None:
                message, q_distance = self.fused(q).split([self.fused.out_channels - 1, 1], 1)
            else:
                message, q_distance = self.message(q), self.q_distance(q) if self.q_distance else 0
            distance = image_distance + q_distance
            logits = unary - torch.exp(-distance * distance) * message
        return logits if self.return_logits else _compute_softmax(logits)


class _UnpoolingLevel(nn.Module):
    """A SegNet's `PaperLevel` with a scatter in place of `max_unpool2d`, which cannot be traced."""

    def __init__(self, level: PaperLevel) -> None:
        super().__init__()
        self.block = level.block

    def forward(self, x: Tensor, skip: Tensor, indices: Tensor) -> Tensor:
        unpooled = torch.zeros_like(skip).flatten(2).scatter(2, indices.flatten(2), x.flatten(2))
        return self.block(torch.cat([unpooled.reshape(skip.shape), skip], 1))


class _SliceNetwork(nn.Module):
    """Maps slices with their neighbours (N, channels, X, Y) to foreground probabilities (N, classes, X, Y)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        for parent in list(self.network.modules()):
            for name, child in parent.named_children():
                if type(child) is CRFI:
                    setattr(parent, name, _StaticCRFI(child))
                elif type(child) is PaperLevel and child.transpose is None:
                    setattr(parent, name, _UnpoolingLevel(child))

    def forward(self, slices: Tensor) -> Tensor:
        return _compute_softmax(self.compute_scores(slices))[:, 1:]

    def compute_scores(self, slices: Tensor) -> Tensor:
        network = self.network
        if not isinstance(network, CRFINet):
            return network(slices)
        slices = network.standardize_slices(slices) if network.standardize else slices
        scores = network.head(network.decoder(*network.encoder(slices)))
        return scores if network.end_crfi is None else network.end_crfi(slices, scores)


class _VolumeNetwork(_SliceNetwork):
    """Maps a volume (1, contrasts, X, Y, Z) to class scores (1, 1 + classes, X, Y, Z)."""

    def __init__(self, network: nn.Module, context: int) -> None:
        super().__init__(network)
        self.context = context

    def forward(self, volume: Tensor) -> Tensor:
        slices = volume[0].permute(3, 0, 1, 2)
        count = slices.shape[0]
        padded = torch.cat([*[slices[:1]] * self.context, slices, *[slices[-1:]] * self.context])
        stacks = torch.stack([padded[start : start + count] for start in range(2 * self.context + 1)], 2)
        return self.compute_scores(stacks.flatten(1, 2)).permute(1, 2, 3, 0)[None]


def trace_network(network: nn.Module, example: Tensor) -> bytes:
    """Return the graph that `OnnxNetwork` runs, traced on `example` (N, channels, X, Y)."""
    return _trace(_SliceNetwork(network), example, (INPUT_NAME, OUTPUT_NAME), {0: "n", 2: "x", 3: "y"})


def trace_volume_network(network: nn.Module, context: int, example: Tensor) -> bytes:
    """Return a graph from `image` to `scores`, for other programs.

    Args:
        network: a `CRFINet` or a 2D network.
        context: the number of neighbouring slices that it takes on each side.
        example: a volume (1, contrasts, X, Y, Z) to trace it on.
    """
    return _trace(_VolumeNetwork(network, context), example, ("image", "scores"), {2: "x", 3: "y", 4: "z"})


def _trace(module: nn.Module, example: Tensor, names: tuple[str, str], dynamic_axes: dict[int, str]) -> bytes:
    """Use the TorchScript exporter, which is over ten times faster than the `torch.export` one."""
    buffer = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=18,
            # Folding would change the weights, which `extract_weights` must find. ONNX Runtime folds on loading.
            do_constant_folding=False,
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=dict.fromkeys(names, dynamic_axes),
        )
    return buffer.getvalue()


def extract_weights(graph: bytes, weights: bytes) -> tuple[bytes, list[WeightLocation]]:
    """Return `graph` without the initializers whose bytes the weights file holds too, and their locations there."""
    import onnx

    model, locations = onnx.load_from_string(graph), []
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT or len(tensor.raw_data) < _MIN_SHARED_BYTES:
            continue
        array = onnx.numpy_helper.to_array(tensor)
        for channels_last in (True, False) if array.ndim == 4 else (False,):
            offset = weights.find((np.moveaxis(array, 1, -1) if channels_last else array).tobytes())
            if offset >= 0:
                locations.append(WeightLocation(tensor.name, offset, list(array.shape), channels_last))
                # `OnnxNetwork` supplies the values, so ONNX Runtime never opens this location.
                onnx.external_data_helper.set_external_data(tensor, "weights")
                tensor.ClearField("raw_data")
                break
    return model.SerializeToString(), locations


def _create_convolution(weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    out_channels, in_channels, width, height = weight.shape
    convolution = nn.Conv2d(in_channels, out_channels, (width, height), padding=(width // 2, height // 2), bias=False)
    convolution.weight = nn.Parameter(weight.detach().contiguous())
    convolution.bias = None if bias is None else nn.Parameter(bias.detach())
    return convolution


def _compute_softmax(logits: Tensor) -> Tensor:
    """ONNX Runtime's own softmax transposes the channels to the last axis, which is slow for a few of them."""
    exponentials = (logits - logits.amax(1, keepdim=True)).exp()
    return exponentials / exponentials.sum(1, keepdim=True)
