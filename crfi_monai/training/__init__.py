"""The loss, the handlers and the run directory that `train.json` wires together."""

from crfi_monai.training.averaging import WeightAverage
from crfi_monai.training.calibration import VolumeCalibrationHandler
from crfi_monai.training.dice_metrics import ZoneDice, dice_by_region
from crfi_monai.training.export import OnnxExport
from crfi_monai.training.loss import DiceCrossEntropyLoss
from crfi_monai.training.monitoring import Progress, TensorBoard
from crfi_monai.training.optimizer import MuonAdamW
from crfi_monai.training.pseudo_labels import PseudoLabelHandler
from crfi_monai.training.run import Run
from crfi_monai.training.state import RunEvents, RunState
from crfi_monai.training.steps import ReseedEachEpoch, SlabInferer
from crfi_monai.training.validation import CaseEvaluator, ScoreBundle

__all__ = [
    "CaseEvaluator",
    "DiceCrossEntropyLoss",
    "MuonAdamW",
    "OnnxExport",
    "Progress",
    "PseudoLabelHandler",
    "ReseedEachEpoch",
    "Run",
    "RunEvents",
    "RunState",
    "ScoreBundle",
    "SlabInferer",
    "TensorBoard",
    "VolumeCalibrationHandler",
    "WeightAverage",
    "ZoneDice",
    "dice_by_region",
]
