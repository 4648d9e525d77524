"""nnU-Net on the CPU, with its own plans for a Decathlon data set. It reads its directories from `nnUNet_*`."""

import argparse
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import torch

DATASET = "Dataset001_Prostate"
CONFIGURATIONS = ("2d", "3d_fullres")


def plan_configuration(dataset: Path, configuration: str) -> None:
    """Plan and preprocess `configuration`, and save untrained weights, which take as long to run as trained ones."""
    from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments, preprocess

    raw = Path(os.environ["nnUNet_raw"], DATASET)  # noqa: SIM112
    labels = sorted(shutil.copytree(dataset / "labelsTr", raw / "labelsTr", dirs_exist_ok=True).iterdir())
    (raw / "imagesTr").mkdir(exist_ok=True)
    for label in labels:
        shutil.copyfile(dataset / "imagesTr" / label.name, raw / "imagesTr" / label.name.replace(".nii", "_0000.nii"))
    description = {
        "channel_names": {"0": "T2"},
        "labels": {"background": 0, "PZ": 1, "TZ": 2},
        "numTraining": len(labels),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))
    extract_fingerprints([1], num_processes=1)
    plan_experiments([1])
    preprocess([1], configurations=[configuration], num_processes=[1])
    trainer = _create_trainer(configuration)
    trainer.initialize()
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    _save_checkpoint(trainer, "untrained.pth")


def train_network(minutes: float) -> None:
    """Run nnU-Net's own 2D training steps on all cases, with its learning rate schedule scaled to `minutes`."""
    # Augment in this process, so that `process_time` includes it.
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = _create_trainer("2d")
    trainer.on_train_start()
    trainer.network.train()
    start, steps = time.process_time(), 0
    while (progress := (time.process_time() - start) / (60 * minutes * torch.get_num_threads())) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        print(f"step {steps} of {trainer.batch_size} slices, {progress:.0%} of the time, loss {loss:.3f}", flush=True)
    _save_checkpoint(trainer, "trained.pth")


def segment_scans(scans: Path, output: Path, configuration: str, mirror: bool, weights: str, overlap: bool) -> None:
    """With `overlap`, worker processes read and write as in `nnUNetv2_predict`; otherwise all is sequential."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(use_mirroring=mirror, device=torch.device("cpu"), allow_tqdm=False)
    directory = Path(os.environ["nnUNet_results"], DATASET, f"nnUNetTrainer__nnUNetPlans__{configuration}")  # noqa: SIM112
    predictor.initialize_from_trained_model_folder(str(directory), ["all"], weights)
    output.mkdir(parents=True, exist_ok=True)
    if overlap:
        predictor.predict_from_files(
            str(scans), str(output), num_processes_preprocessing=1, num_processes_segmentation_export=1
        )
    else:
        predictor.predict_from_files_sequential(str(scans), str(output))


def _create_trainer(configuration: str) -> Any:
    from nnunetv2.run.run_training import get_trainer_from_args

    return get_trainer_from_args(DATASET, configuration, "all", device=torch.device("cpu"))


def _save_checkpoint(trainer: Any, name: str) -> None:
    directory = Path(trainer.output_folder_base)
    (directory / "plans.json").write_text(json.dumps(trainer.plans_manager.plans))
    (directory / "dataset.json").write_text(json.dumps(trainer.dataset_json))
    trainer.save_checkpoint(str(Path(trainer.output_folder, name)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    planning, training, segmenting = map(commands.add_parser, ("plan", "train", "segment"))
    planning.add_argument("dataset", type=Path)
    planning.add_argument("configuration", choices=CONFIGURATIONS)
    training.add_argument("minutes", type=float)
    segmenting.add_argument("scans", type=Path)
    segmenting.add_argument("output", type=Path)
    segmenting.add_argument("--configuration", choices=CONFIGURATIONS, default="2d")
    segmenting.add_argument("--weights", default="untrained.pth")
    segmenting.add_argument("--mirror", action="store_true")
    segmenting.add_argument("--overlap", action="store_true")
    for command, run in ((planning, plan_configuration), (training, train_network), (segmenting, segment_scans)):
        command.set_defaults(run=run)
    options = vars(parser.parse_args())
    options.pop("run")(**options)


if __name__ == "__main__":
    main()
