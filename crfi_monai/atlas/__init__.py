"""Stacked ISA features with sparse label propagation (Liao et al. 2013)."""

from crfi_monai.atlas.segmenter import AtlasSegmenter

__all__ = ["AtlasSegmenter"]
