"""The transforms that MONAI lacks: resampling to the working grid and back, augmentations and clicks."""

from crfi_monai.segmentation.working_grid import WorkingGrid
from crfi_monai.transforms.augmentation import RandDecoyd, RandWarpd, RandZoneContrastd, SplitSlabd
from crfi_monai.transforms.clicks import ApplyClicksd
from crfi_monai.transforms.dictionary import KeepOneGlandd, LoadScand, ToNativeGridd, ToWorkingGridd
from crfi_monai.transforms.lesions import RandLesiond
from crfi_monai.transforms.scanners import RandEndorectalCoild, RandGhostsd, RandShadingd, RandSharpnessd
from crfi_monai.transforms.zone_channels import AppendZoneChannelsd

__all__ = [
    "AppendZoneChannelsd",
    "ApplyClicksd",
    "KeepOneGlandd",
    "LoadScand",
    "RandDecoyd",
    "RandEndorectalCoild",
    "RandGhostsd",
    "RandLesiond",
    "RandShadingd",
    "RandSharpnessd",
    "RandWarpd",
    "RandZoneContrastd",
    "SplitSlabd",
    "ToNativeGridd",
    "ToWorkingGridd",
    "WorkingGrid",
]
