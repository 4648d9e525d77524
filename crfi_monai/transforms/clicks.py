"""Correcting a result with the clicks of a DeepEdit request."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor

from crfi_monai.errors import InputError
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.io.labels import parse_region_name
from crfi_monai.labels import BACKGROUND, LABEL_VALUES, TZ, ZONES, LabelScheme
from crfi_monai.networks.click_net import REACH_MM, ClickNet
from crfi_monai.segmentation.working_grid import WorkingGrid

MAX_CLICKS = 300
FEATURES = 22
_MIN_PROBABILITY = 1e-3
_MAX_DISTANCE_MM = 15.0


class Click(NamedTuple):
    voxel: tuple[int, ...]
    label: int


def read_clicks(request: Mapping[str, Any], shape: Sequence[int]) -> list[Click]:
    """Parse `{"pz": [[i, j, k]], "tz": …, "background": …}`, with indices of the scan's file."""
    labels: dict[tuple[int, ...], int] = {}
    for key, points in request.items():
        name = str(request.get("label")) if key == "foreground" else str(key)
        region = parse_region_name(name)
        is_point_list = isinstance(points, list) and len(points) > 0 and isinstance(points[0], list)
        if region not in LABEL_VALUES and is_point_list:
            raise InputError(f"There is no label {name!r} to click for. The labels are pz, tz and background.")
        if region not in LABEL_VALUES or not points:
            continue
        for point in points if isinstance(points, list) else [points]:
            voxel = _parse_voxel(point, name, shape)
            if labels.setdefault(voxel, LABEL_VALUES[region]) != LABEL_VALUES[region]:
                raise InputError(f"Voxel {list(voxel)} was clicked for two labels. Remove one of the clicks.")
    if len(labels) > MAX_CLICKS:
        raise InputError(f"There are {len(labels)} clicks, over the limit of {MAX_CLICKS}. Paint the rest by hand.")
    return [Click(*click) for click in sorted(labels.items())]


