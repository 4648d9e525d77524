"""A simulated annotator, who clicks in the middle of the largest error."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import LABEL_VALUES
from crfi_monai.transforms.clicks import Click


def simulate_click(
    prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float], random: np.random.Generator | None = None
) -> Click | None:
    """Return the deepest voxel of the largest connected error with one reference label, or None without errors.

    With `random`, the error and the voxel are sampled, with a preference for large errors and deep voxels.
    """
    box = compute_bounding_box(prediction != reference)
    if box is None:
        return None
    components = np.zeros(reference[box].shape, int)
    for value in LABEL_VALUES.values():
        labelled, _ = ndimage.label((reference[box] == value) & (prediction[box] != value))
        components += (labelled + components.max()) * (labelled > 0)
    sizes = np.bincount(components.flat)[1:].astype(float)
    component = 1 + (sizes.argmax() if random is None else random.choice(len(sizes), p=sizes**3 / (sizes**3).sum()))
    inner = ndimage.find_objects(components)[component - 1]
    depth = ndimage.distance_transform_edt(np.pad(components[inner] == component, 1), spacing)[1:-1, 1:-1, 1:-1]
    # An error one slice thick is equally deep over much of its area; its middle within the slice breaks the tie.
    depth += 0.01 * ndimage.uniform_filter(depth, (9, 9, 1), mode="constant") * (depth > 0)
    if random is not None:
        depth *= random.uniform(0.75, 1, depth.shape)
    within = np.unravel_index(depth.argmax(), depth.shape)
    voxel = tuple(int(outer.start + span.start + index) for outer, span, index in zip(box, inner, within, strict=True))
    return Click(voxel, int(reference[voxel]))
