"""The torch backend: a bundle's preprocessing, network, inferer and postprocessing, built from its config."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from torch import nn

from crfi_monai.bundles.config import compute_checksum, compute_digest, get_model_entries, read_config
from crfi_monai.bundles.description import describe_model
from crfi_monai.bundles.locate import WEIGHTS, find_bundle, get_running_parser
from crfi_monai.bundles.record import read_record
from crfi_monai.bundles.weights import load_weights
from crfi_monai.errors import InputError, unwrap_input_errors
from crfi_monai.segmentation.model import SegmentationModel


@dataclass(frozen=True)
class Model(SegmentationModel):
    """A bundle's four parts, run by torch on `device`."""

    preprocessing: Callable[[dict[str, Any]], Any]
    network: nn.Module = field(repr=False)
    inferer: Callable[..., torch.Tensor]
    postprocessing: Callable[[dict[str, Any]], Any]
    device: torch.device | str

    @property
    def backend(self) -> str:
        return "torch"

    def run_network(self, image: Any) -> dict[str, Any]:
        with torch.no_grad():
            data = _apply_transforms(self.preprocessing, {"image": image})
            return data | {"pred": self.inferer(data["image"][None].to(self.device), self.network)[0].cpu()}

    def postprocess(self, data: Mapping[str, Any]) -> dict[str, Any]:
        # An ensemble passes its mean as a NumPy array.
        return _apply_transforms(self.postprocessing, {**data, "pred": torch.as_tensor(data["pred"])})


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or CUDA if it is available. Under torchrun, each process gets its own GPU."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} is not available here. Use --device cpu.") from error


def load_model(model: str | os.PathLike[str] | None = None, device: str | None = None, **overrides: Any) -> Model:
    """Load a model directory on the torch backend.

    Args:
        model: a run or atlas directory. None stands for the shipped model.
        device: such as `cpu` or `cuda:1`. The default is CUDA if it is available.
        overrides: values that replace entries of `inference.json`, such as `mirror=False`.
    """
    root = find_bundle(model)
    parser = ConfigParser(read_config(root, "inference.json"))
    parser.update({"bundle_root": str(root), "device": device, **overrides})
    return _build_model(parser)


def running_model() -> Model:
    """Return the model of the config that is being evaluated, with its overlays and overrides."""
    return _build_model(get_running_parser())


def _build_model(parser: ConfigParser) -> Model:
    with unwrap_input_errors():
        root = Path(parser.get_parsed_content("bundle_root"))
        # This refuses a newer format before its config is evaluated.
        read_record(root)
        if not (root / WEIGHTS).is_file():
            raise InputError(f"{root}: has no {WEIGHTS.as_posix()} yet. Let its training run on.")
        device = pick_device(parser.get_parsed_content("device"))
        network = parser.get_parsed_content("network_def")
        load_weights(network, root / WEIGHTS)
        weights_checksum = compute_checksum(root / WEIGHTS)
        identity = compute_digest([weights_checksum, get_model_entries(parser.get())])
        return Model(
            preprocessing=parser.get_parsed_content("preprocessing"),
            network=network.to(device).eval(),
            inferer=parser.get_parsed_content("inferer"),
            postprocessing=parser.get_parsed_content("postprocessing"),
            device=device,
            **describe_model(root, parser.get(), weights_checksum, identity),
        )


def _apply_transforms(transforms: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    # One at a time, as MONAI Label does. `Compose` would also log the whole scan on an `InputError`.
    for transform in getattr(transforms, "transforms", [transforms]):
        data = transform(data)
    return dict(data)
