"""The MONAI Label app, which connects the datastore, the tasks and the active learning strategies."""

import sys
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random

from crfi_monai import __version__
from crfi_monai.annotation import AUTOMATIC_MODEL_NAME, MODEL_NAME
from crfi_monai.annotation.dicomweb_store import DicomWebStore
from crfi_monai.annotation.directory_store import DirectoryStore
from crfi_monai.annotation.infer import ClickTask, SegmentationTask
from crfi_monai.annotation.layout import get_served_model_directory, is_dicomweb_url
from crfi_monai.annotation.served_model import ServedModel
from crfi_monai.annotation.strategy import LeastConfident
from crfi_monai.annotation.train import RetrainTask
from crfi_monai.errors import InputError
from crfi_monai.io.dicom.privacy import silence_dicom_libraries

# OHIF derives a label's colour from its name: `pz` and `tz` are both beige, whereas these are red and blue.
_OHIF_NAMES = {"pz": "PZ (peripheral zone)", "tz": "TZ (transition zone)"}


class ProstateApp(MONAILabelApp):
    """Serves the model in `app_dir` on the scans in `studies`. MONAI Label defines the arguments and the hooks."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        silence_dicom_libraries()
        self.model = ServedModel(get_served_model_directory(Path(app_dir)))
        super().__init__(app_dir, studies, conf, "crfi-monai", "Prostate segmentation on axial T2 MRI", __version__)

    def init_datastore(self) -> Any:
        store_type = DicomWebStore if is_dicomweb_url(self.studies) else DirectoryStore
        return store_type(self.studies, self.model.scheme, Path(self.app_dir, "cache"))

    def init_infers(self) -> dict[str, Any]:
        labels = {name: value for value, name in enumerate(self.model.scheme.classes, 1)}
        background_value = 0
        if is_dicomweb_url(self.studies):
            labels = {_OHIF_NAMES.get(name, name): value for name, value in labels.items()}
            # OHIF treats the value 0 as missing and may then paint a zone as background, so it gets an unused value.
            background_value = len(labels) + 1
        tasks = {AUTOMATIC_MODEL_NAME: SegmentationTask(self.model, labels)}
        if self.model.scheme.has_zones:
            tasks[MODEL_NAME] = ClickTask(self.model, {"background": background_value, **labels})
        return tasks

    def init_trainers(self) -> dict[str, Any]:
        task = RetrainTask(self.model, self.conf)
        # The task is invalid for an atlas, which has no training config.
        return {MODEL_NAME: task} if task.is_valid() else {}

    def init_strategies(self) -> dict[str, Any]:
        # Slicer's default is the first entry.
        return {"least_confident": LeastConfident(self.model), "random": Random(), "first": First()}

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        sample: dict[str, Any] = super().next_sample(request)
        if sample:
            sample["path"] = self.datastore().prepare_download(sample["id"])
        return sample

    def train(self, request: dict[str, Any]) -> Any:
        try:
            return super().train(request)
        except InputError as error:
            if self._server_mode:
                raise
            # This is the training subprocess, whose last lines of output Slicer shows.
            sys.exit(f"error: {error}")
