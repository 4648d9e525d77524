"""Inference-only optimizations of a trained `CRFINet`."""

import copy
from itertools import pairwise

import torch
from monai.networks.blocks import ADN
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from crfi_monai.networks.crfi_net import CRFINet


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def optimize_for_inference(network: CRFINet, *, mixed_precision: bool) -> CRFINet:
    """Return a frozen copy of `network` with each batch normalization fused into its convolution.

    Args:
        network: the trained network.
        mixed_precision: use bfloat16 if the device has it. The input standardization and the end CRFI stay in
            float32, because they determine the boundary voxels.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for parent in list(network.modules()):
        # In `Convolution` and MONAI's ResNet, each normalization is the child that follows its convolution.
        for (name, convolution), (next_name, next_module) in pairwise(list(parent.named_children())):
            norm_parent, key = (next_module, "N") if isinstance(next_module, ADN) else (parent, next_name)
            if isinstance(convolution, nn.Conv2d) and isinstance(
                norm := getattr(norm_parent, key, None), nn.BatchNorm2d
            ):
                setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
                setattr(norm_parent, key, nn.Identity())
    if mixed_precision and has_bfloat16(network.head.weight.device):
        for part in (network.encoder, network.decoder, network.head):
            part.bfloat16()
    return network.to(memory_format=torch.channels_last)
