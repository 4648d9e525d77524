import pickle

import numpy as np
import pytest
import torch
from monai.transforms import Compose, LoadImaged, NormalizeIntensityd, Orientationd

from crfi_monai import InputError
from crfi_monai.io import Volume, write_volume
from crfi_monai.io.align import align_labels
from crfi_monai.segmentation.postprocessing import compute_labels
from crfi_monai.transforms import AppendZoneChannelsd
from tests.support import compute_zone_dice


def test_the_channels_lie_on_the_anatomy_within_a_monai_pipeline(shipped, real_scan, tmp_path):
    write_volume(real_scan, tmp_path / "scan.nii")
    transform = AppendZoneChannelsd("t2")
    load = Compose([LoadImaged("t2", ensure_channel_first=True), Orientationd("t2", "SAL"), NormalizeIntensityd("t2")])
    before = load({"t2": tmp_path / "scan.nii"})["t2"]
    after = transform({"t2": before})["t2"]
    assert after.shape == (3, *before.shape[1:])
    assert torch.equal(after[0], before[0])
    assert len(after.applied_operations) == len(before.applied_operations)
    mask = Volume(compute_labels(after[1:].numpy()), after.affine.numpy())
    assert min(compute_zone_dice(align_labels(mask, real_scan), shipped(real_scan))) > 0.999
    assert pickle.loads(pickle.dumps(transform)).keys == ("t2",)


def test_an_array_without_geometry_is_refused():
    with pytest.raises(InputError, match="must be a MetaTensor"):
        AppendZoneChannelsd("t2")({"t2": np.zeros((1, 9, 9, 9))})
