"""The steps and the network of the MONAI zoo's `prostate_mri_anatomy`, with untrained weights.

Its search for the largest component is left out, since on untrained output that would cost more than it really does.
"""

import argparse
from pathlib import Path

import torch
from monai import transforms
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    network = UNet(3, 1, 3, (16, 32, 64, 128, 256, 512), (2,) * 5, num_res_units=4, norm="batch").eval()
    load = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Spacing(0.5),
            transforms.ScaleIntensity(),
            transforms.NormalizeIntensity(),
        ]
    )
    save = transforms.SaveImage(options.output, resample=False, separate_folder=False, output_dtype="uint8")
    for path in sorted(options.scans.iterdir()):
        with torch.no_grad():
            scores = sliding_window_inference(load(path)[None], (96,) * 3, 4, network, overlap=0.5)
        save(transforms.AsDiscrete(argmax=True)(scores[0]))


if __name__ == "__main__":
    main()