def _parse_voxel(point: Any, name: str, shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(point, list) or len(point) != 3 or not all(isinstance(index, int | float) for index in point):
        raise InputError(f"Cannot read the {name} click {point!r}. Send a list of [i, j, k] voxel indices.")
    if not all(-0.5 < index < size - 0.5 for index, size in zip(point, shape, strict=True)):
        raise InputError(f"The {name} click {point} lies outside the image, whose size is {list(shape)}. Remove it.")
    return tuple(round(index) for index in point)


@dataclass
class ClickFeatureExtractor:
    """Computes the input of `ClickNet` from an (X, Y, Z) image and its (3, X, Y, Z) probabilities."""

    image: Tensor
    probabilities: Tensor
    spacing: np.ndarray

    @cached_property
    def scores(self) -> Tensor:
        return self.probabilities.clamp(min=_MIN_PROBABILITY).log()

    @cached_property
    def positions(self) -> Tensor:
        axes = [torch.arange(size) * step for size, step in zip(self.image.shape, self.spacing.tolist(), strict=True)]
        gland = (1 - self.probabilities[0]).sum((1, 2))
        axes[0] -= (axes[0] * gland).sum() / gland.sum().clamp(min=1e-6)
        return torch.cartesian_prod(*axes)

    @cached_property
    def features(self) -> Tensor:
        """(N, 19): scores, distances to the three boundaries, those of the adjacent slices, area and brightness."""
        labels = self.probabilities.numpy().argmax(0)
        distances = torch.from_numpy(
            np.stack([_compute_signed_distance(labels == value, self.spacing) for value in LABEL_VALUES.values()])
        )
        padded = torch.nn.functional.pad(distances, (1, 1, 0, 0), mode="replicate")
        areas = torch.from_numpy(np.count_nonzero(labels, axis=(0, 1))).float()
        inside = self.image[torch.from_numpy(labels > 0)] if areas.sum() > 1 else self.image
        image = ((self.image - inside.mean()) / (2 * inside.std() + 1e-6)).numpy()
        maps = [
            *(self.scores / 3 + 1),
            *self.probabilities,
            *distances,
            *padded[..., :-2],
            *padded[..., 2:],
            (areas / areas.max().clamp(min=1)).expand_as(self.image),
            (torch.gradient(areas)[0] / areas.max().clamp(min=1) if len(areas) > 1 else areas * 0).expand_as(
                self.image
            ),
            *(torch.from_numpy(ndimage.gaussian_filter(image, (width, width, 0))) for width in (0.7, 2.5)),
        ]
        return torch.stack(maps).flatten(1).T.float()

    def score_changes(self, network: ClickNet, clicks: Sequence[Click]) -> Tensor:
        """Return the (3, X, Y, Z) change of the scores for `clicks`, whose voxels index `image`."""
        indices = torch.tensor([np.ravel_multi_index(click.voxel, self.image.shape) for click in clicks])
        labels = torch.tensor([click.label for click in clicks])
        # The proximity to all clicks is a feature, so that two clicks do not correct the same error twice.
        proximity = torch.zeros(len(self.positions), len(LABEL_VALUES))
        for index, label in zip(indices, labels, strict=True):
            proximity[:, label] += (
                -(self.positions - self.positions[index]).square().sum(1).div(2 * 7.0**2).clamp(max=20)
            ).exp()
        features = torch.cat([self.features, proximity.clamp(max=3)], 1)
        changes: Tensor = network(features, self.positions, indices, labels)
        return changes.T.reshape(self.probabilities.shape)


def _compute_signed_distance(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return each pixel's in-plane distance to the boundary of `mask`, positive inside, clipped and compressed."""
    distance = np.where(mask, _MAX_DISTANCE_MM, -_MAX_DISTANCE_MM).astype(np.float32)
    for index in np.flatnonzero(mask.any((0, 1)) & ~mask.all((0, 1))):
        inside, outside = (
            ndimage.distance_transform_edt(part, spacing[:2]) for part in (mask[..., index], ~mask[..., index])
        )
        distance[..., index] = np.clip(inside - outside, -_MAX_DISTANCE_MM, _MAX_DISTANCE_MM)
    return np.asarray(np.arcsinh(distance / 2) / 2)


class ApplyClicksd(MapTransform):
    """Correct (1 + classes, X, Y, Z) probabilities near a request's clicks, and list those under `applied_clicks`.

    The clicks are under `pz`, `tz` and `background`. Any further class is corrected as a part of the TZ, and keeps
    its fraction of it.

    Args:
        weights: the click network's file.
        classes: the model's classes, which must include `pz` and `tz` if there are clicks.
        keys: the probabilities.
        image_key: the intensities on the working grid.
        grid_key: where `ToWorkingGridd` stored the `WorkingGrid`.
    """

    def __init__(
        self,
        weights: str | Path,
        classes: Sequence[str] = ZONES,
        *,
        keys: KeysCollection = "pred",
        image_key: str = "image",
        grid_key: str = "grid",
    ) -> None:
        super().__init__(keys)
        self.scheme = LabelScheme(tuple(classes))
        self.image_key, self.grid_key = image_key, grid_key
        self.network = ClickNet(FEATURES)
        self.network.load_state_dict(load_file(Path(weights)))

    def __call__(self, data: Mapping[Any, Any]) -> dict[Hashable, Any]:
        grid: WorkingGrid = data[self.grid_key]
        clicks = read_clicks(data, grid.scan.array.shape)
        if not clicks:
            return dict(data)
        if not self.scheme.has_zones:
            raise InputError(f"Clicks correct PZ and TZ, and this model outlines {', '.join(self.scheme.classes)}.")
        values = [BACKGROUND, *(self.scheme.get_structure(name).values[0] for name in ZONES)]
        result = {**data, "applied_clicks": [Click(click.voxel, values[click.label]) for click in clicks]}
        indices = np.round([grid.to_working_index(click.voxel) for click in clicks])
        voxels = np.clip(indices, 0, np.subtract(grid.shape, 1)).astype(int)
        for key in self.key_iterator(data):
            result[key] = probabilities = data[key].cpu().clone()
            region = (probabilities[0] < 0.5).numpy()
            region[tuple(voxels.T)] = True
            box = compute_bounding_box(region, tuple(np.ceil(REACH_MM / grid.spacing).astype(int).tolist())) or ()
            offsets = voxels - [span.start for span in box]
            local_clicks = [Click(tuple(offset), click.label) for offset, click in zip(offsets, clicks, strict=True)]
            self._correct(
                probabilities[:, *box], values, data[self.image_key][0][box].cpu(), grid.spacing, local_clicks
            )
        return result

    @torch.no_grad()
    def _correct(
        self, probabilities: Tensor, values: list[int], image: Tensor, spacing: np.ndarray, clicks: Sequence[Click]
    ) -> None:
        """Change `probabilities` in place. `values` are their channels of background, PZ and TZ."""
        others = [value for value in range(len(probabilities)) if value not in values]
        zones = probabilities[values]
        zones[TZ] += probabilities[others].sum(0)
        fractions = probabilities[others] / zones[TZ].clamp(min=_MIN_PROBABILITY)
        extractor = ClickFeatureExtractor(image, zones, spacing)
        changes = extractor.score_changes(self.network, clicks)
        corrected = torch.where(changes.any(0), (extractor.scores + changes).softmax(0), zones)
        probabilities[others] = fractions * corrected[TZ]
        corrected[TZ] *= 1 - fractions.sum(0)
        probabilities[values] = corrected
