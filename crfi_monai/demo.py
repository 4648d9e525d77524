"""The whole workflow on phantoms, with no download: generate, train, segment, score and draw."""

import logging
from pathlib import Path

from PIL import Image

from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.phantom import make_phantom, write_phantom_dataset
from crfi_monai.metrics import compute_dice
from crfi_monai.pipelines.segmenter import Segmenter
from crfi_monai.results.visualization import render_comparison_strip
from crfi_monai.training.launch import train_bundle

logger = logging.getLogger(__name__)

_PHANTOM_COUNT = 10
# Phantoms need neither fine pixels nor simulated scanners. Without bfloat16, Muon would double the cost of a step.
_SETTINGS = {
    "epochs": 7,
    "encoder_weights": "none",
    "spacing": 1.4,
    "window": 64,
    "learning_rate": 0.004,
    "optimizer": {
        "_target_": "torch.optim.AdamW",
        "params": "$@network.parameters()",
        "lr": "@learning_rate",
        "fused": True,
    },
    "augmentation#shift_pixels": 6,
    "augmentation#tilt_degrees": 0,
    "augmentation#beyond_paper": False,
}


def run_demo(directory: Path) -> str:
    """Write `phantoms/`, `run/` and `overlay.png` into `directory`, and return a summary of the result."""
    logger.info("Generating %d phantoms in %s", _PHANTOM_COUNT, directory / "phantoms")
    write_phantom_dataset(directory / "phantoms", _PHANTOM_COUNT)
    train_bundle(directory / "phantoms", directory / "run", settings=_SETTINGS)
    scan, reference = make_phantom(seed=_PHANTOM_COUNT)
    result = Segmenter(directory / "run")(scan)
    with atomic_path(directory / "overlay.png") as temporary_path:
        Image.fromarray(render_comparison_strip(scan, [reference, result.mask])).save(temporary_path)
    scores = ", ".join(
        f"{structure.title} {compute_dice(structure.select(result.array), structure.select(reference.array)):.3f}"
        for structure in result.scheme.structures
    )
    return f"Dice on an unseen phantom: {scores}\nReference above, result below: {directory / 'overlay.png'}"
