"""What only a GPU can show. Every other test passes without one."""

import pytest
import torch

from crfi_monai import Segmenter
from crfi_monai.bundles.record import read_record
from crfi_monai.networks import CRFI
from crfi_monai.training.launch import train_bundle
from tests.support import TINY, compute_zone_dice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("dims", "channels"), [(2, 3), (2, 32), (3, 3)])
def test_the_crfi_gives_the_same_as_on_a_cpu(dims, channels):
    torch.manual_seed(0)
    crfi = CRFI(dims, 16, channels).double()
    image, unary = (torch.randn(2, count, *[8] * dims).double() for count in (16, channels))
    expected = crfi(image, unary)
    torch.testing.assert_close(crfi.cuda()(image.cuda(), unary.cuda()).cpu(), expected)


def test_a_run_learns_on_a_gpu_and_gives_the_same_mask_on_a_cpu(model, phantom):
    on_gpu, on_cpu = (Segmenter(model, device=device)(phantom.scan).array for device in ("cuda", "cpu"))
    assert min(compute_zone_dice(on_gpu, on_cpu)) > 0.99
    assert min(compute_zone_dice(on_gpu, phantom.labels.array)) > 0.8


@pytest.mark.parametrize("preset", [None, "unet", "segnet_both_crfi"])
@pytest.mark.parametrize("augment_on_device", [False, True])
def test_weights_from_a_gpu_are_stored_for_a_cpu(dataset, tmp_path, preset, augment_on_device):
    settings = {**TINY, "epochs": 2, "device": "cuda", "augment_on_device": augment_on_device}
    train_bundle(dataset, tmp_path, preset=preset, settings=settings)
    weights = torch.load(tmp_path / "models/model.pt", weights_only=True)
    assert read_record(tmp_path).finished
    assert all(tensor.is_cpu and tensor.isfinite().all() for tensor in weights.values())
