"""The inferer and the evaluator that `inference.json` names."""

from crfi_monai.bundles.inferer import GlandInferer
from crfi_monai.inference.evaluator import BundleCohort

__all__ = ["BundleCohort", "GlandInferer"]
