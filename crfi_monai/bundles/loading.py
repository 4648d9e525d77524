"""Loading a model or an ensemble on the fastest backend that can run it."""

import importlib.util
import os
import shutil
from collections.abc import Sequence

import numpy as np

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.bundles.config import compute_digest
from crfi_monai.bundles.locate import find_bundle
from crfi_monai.bundles.runtime_export import load_runtime_export
from crfi_monai.errors import InputError
from crfi_monai.segmentation.ensemble import Ensemble
from crfi_monai.segmentation.model import SegmentationModel


def load_models(directories: Sequence[str | os.PathLike[str] | None], device: str | None = None) -> SegmentationModel:
    """Load one model, or the ensemble of several.

    Args:
        directories: run or atlas directories. None, or an empty sequence, stands for the shipped model.
        device: such as `cpu` or `cuda:1`. The default is CUDA if it is available.
    """
    first, *others = models = [_load_member(directory, device) for directory in directories or [None]]
    if not others:
        return first
    for directory, model in zip(directories, models, strict=True):
        if model.classes != first.classes:
            raise InputError(
                f"{directory}: outlines {', '.join(model.classes)}, and the first model {', '.join(first.classes)}. "
                "An ensemble needs the same classes in each."
            )
    return Ensemble(
        models,
        identity=compute_digest([model.identity for model in models]),
        weights_checksum=compute_digest([model.weights_checksum for model in models]),
        trained_on=frozenset().union(*(model.trained_on for model in models)),
        thresholds=Thresholds(*np.mean([model.thresholds for model in models], 0).tolist()),
        scans_at_once=min(model.scans_at_once for model in models),
        classes=first.classes,
        contrasts=tuple(dict.fromkeys(name for model in models for name in model.contrasts)),
        settings={**first.settings, "member_count": len(models)},
        data_source="; ".join(dict.fromkeys(model.data_source for model in models)),
        references=tuple(dict.fromkeys(reference for model in models for reference in model.references)),
    )


def _load_member(directory: str | os.PathLike[str] | None, device: str | None) -> SegmentationModel:
    is_on_cpu = not _has_cuda() if device is None else str(device) == "cpu"
    if is_on_cpu and importlib.util.find_spec("onnxruntime") and (model := load_runtime_export(find_bundle(directory))):
        return model
    from crfi_monai.bundles.model import load_model

    return load_model(directory, device)


def _has_cuda() -> bool:
    # Importing torch takes seconds, so it is only asked on a machine with NVIDIA's driver.
    if shutil.which("nvidia-smi") is None:
        return False
    import torch

    return torch.cuda.is_available()
