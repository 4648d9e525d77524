"""Exporting a model's network as ONNX: for this package's ONNX Runtime backend, or for other programs."""

import importlib.util
import json
import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from crfi_monai.bundles.inferer import GlandInferer
from crfi_monai.bundles.locate import WEIGHTS, find_bundle
from crfi_monai.bundles.model import Model, load_model
from crfi_monai.bundles.network_adapter import compute_slab_scores, get_spatial_dims
from crfi_monai.bundles.onnx_graph import extract_weights, trace_network, trace_volume_network
from crfi_monai.bundles.runtime_export import CONFIG, GRAPH, MANIFEST, Manifest, compute_checksums
from crfi_monai.errors import InputError
from crfi_monai.io.atomic import atomic_path, write_text
from crfi_monai.networks import CRFINet
from crfi_monai.segmentation.localization import gather_slabs
from crfi_monai.segmentation.onnx_backend import OnnxNetwork
from crfi_monai.transforms.clicks import ApplyClicksd
from crfi_monai.transforms.dictionary import KeepOneGlandd, LoadScand, ToNativeGridd, ToWorkingGridd

logger = logging.getLogger(__name__)

_MAX_SCORE_DIFFERENCE = 1e-2
_STANDARD_TRANSFORMS = [LoadScand, ToWorkingGridd, KeepOneGlandd, ToNativeGridd]


def write_runtime_export(directory: str | os.PathLike[str] | None) -> bool:
    """Like `update_runtime_export`, but log the reason and return False if only torch can run the model."""
    try:
        update_runtime_export(directory)
    except InputError as error:
        logger.info("torch will run this model, since it has no ONNX export. %s", error)
        return False
    return True


def update_runtime_export(directory: str | os.PathLike[str] | None) -> float:
    """Write the export that lets ONNX Runtime run a model directory, if its output agrees with torch's.

    Returns:
        The largest difference between the two backends' log-probabilities on random images.
    """
    _require_packages("onnx", "onnxruntime")
    root = find_bundle(directory)
    with torch.random.fork_rng([]):
        model = load_model(root, "cpu")
    inferer, to_grid = _get_standard_steps(model, root)
    divisor = model.network.stride if isinstance(model.network, CRFINet) else inferer.divisor
    channel_count = (1 + len(model.contrasts)) * (2 * inferer.context + 1)
    files = {path: (root / path).read_bytes() for path in (WEIGHTS, CONFIG)}
    try:
        graph = trace_network(model.network, torch.zeros(1, channel_count, 2 * divisor, 3 * divisor))
    except Exception as error:  # An operator that cannot be traced raises any type of exception.
        raise InputError(f"{root}: its network cannot be exported: {str(error).partition('\n')[0]}") from error
    files[GRAPH], locations = extract_weights(graph, files[WEIGHTS])
    manifest = Manifest(
        checksums=compute_checksums(files),
        identity=model.identity,
        spacing=to_grid.spacing,
        thickness=to_grid.thickness,
        **asdict(inferer.localizer),
        context=inferer.context,
        divisor=divisor,
        weights=locations,
    )
    try:
        difference = _compare_networks(manifest.build_model(root, files).network, model)
    except Exception as error:  # ONNX Runtime's exceptions have no other common base class.
        raise InputError(f"{root}: ONNX Runtime cannot run its network: {error}") from error
    _check_difference(difference)
    with atomic_path(root / GRAPH) as partial:
        partial.write_bytes(files[GRAPH])
    write_text(root / MANIFEST, json.dumps(asdict(manifest)) + "\n")
    return difference


def export_onnx(directory: str | None, path: Path) -> float:
    """Write a model's `CRFINet` as one self-contained file that takes a volume, if its scores agree with torch's.

    Args:
        directory: the model directory. None stands for the shipped model.
        path: the new file.

    Returns:
        The largest difference between the scores on a random image.
    """
    _require_packages("onnx")
    import onnx
    from onnx.reference import ReferenceEvaluator

    if path.exists():
        raise InputError(f"{path}: exists already. Name a new file.")
    model = load_model(directory, "cpu")
    network = model.network
    if not isinstance(network, CRFINet):
        raise InputError(f"{directory}: is an atlas or another kind of model, which has no CRFINet to export.")

    def create_volume(*size: int) -> torch.Tensor:
        return torch.rand((1, 1 + len(model.contrasts), *size), generator=torch.Generator().manual_seed(0))

    graph = onnx.load_from_string(trace_volume_network(network, network.context, create_volume(64, 48, 4)))
    properties = {
        "spacing_mm": str(model.settings["spacing"]),
        "inputs": json.dumps(["t2", *model.contrasts]),
        "outputs": json.dumps(["background", *model.classes]),
    }
    onnx.helper.set_model_props(graph, properties)
    session: Any = ReferenceEvaluator(graph)
    with torch.no_grad():
        volume = create_volume(48, 32, 2)
        difference = float(np.abs(session.run(None, {"image": volume.numpy()})[0] - network(volume).numpy()).max())
    _check_difference(difference)
    with atomic_path(path) as partial:
        partial.write_bytes(graph.SerializeToString())
    return difference


def _get_standard_steps(model: Model, root: Path) -> tuple[GlandInferer, ToWorkingGridd]:
    """Return the inferer and the resampling transform, if `OnnxModel` does the same as the model's config."""
    transforms = [
        transform
        for part in (model.preprocessing, model.postprocessing)
        for transform in getattr(part, "transforms", [part])
        if type(transform) is not ApplyClicksd
    ]
    if (
        type(model.inferer) is not GlandInferer
        or list(map(type, transforms)) != _STANDARD_TRANSFORMS
        or tuple(transforms[1].contrasts) != model.contrasts
    ):
        raise InputError(f"{root}: has its own transforms or inferer.")
    if not isinstance(model.network, CRFINet) and get_spatial_dims(model.network) != 2:
        raise InputError(f"{root}: has a 3D network.")
    # No checksum covers the source code of a user's own module, so a change to it would be ignored.
    if {type(part).__module__.partition(".")[0] for part in model.network.modules()} - {"torch", "monai", "crfi_monai"}:
        raise InputError(f"{root}: has a network with modules from another package.")
    return model.inferer, transforms[1]


def _compare_networks(exported: OnnxNetwork, model: Model) -> float:
    """Compare log-probabilities, since on noise the probabilities are near 0 even if the export is wrong."""
    differences = []
    for size in ((112, 112), (75, 41)):
        image = np.random.default_rng(0).random((1 + len(model.contrasts), *size, 3), np.float32)
        slab = torch.from_numpy(gather_slabs(image, [1], exported.context)).permute(0, 1, 3, 4, 2)
        with torch.no_grad():
            scores = compute_slab_scores(model.network, slab, exported.context, exported.divisor)
        expected, actual = scores.softmax(1)[0, 1:, ..., 0].numpy(), exported(image, [1])[1]
        differences.append(np.abs(np.log(actual + 1e-20) - np.log(expected + 1e-20)).max())
    return float(np.max(differences))


def _check_difference(difference: float) -> None:
    if not difference <= _MAX_SCORE_DIFFERENCE:
        raise InputError(f"The ONNX file's scores differ from torch's by {difference:.2g}. Nothing was written.")


def _require_packages(*names: str) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise InputError(f"The ONNX export needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")
