"""The latency of a running `crfi serve` for a first segmentation and for clicks, over all its images.

python -m benchmarks.serve http://127.0.0.1:8000
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import requests

from crfi_monai.annotation import AUTOMATIC_MODEL_NAME, MODEL_NAME
from crfi_monai.io import read_volume


def time_inference(url: str, model: str, image: str, clicks: dict[str, list[list[int]]]) -> tuple[float, bytes]:
    start = time.perf_counter()
    params = {"params": json.dumps({"result_extension": ".nii.gz", **clicks})}
    response = requests.post(f"{url}/infer/{model}?output=image", params, params={"image": image}, timeout=60)
    response.raise_for_status()
    return time.perf_counter() - start, response.content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    url = parser.parse_args().url
    times: dict[str, list[float]] = {"first segmentation": [], "1 click": [], "10 clicks": []}
    for image in requests.get(f"{url}/datastore/?output=all", timeout=60).json()["objects"]:
        seconds, content = time_inference(url, AUTOMATIC_MODEL_NAME, image, {})
        times["first segmentation"].append(seconds)
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "mask.nii.gz").write_bytes(content)
            points = np.random.default_rng(0).choice(np.argwhere(read_volume(Path(directory, "mask.nii.gz")).array), 10)
        for name, count in (("1 click", 1), ("10 clicks", 10)):
            times[name].append(time_inference(url, MODEL_NAME, image, {"pz": points[:count].tolist()})[0])
    print("| Request | Median, s | Maximum, s |\n|---|---|---|")
    for name, durations in times.items():
        print(f"| {name} | {statistics.median(durations):.2f} | {max(durations):.2f} |")


if __name__ == "__main__":
    main()
