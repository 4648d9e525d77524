"""Finding, checking and splitting data sets; slice sampling; the phantom."""

from crfi_monai.data.slabs import SlabDataset
from crfi_monai.data.split import Split

__all__ = ["SlabDataset", "Split"]
