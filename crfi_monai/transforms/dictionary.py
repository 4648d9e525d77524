"""The transforms of a bundle's `preprocessing` and `postprocessing`: MONAI adapters of `crfi_monai.segmentation`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from crfi_monai.io import as_volume
from crfi_monai.segmentation.postprocessing import compute_native_mask, keep_gland
from crfi_monai.segmentation.preprocessing import build_network_input
from crfi_monai.segmentation.working_grid import WorkingGrid


class LoadScand(MapTransform):
    """Turn each of `keys`, a path or an image object, into a `Volume`, with its geometry under `KEY_meta_dict`."""

    def __init__(self, keys: KeysCollection = "image", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result[key] = scan = as_volume(data[key])
            # MONAI Label writes its result with these two entries.
            result[f"{key}_meta_dict"] = {"spatial_shape": scan.array.shape, "original_affine": scan.affine}
        return result


class ToWorkingGridd(MapTransform):
    """Turn each of `keys`, a `Volume`, into a (C, X, Y, Z) tensor from 0 to 1 on the first one's working grid.

    Args:
        spacing: the in-plane pixel size in mm.
        thickness: the slice spacing in mm. The default is the scan's own.
        contrasts: further channels of the first key, which are read from files beside its own.
        keys: the T2, then any other images of the same patient.
        grid_key: where the `WorkingGrid` is stored.
        allow_missing_keys: do not raise an exception if a key is missing.
    """

    def __init__(
        self,
        spacing: float,
        thickness: float | None = None,
        contrasts: Sequence[str] = (),
        *,
        keys: KeysCollection = "image",
        grid_key: str = "grid",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.spacing, self.thickness, self.contrasts, self.grid_key = spacing, thickness, contrasts, grid_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for index, key in enumerate(self.key_iterator(data)):
            if index == 0:
                result[self.grid_key] = grid = WorkingGrid(data[key], self.spacing, self.thickness)
                result[key] = torch.from_numpy(build_network_input(grid, self.contrasts))
            else:
                result[key] = torch.from_numpy(grid.resample_contrast(data[key]))
        return result


class KeepOneGlandd(MapTransform):
    """Reduce each of `keys`, (C, X, Y, Z) probabilities, to one gland."""

    def __init__(self, keys: KeysCollection = "pred", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result[key] = torch.from_numpy(keep_gland(torch.as_tensor(data[key]).numpy(force=True)))
        return result


class ToNativeGridd(MapTransform):
    """Turn each of `keys`, (C, X, Y, Z) probabilities, into a (1, I, J, K) `uint8` mask on the scan's grid.

    Args:
        keys: the probabilities. Those of the first key are kept under `probabilities`.
        grid_key: where `ToWorkingGridd` stored the `WorkingGrid`.
        allow_missing_keys: do not raise an exception if a key is missing.
    """

    def __init__(self, keys: KeysCollection = "pred", grid_key: str = "grid", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.grid_key = grid_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for index, key in enumerate(self.key_iterator(data)):
            probabilities = torch.as_tensor(data[key]).cpu()
            mask = compute_native_mask(probabilities.numpy(force=True), data[self.grid_key])
            for click in data.get("applied_clicks", ()):
                mask[click.voxel] = click.label
            result[key] = mask[None]
            if index == 0:
                result["probabilities"] = probabilities
        return result
