"""Random stacks of a few slices, read from a disk cache so that memory does not grow with the data set."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset
from tqdm import tqdm

from crfi_monai.data.cases import Case, load_case_labels
from crfi_monai.io.atomic import atomic_path
from crfi_monai.labels import ZONES

_SLICES_BEYOND_GLAND = 3
_MINIMUM_MARGIN = (12, 12, 2)
# Partial labels append the fraction of each voxel whose class is unknown, and the fraction that is ignored.
_PARTIAL_CHANNELS = 2


@dataclass(frozen=True)
class _CachedCase:
    """The cache files of a case, and its gland's first and last index on each axis (2, 3)."""

    complete_path: Path
    partial_path: Path | None
    gland_bounds: np.ndarray


class SlabDataset(Randomizable, Dataset[dict[str, Any]]):
    """Passes `slab` (C, X, Y, Z: the intensities, then each class's fraction) through `transform`.

    If any case is partially labelled, every `label` has the partial layout of `DiceCrossEntropyLoss`. Each data set is
    sampled in proportion to the square root of its size, so that a large one does not dominate a small one.

    Args:
        data: the labelled cases.
        preprocessing: the bundle's transform from a scan to its working grid, which runs once per case.
        transform: the augmentation, which returns `image` and `label`.
        size: the slab's size in voxels, including a margin for the augmentation's rotation and scaling.
        slabs_per_case: the length of an epoch, divided by the number of cases.
        anywhere: the fraction of slabs that are centred on a random voxel instead of the gland.
        classes: the names of the classes.
        device: where `transform` runs. Any other than the CPU needs a loader without workers.
    """

    def __init__(
        self,
        data: Sequence[Case],
        preprocessing: Callable[[dict[str, Any]], Any],
        transform: Compose,
        size: Sequence[int],
        slabs_per_case: int,
        anywhere: float,
        classes: Sequence[str] = ZONES,
        device: torch.device | str = "cpu",
    ) -> None:
        self.data = data
        self.preprocessing = preprocessing
        self.transform = transform
        self.size = np.array(size)
        self.slabs_per_case = slabs_per_case
        self.anywhere = anywhere
        self.classes = classes
        self.device = device
        self.cached: list[_CachedCase] = []
        self.has_partial_labels = False

    def __len__(self) -> int:
        # MONAI builds a trainer without any data to check a bundle, and a loader refuses length 0.
        return max(1, len(self.data)) * self.slabs_per_case

    @cached_property
    def case_indices(self) -> list[int]:
        """The index into `data` of each slab of an epoch."""
        datasets = defaultdict(list)
        for index, case in enumerate(self.data):
            datasets[case.get("dataset")].append(index)
        weights = np.sqrt([len(indices) for indices in datasets.values()])
        counts = np.diff(np.round(len(self) * weights.cumsum() / weights.sum()).astype(int), prepend=0)
        groups = zip(datasets.values(), counts, strict=True)
        return [int(index) for indices, count in groups for index in np.resize(indices, count)]

    def cache_in(self, directory: Path) -> None:
        """Write the cases that `directory` lacks, and locate each gland."""
        self.cached = []
        for index, case in enumerate(tqdm(self.data, "Caching", unit="case", disable=None, leave=False)):
            complete_path, partial_path = directory / f"{index}.npy", directory / f"{index}_partial.npy"
            if not complete_path.exists() and not partial_path.exists():
                channels, is_partial = self._resample_case(case)
                _save_array(channels, partial_path if is_partial else complete_path)
            if is_partial := partial_path.exists():
                fractions = np.load(partial_path, mmap_mode="r")[-len(self.classes) - _PARTIAL_CHANNELS : -1]
            else:
                fractions = np.load(complete_path, mmap_mode="r")[-len(self.classes) :]
            gland = np.argwhere((fractions > 0).any(0))
            bounds = np.array([gland.min(0), gland.max(0)])
            self.cached.append(_CachedCase(complete_path, partial_path if is_partial else None, bounds))
        self.has_partial_labels = any(case.partial_path for case in self.cached)

    def assign_classes(self, predict_odds: Callable[[Tensor], Tensor]) -> int:
        """Divide each gland-only label among the classes, and return the number of such cases.

        Args:
            predict_odds: maps an image (contrasts, X, Y, Z) to class probabilities (classes, X, Y, Z) that sum to 1.
        """
        case_count = 0
        for case in self.cached:
            if case.partial_path is None:
                continue
            channels = torch.from_numpy(np.load(case.partial_path)).float()
            image, unassigned, ignored = channels[: -len(self.classes) - _PARTIAL_CHANNELS], *channels[-2:]
            if unassigned.any() and not ignored.any():
                # The network sees about as much around the gland as it does in training.
                margin = np.maximum((self.size * 2 // 3 - np.ptp(case.gland_bounds, axis=0)) // 2, _MINIMUM_MARGIN)
                bounds = np.maximum(case.gland_bounds[0] - margin, 0), case.gland_bounds[1] + margin + 1
                box = (slice(None), *map(slice, *bounds))
                fractions = unassigned.repeat(len(self.classes), 1, 1, 1)
                fractions[box] *= predict_odds(image[box])
                _save_array(torch.cat([image, fractions]).numpy(), case.complete_path)
                case_count += 1
        return case_count

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> "SlabDataset":
        super().set_random_state(seed, state)
        self.transform.set_random_state(int(self.R.randint(2**31)))
        return self

    def __getitem__(self, index: int) -> dict[str, Any]:
        case = self.cached[self.case_indices[index]]
        # `assign_classes` may have completed the label in another process, so the file system decides.
        if case.partial_path is not None and not case.complete_path.exists():
            slab = self._crop_slab(case.partial_path, case.gland_bounds)
            sample = dict(self.transform({"slab": slab.nan_to_num(0)}))
            is_unannotated = slab[-len(sample["label"]) :, :1, :1, :1].isnan()
            return sample | {"label": sample["label"].masked_fill(is_unannotated, torch.nan)}
        sample = dict(self.transform({"slab": self._crop_slab(case.complete_path, case.gland_bounds)}))
        if self.has_partial_labels:
            sample["label"] = functional.pad(sample["label"], (0, 0, 0, 0, 0, 0, 0, _PARTIAL_CHANNELS))
        return sample

    def _crop_slab(self, path: Path, gland_bounds: np.ndarray) -> Tensor:
        stored = np.load(path, mmap_mode="r")
        shape = np.array(stored.shape[1:])
        if self.R.random() < self.anywhere:
            centre = self.R.randint(shape)
        else:
            centre = gland_bounds.sum(0) // 2
            lowest, highest = gland_bounds[0, 2] - _SLICES_BEYOND_GLAND, gland_bounds[1, 2] + _SLICES_BEYOND_GLAND
            centre[2] = self.R.randint(max(0, lowest), min(shape[2] - 1, highest) + 2)
        start = centre - self.size // 2
        low, high = np.maximum(start, 0), np.minimum(start + self.size, shape)
        slab = torch.from_numpy(np.array(stored[(slice(None), *map(slice, low, high))])).to(self.device).float()
        padding = np.stack([low - start, start + self.size - high], axis=1)[::-1].flatten()
        return functional.pad(slab, padding.tolist(), mode="replicate") if padding.any() else slab

    def _resample_case(self, case: Case) -> tuple[np.ndarray, bool]:
        """Return a case's channels on its working grid, and whether they have the partial layout."""
        scan, labels = load_case_labels(case, self.classes)
        prepared = self.preprocessing({"image": scan})
        grid, mask = prepared["grid"], labels.volume.array
        is_gland_only = labels.gland_only and len(self.classes) > 1
        unannotated = [] if labels.gland_only else [name for name in self.classes if name not in labels.annotated]
        empty = np.zeros(grid.shape, np.float32)
        if is_gland_only:
            channels = [*[empty] * len(self.classes), grid.resample(mask > 0)]
        else:
            channels = [
                empty + np.nan if name in unannotated else grid.resample(mask == value)
                for value, name in enumerate(self.classes, 1)
            ]
        is_partial = is_gland_only or bool(unannotated) or labels.ignored is not None
        if is_partial:
            channels += [] if is_gland_only else [empty]
            channels.append(empty if labels.ignored is None else grid.resample(labels.ignored))
        return np.stack([*np.asarray(prepared["image"]), *channels]), is_partial


def _save_array(channels: np.ndarray, path: Path) -> None:
    with atomic_path(path) as partial:
        np.save(partial, channels.astype(np.float16))
