"""Training and segmenting on a device: with and without mixed precision, and with augmentation on either side.

python -m benchmarks.gpu DATA [--device cuda]
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crfi_monai.bundles import load_model
from crfi_monai.bundles.record import read_record
from crfi_monai.io import Volume, read_volume
from crfi_monai.training.launch import train_bundle

TRAINING_VARIANTS = {
    "float32": {"mixed_precision": False},
    "mixed precision": {},
    "mixed precision, augmenting on the device": {"augment_on_device": True},
}


def time_epoch(dataset: Path, settings: dict[str, Any]) -> float:
    """Return the mean duration of an epoch in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        train_bundle(dataset, Path(directory), settings=settings)
        record = read_record(Path(directory))
    return record.training_seconds / record.epochs


def time_prediction(scans: Sequence[Volume], device: str, mixed_precision: bool) -> float:
    """Return the mean seconds to segment one of `scans`, after one pass over them to warm up."""
    model = load_model(None, device, **{"inferer#mixed_precision": mixed_precision})
    for scan in scans:
        model.predict(scan)
    start_time = time.perf_counter()
    for scan in scans:
        model.predict(scan)
    return (time.perf_counter() - start_time) / len(scans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    dataset = options.data / "prostate3t"
    common_settings = {"device": options.device, "epochs": options.epochs, "fold": "all", "encoder_weights": "none"}
    print("| Task | Seconds |\n|---|---|")
    for name, settings in TRAINING_VARIANTS.items():
        print(f"| An epoch in {name} | {time_epoch(dataset, common_settings | settings):.1f} |", flush=True)
    scans = [read_volume(path) for path in (dataset / "imagesTs").iterdir()]
    for name, mixed_precision in (("float32", False), ("mixed precision", True)):
        print(
            f"| A scan in {name}, without file access | {time_prediction(scans, options.device, mixed_precision):.3f} |"
        )


if __name__ == "__main__":
    main()
