"""The Train button: MONAI Label's bundle training, with a stable validation split and progress statistics."""

import json
import logging
from pathlib import Path
from typing import Any

from monailabel.tasks.train.bundle import BundleTrainTask

from crfi_monai.annotation.served_model import ServedModel
from crfi_monai.bundles.config import compute_digest
from crfi_monai.bundles.record import RECORD, read_record
from crfi_monai.data.cases import load_case
from crfi_monai.data.split import group_by_patient
from crfi_monai.errors import InputError
from crfi_monai.training.launch import run_configs
from crfi_monai.training.replacement import OUTCOME

logger = logging.getLogger(__name__)

_DEFAULT_OPTIONS = {"max_epochs": 30, "val_split": 0.2}
_FIXED_OPTIONS = {"pretrained": True, "multi_gpu": False, "model_filename": "model.pt", "tracking": "", "run_id": "run"}


class RetrainTask(BundleTrainTask):
    """Fine-tunes the served model on the final labels. The method names are MONAI Label's."""

    def __init__(self, model: ServedModel, conf: dict[str, str]) -> None:
        super().__init__(str(model.directory), conf)
        self.model = model

    def config(self) -> dict[str, Any]:
        return {"device": super().config()["device"], **_DEFAULT_OPTIONS}

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        request = _DEFAULT_OPTIONS | request | _FIXED_OPTIONS
        if not isinstance(request["max_epochs"], int) or request["max_epochs"] < 1:
            raise InputError(f"max_epochs must be an integer of at least 1, got {request['max_epochs']!r}.")
        super().__call__(request, datastore)
        return self.stats()

    def stats(self) -> dict[str, Any]:
        """Return the progress of the latest run, under the keys that Slicer's progress bars read."""
        record_paths = self.model.directory.glob(f"runs/*/{RECORD}")
        if (latest_path := max(record_paths, key=lambda path: path.stat().st_mtime_ns, default=None)) is None:
            return {}
        record, outcome_path = read_record(latest_path.parent), latest_path.with_name(OUTCOME)
        stats = {
            "epoch": record.epoch,
            "total_epochs": max(1, record.epochs),
            "best_metric": record.validation.get("dice", 0),
        }
        if outcome_path.exists():
            stats |= {"total_time": record.training_seconds, **json.loads(outcome_path.read_bytes())}
        return stats

    def run_single_gpu(self, request: dict[str, Any], overrides: dict[str, Any]) -> None:
        run_configs([Path(self.bundle_config_path)], overrides)

    def _fetch_datalist(self, request: dict[str, Any], datastore: Any) -> list[dict[str, Any]]:
        """Return the labelled cases that can be read, with their fingerprints."""
        cases = []
        for case in sorted(datastore.datalist(), key=lambda case: case["image"]):
            try:
                scan, labels = load_case(case, self.model.scheme.classes)
            except InputError as error:
                logger.warning("Excluded from training: %s", error)
                continue
            fingerprints = {"fingerprint": scan.fingerprint, "label_fingerprint": labels.fingerprint}
            cases.append({**case, "name": Path(case["image"]).name, **fingerprints})
        return cases

    def _partition_datalist(self, datalist: Any, request: dict[str, Any], shuffle: bool = False) -> tuple[Any, Any]:
        """Hold out patients that the served model has not trained on, preferring those held out before."""
        patients = group_by_patient(datalist)
        if len(patients) < 2:
            raise InputError(
                f"Retraining needs labels of 2 patients or more, one of them for validation; there are {len(patients)}."
            )
        record = read_record(self.model.directory)
        unseen = [group for group in patients if not any(case["fingerprint"] in record.trained_on for case in group)]
        if not unseen:
            raise InputError(
                "The served model was trained on every labelled scan, so none is left for validation. Label a new scan."
            )
        unseen.sort(
            key=lambda group: (
                group[0]["fingerprint"] not in record.validated_on,
                compute_digest(group[0]["fingerprint"]),
            )
        )
        validation_count = min(max(1, round(float(request["val_split"]) * len(patients))), len(patients) - 1)
        validation_cases = [case for group in unseen[:validation_count] for case in group]
        return [case for case in datalist if case not in validation_cases], validation_cases
