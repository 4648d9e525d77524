"""The CRFI block, its wrappers for other networks, and the encoder-decoder family that uses it."""

from crfi_monai.networks.crfi import CRFI
from crfi_monai.networks.crfi_conv import CRFIConv
from crfi_monai.networks.crfi_net import CRFINet
from crfi_monai.networks.refinement import CRFIRefinement

__all__ = ["CRFI", "CRFIConv", "CRFINet", "CRFIRefinement"]
