"""Overlap, distances and volumes: one implementation for training, `crfi evaluate` and the benchmarks."""

from crfi_monai.metrics.overlap import compute_dice, compute_slice_dice, get_region_mask
from crfi_monai.metrics.scores import score_region

__all__ = ["compute_dice", "compute_slice_dice", "get_region_mask", "score_region"]
