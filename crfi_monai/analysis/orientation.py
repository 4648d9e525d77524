"""Checking a header's orientation against the anatomy around the gland.

A left-right flip cannot be detected, because the pelvis is symmetric.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from crfi_monai.analysis.geometry import get_box_origin
from crfi_monai.io import Volume
from crfi_monai.labels import ZONES, LabelScheme


@dataclass(frozen=True)
class _Landmark:
    """Tissue that is bright (1) or dark (-1) on T2. Offsets are from the gland's centroid, in its semi-axes."""

    brightness: int
    lateral: float
    posterior: float
    superior: float


_BLADDER = _Landmark(1, 0.4, -1.2, 1.1)
_FAT_BESIDE_BASE = _Landmark(1, 1.2, 0.0, 0.6)
_RECTUM = _Landmark(-1, 0.0, 2.0, 1.1)
_MUSCLE_BESIDE_APEX = _Landmark(-1, 1.2, 0.0, -0.6)
_PUBIC_SYMPHYSIS = _Landmark(-1, 0.0, -1.6, -0.6)
_PUBIC_RAMI = _Landmark(-1, 1.1, -1.8, -0.95)
_ISCHIOANAL_FAT = _Landmark(1, 1.1, 1.8, -0.95)
_LANDMARK_RADIUS = 0.31
_IN_PLANE_OFFSETS = np.linspace(-2.2, 2.2, 23)
_SLICE_OFFSETS = np.array([-1.2, -1.0, -0.7, -0.5, 0.5, 0.7, 1.0, 1.2])
# The PZ lies below the TZ. An offset of one semi-axis between their centroids counts as this difference of ranks.
_ZONE_OFFSET_WEIGHT = 0.4
_MIN_HEAD_TO_FOOT_EVIDENCE = 0.05
_MIN_FRONT_TO_BACK_EVIDENCE = 0.3


def detect_flip(scan: Volume, labels: np.ndarray, box: tuple[slice, ...], scheme: LabelScheme) -> str | None:
    """Return the direction in which `scan` appears to be flipped, or None.

    Args:
        scan: the image.
        labels: the gland's labels in `box`. It must not be empty.
        box: the gland's bounding box in `scan.lps`.
        scheme: the meaning of the values of `labels`.
    """
    centroid, semi_axes = _fit_ellipsoid(labels > 0)
    ranks = _sample_ranks(scan, centroid + get_box_origin(box), semi_axes)
    directions = []
    superior_landmarks = _BLADDER, _FAT_BESIDE_BASE, _RECTUM
    inferior_landmarks = _MUSCLE_BESIDE_APEX, _PUBIC_SYMPHYSIS, _PUBIC_RAMI, _ISCHIOANAL_FAT
    evidence = _measure_flip_evidence(ranks, 2, superior_landmarks + inferior_landmarks)
    evidence += _ZONE_OFFSET_WEIGHT * _measure_zone_offset(labels, scheme) / semi_axes[2]
    if evidence > _MIN_HEAD_TO_FOOT_EVIDENCE:
        directions.append("head to foot")
        ranks = np.flip(ranks, 2)
    if _measure_flip_evidence(ranks, 1, (_PUBIC_RAMI, _ISCHIOANAL_FAT)) > _MIN_FRONT_TO_BACK_EVIDENCE:
        directions.append("front to back")
    return " and ".join(directions) or None


def _measure_flip_evidence(ranks: np.ndarray, axis: int, landmarks: Sequence[_Landmark]) -> float:
    """Return by how much flipping `axis` improves the mean rank of `landmarks`, from -1 to 1."""
    change = np.flip(ranks, axis) - ranks
    return float(np.mean([landmark.brightness * change[_select_region(landmark)].mean() for landmark in landmarks]))


def _fit_ellipsoid(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid and the semi-axes, in voxels, of the axis-aligned ellipsoid with the moments of `mask`."""
    in_plane = mask.sum(2, dtype=np.int32)
    centroid, semi_axes = np.empty(3), np.empty(3)
    for axis, profile in enumerate((in_plane.sum(1), in_plane.sum(0), mask.sum((0, 1), dtype=np.int32))):
        positions, weights = np.arange(len(profile)), profile / profile.sum()
        centroid[axis] = positions @ weights
        # A voxel's own extent adds 1/12 to the variance.
        semi_axes[axis] = np.sqrt(5 * ((positions - centroid[axis]) ** 2 @ weights + 1 / 12))
    return centroid, semi_axes


def _measure_zone_offset(labels: np.ndarray, scheme: LabelScheme) -> float:
    """Return how many slices the centroid of the PZ lies above that of the TZ, or 0 if either zone is missing."""
    if not scheme.has_zones:
        return 0.0
    pz, tz = (scheme.get_structure(name).select(labels).sum((0, 1), dtype=np.int32) for name in ZONES)
    indices = np.arange(labels.shape[2])
    return float(indices @ (pz / pz.sum() - tz / tz.sum())) if pz.any() and tz.any() else 0.0


def _sample_ranks(scan: Volume, centroid: np.ndarray, semi_axes: np.ndarray) -> np.ndarray:
    """Sample the surroundings of the gland, as ranks from -0.5 to 0.5 in each slice. Outside the scan they are 0."""
    indices, is_inside = [], []
    for axis, offsets in enumerate((_IN_PLANE_OFFSETS, _IN_PLANE_OFFSETS, _SLICE_OFFSETS)):
        unclipped = np.rint(centroid[axis] + semi_axes[axis] * offsets).astype(int)
        indices.append(unclipped.clip(scan.content[axis].start, scan.content[axis].stop - 1))
        is_inside.append(unclipped == indices[-1])
    samples = scan.lps.array[np.ix_(*indices)]
    valid = np.outer(is_inside[0], is_inside[1])
    ranks = np.zeros(samples.shape)
    for index in range(len(_SLICE_OFFSETS)):
        values = samples[valid, index]
        ordered = np.sort(values)
        mid_ranks = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2
        ranks[valid, index] = mid_ranks / len(values) - 0.5
    return ranks


@cache
def _select_region(landmark: _Landmark) -> np.ndarray:
    """Return which of the samples of `_sample_ranks` lie on `landmark`, on both sides of the body."""
    x, y, z = np.meshgrid(_IN_PLANE_OFFSETS, _IN_PLANE_OFFSETS, _SLICE_OFFSETS, indexing="ij")
    offsets = [np.abs(x) - landmark.lateral, y - landmark.posterior, z - landmark.superior]
    return np.asarray(np.abs(offsets).max(0) < _LANDMARK_RADIUS)
