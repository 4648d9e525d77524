"""The inference tasks: automatic segmentation, and its correction by clicks."""

import uuid
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import torch
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.utils.others.generic import device_list, file_ext, name_to_device

from crfi_monai.annotation.served_model import ServedModel
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.labels import write_labels
from crfi_monai.segmentation.result import Segmentation
from crfi_monai.transforms import ApplyClicksd, ToNativeGridd

_RESULT_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha")
_RESULT_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "int64", "float32", "float64")


class SegmentationTask(InferTask):
    """Answers a request with the model's mask, its confidence and its quality flags.

    Args:
        model: the served model.
        labels: the mask value of each label name that the client shows.
    """

    task_type = InferType.SEGMENTATION

    def __init__(self, model: ServedModel, labels: dict[str, int]) -> None:
        description = f"Outlines {', '.join(model.scheme.classes)} on axial T2 MRI of the prostate"
        super().__init__(self.task_type.value, labels, 3, description, {"device": device_list()})
        self.model = model

    def is_valid(self) -> bool:
        return True

    def get_path(self, validate: bool = True) -> str:
        return str(self.model.directory / WEIGHTS)

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if not request["image"]:
            raise InputError("There is no image with that id. List the ids at /datastore/?output=all.")
        extension = request.get("result_extension") or file_ext(request["image"]) or ".nii.gz"
        dtype = request.get("result_dtype") or "uint8"
        if extension not in _RESULT_EXTENSIONS:
            raise InputError(f"result_extension must be one of {', '.join(_RESULT_EXTENSIONS)}, got {extension!r}.")
        if dtype not in _RESULT_DTYPES:
            raise InputError(f"result_dtype must be one of {', '.join(_RESULT_DTYPES)}, got {dtype!r}.")
        result = self.model.segment(Path(request["image"]), name_to_device(request.get("device")))
        mask = self.compute_mask(result, request)
        # MONAI Label deletes this file after it has sent the response.
        path = Path(gettempdir(), f"crfi-{uuid.uuid4().hex}{extension}")
        write_labels(replace(mask, array=mask.array.astype(dtype)), path, self.model.scheme)
        return str(path), {
            "label_names": self.labels,
            "confidence": result.confidence,
            "flags": [flag.message for flag in result.flags],
            "flag_codes": [flag.code for flag in result.flags],
            # OHIF reads this entry.
            "centroids": {},
        }

    def compute_mask(self, result: Segmentation, request: dict[str, Any]) -> Volume:
        return result.mask


class ClickTask(SegmentationTask):
    """Applies a request's clicks to the cached probabilities, so that a click does not run the network again."""

    task_type = InferType.DEEPEDIT

    def __init__(self, model: ServedModel, labels: dict[str, int]) -> None:
        super().__init__(model, labels)
        self.apply_clicks = ApplyClicksd(model.directory / "models/clicks.safetensors", model.scheme.classes)

    def compute_mask(self, result: Segmentation, request: dict[str, Any]) -> Volume:
        assert result.probabilities is not None
        grid = result.probabilities.grid
        tensors = {
            "image": torch.from_numpy(grid.resample_scan()),
            "pred": torch.from_numpy(result.probabilities.values),
        }
        data = ToNativeGridd()(self.apply_clicks({**request, **tensors, "grid": grid}))
        return result.mask.with_array(np.asarray(data["pred"][0]))
