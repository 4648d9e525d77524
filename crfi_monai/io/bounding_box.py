"""The bounding box of a 3D mask."""

import numpy as np


def compute_bounding_box(mask: np.ndarray, margin: tuple[int, ...] = (0, 0, 0)) -> tuple[slice, ...] | None:
    """Return the slices that enclose `mask` plus `margin` voxels per axis, or None if `mask` is empty."""
    in_plane = np.asarray(mask.any(2))
    lines = [np.flatnonzero(in_plane.any(axis)) for axis in (1, 0)]
    if len(lines[0]) == 0:
        return None
    lines.append(np.flatnonzero(np.asarray(mask[lines[0][0] : lines[0][-1] + 1].any(0)).any(0)))
    return tuple(
        slice(max(0, int(line[0]) - extra), min(size, int(line[-1]) + 1 + extra))
        for line, extra, size in zip(lines, margin, mask.shape, strict=True)
    )
