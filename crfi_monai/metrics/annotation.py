"""Restricting scores to what a reference annotates."""

import numpy as np

from crfi_monai.io import Volume
from crfi_monai.io.labels import Labels
from crfi_monai.labels import ZONES, LabelScheme


def list_annotated_regions(reference: Labels, scheme: LabelScheme) -> list[str]:
    """Return the annotated classes, then `gland` unless a missing zone leaves the gland's outline unknown."""
    if reference.gland_only:
        return ["gland"]
    classes = [name for name in scheme.classes if name in reference.annotated and name != "gland"]
    has_gland = not scheme.has_zones or set(ZONES) <= set(classes)
    return [*classes, "gland"] if has_gland else classes


def remove_ignored_voxels(prediction: Volume, reference: Labels) -> Volume:
    """Return `prediction`, which is on the grid of `reference`, with background where `reference` is ignored."""
    if reference.ignored is None:
        return prediction
    return prediction.with_array(np.where(reference.ignored, 0, prediction.array))
