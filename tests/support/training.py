"""Trainings that take a fraction of a second."""

import torch

from crfi_monai.bundles.record import read_record
from crfi_monai.io import write_volume
from crfi_monai.io.phantom import make_phantom
from crfi_monai.training.launch import train_bundle
from tests.support import TINY

# 16 channels are the fewest that Muon updates.
TINY_NETWORK = {"network_def#backbone": "unet", "network_def#width": 16, "network_def#kernel_size": 3}
QUICK_LEARNING = {
    "augmentation#beyond_paper": False,
    "augmentation#shift_pixels": 2,
    "augmentation#tilt_degrees": 0,
    "augmentation#scale": 0.05,
    "train#dataset#slabs_per_case": 25,
    "slab_slices": 4,
    "batch_size": 2,
    "epochs": 4,
    "fold": "all",
    "learning_rate": 0.03,
}


def make_coarse_phantom(seed, slice_count=14):
    return make_phantom(seed, shape=(40, 40, slice_count), spacing=(2.5, 2.5, 4.5))


def write_coarse_dataset(directory, seeds, *, is_gland_only=False):
    for seed in seeds:
        scan, labels = make_coarse_phantom(seed)
        write_volume(scan, directory / "images" / f"case{seed}.nii")
        write_volume(
            labels.with_array(labels.array.clip(0, 1 if is_gland_only else 2)), directory / "labels" / f"case{seed}.nii"
        )
    return directory


def train_tiny_run(dataset, directory, *, preset=None, overlays=(), parent=None, tracking=None, **settings):
    """Train for one epoch, with `TINY_NETWORK` unless another argument selects a network, and return the record."""
    network = {} if preset or overlays or parent else TINY_NETWORK
    settings = {**TINY, **network, "epochs": 1, **settings}
    train_bundle(
        dataset, directory, preset=preset, overlays=overlays, parent=parent, settings=settings, tracking=tracking
    )
    return read_record(directory)


def read_weights(directory):
    return torch.load(directory / "models/model.pt", weights_only=True)


def assert_equal_weights(first_directory, second_directory):
    torch.testing.assert_close(read_weights(first_directory), read_weights(second_directory), rtol=0, atol=0)


def train_small_unet(dataset, directory, **settings):
    """Train a model that segments coarse phantoms roughly, in a few seconds."""
    defaults = {
        "network_def#channels": [12, 12, 12],
        "network_def#strides": [2, 2],
        "network_def#num_res_units": 1,
        **QUICK_LEARNING,
    }
    return train_tiny_run(dataset, directory, overlays=["unet"], **(defaults | settings))
