"""The duration of an epoch with two loader workers, by the workers' start method.

python -m benchmarks.loader

The epochs are tiny, so that starting the workers is much of their cost. The first epoch also waits for the fork
server's imports, which in a real training overlap with caching the data set.
"""

import statistics
import tempfile
import time
from pathlib import Path

from ignite.engine import Events
from monai.bundle import ConfigParser

from crfi_monai.bundles import get_shipped_bundle
from crfi_monai.io.phantom import write_phantom_dataset

SETTINGS = {
    "epochs": 6,
    "fold": "all",
    "num_workers": 2,
    "encoder_weights": "none",
    "export_onnx": False,
    "window": 32,
    "spacing": 2.5,
    "network_def#backbone": "unet",
    "network_def#width": 8,
    "network_def#kernel_size": 3,
    "train#dataset#slabs_per_case": 24,
}


def time_epochs(dataset: Path, output: Path, start_method: str) -> list[float]:
    """Train into `output`, and return each epoch's duration in seconds."""
    parser = ConfigParser()
    parser.read_config(get_shipped_bundle() / "configs" / "train.json")
    paths = {"bundle_root": get_shipped_bundle(), "dataset_dir": dataset, "output_dir": output}
    parser.update(SETTINGS | {key: str(path) for key, path in paths.items()})
    parser["train#dataloader#multiprocessing_context"] = start_method
    trainer, times = parser.get_parsed_content("train#trainer"), []
    trainer.add_event_handler(Events.EPOCH_STARTED | Events.EPOCH_COMPLETED, lambda: times.append(time.perf_counter()))
    trainer.run()
    return [stop - start for start, stop in zip(times[::2], times[1::2], strict=True)]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        dataset = Path(directory, "data")
        write_phantom_dataset(dataset, 2)
        durations = {method: time_epochs(dataset, Path(directory, method), method) for method in ("fork", "forkserver")}
    medians = {method: statistics.median(seconds[1:]) for method, seconds in durations.items()}
    print("| Start method | First epoch, s | Median of later epochs, s | Ratio to fork |\n|---|---|---|---|")
    for method, median in medians.items():
        print(f"| {method} | {durations[method][0]:.2f} | {median:.2f} | {median / medians['fork']:.2f} |")


if __name__ == "__main__":
    main()
