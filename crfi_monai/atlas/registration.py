"""Registration of an atlas to a scan with elastix: multi-resolution affine, then B-spline, in millimetres."""

from dataclasses import dataclass
from typing import Any

import itk
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from crfi_monai.atlas.matching import Atlas, Match

_VOLUME_RATIO_RANGE = (0.25, 4.0)
_SHARED_PARAMETERS = {
    "Metric": "AdvancedMattesMutualInformation",
    "NumberOfResolutions": 2,
    "ImagePyramidSchedule": (3, 3, 1, 1, 1, 1),
    "ImageSampler": "RandomSparseMask",
    "NumberOfSpatialSamples": 2000,
    "RequiredRatioOfValidSamples": 0.1,
    "ASGDParameterEstimationMethod": "DisplacementDistribution",
    "NumberOfSamplesForExactGradient": 5000,
    "WriteResultImage": "false",
}
_STAGE_PARAMETERS: dict[str, dict[str, Any]] = {
    "affine": {"MaximumNumberOfIterations": 100, "AutomaticTransformInitialization": "false"},
    "bspline": {
        "Registration": "MultiResolutionRegistration",
        "MaximumNumberOfIterations": 120,
        "FinalGridSpacingInPhysicalUnits": 20,
        "GridSpacingSchedule": (2, 1),
    },
}


class RegistrationError(RuntimeError):
    """elastix failed, or its result is implausible."""


@dataclass
class WarpedAtlas:
    """The maps (3, …) of a registered atlas, on the region `box` of a scan's grid."""

    box: tuple[slice, ...]
    maps: Tensor

    def pad_to(self, shape: tuple[int, ...]) -> Tensor:
        padded = torch.zeros(len(self.maps), *shape)
        padded[(slice(None), *self.box)] = self.maps
        return padded


def register_atlas(contrast: np.ndarray, atlas: Atlas, match: Match) -> WarpedAtlas:
    """Register `atlas` to a scan.

    Args:
        contrast: the scan (X, Y, Z) after `normalize_local_contrast`, at the spacing of `atlas`.
        atlas: the moving case.
        match: the initial position and scale.

    Raises:
        RegistrationError: if elastix fails, or the gland's volume changes by a ratio outside `_VOLUME_RATIO_RANGE`.
    """
    spacing = atlas.spacing
    moving_spacing, moving_origin = spacing * match.scale, match.centre - atlas.centre * match.scale
    start = np.maximum(0, np.floor(moving_origin / spacing)).astype(int)
    moving_end = moving_origin + moving_spacing * atlas.gland.shape
    stop = np.minimum(contrast.shape, np.ceil(moving_end / spacing)).astype(int)
    box = tuple(map(slice, start.tolist(), stop.tolist()))
    corner = (start * spacing - moving_origin) / moving_spacing
    mask = ndimage.affine_transform(
        atlas.context_mask.astype(np.uint8), spacing / moving_spacing, corner, tuple(stop - start), order=0
    )

    fixed = _to_itk_image(contrast[box], spacing, start * spacing)
    elastix = itk.ElastixRegistrationMethod.New(fixed, _to_itk_image(atlas.contrast, moving_spacing, moving_origin))
    elastix.SetFixedMask(_to_itk_image(mask, spacing, start * spacing))
    elastix.SetParameterObject(_create_parameters())
    elastix.SetLogToConsole(False)
    try:
        elastix.Update()
    except RuntimeError as error:
        raise RegistrationError("elastix could not register it") from error
    field = itk.transform_to_displacement_field_filter(
        elastix.GetCombinationTransform(), reference_image=fixed, use_reference_image=True
    )
    displacement = itk.array_from_image(field).transpose(2, 1, 0, 3)

    indices = corner + (np.moveaxis(np.indices(mask.shape), 0, -1) * spacing + displacement) / moving_spacing
    grid = torch.from_numpy(((2 * indices + 1) / atlas.gland.shape - 1)[..., ::-1].astype(np.float32))
    maps = functional.grid_sample(atlas.maps[None], grid[None], padding_mode="border", align_corners=False)[0]
    volume_ratio = float(maps[1:].sum() / atlas.maps[1:].sum()) / match.scale**3
    if not _VOLUME_RATIO_RANGE[0] < volume_ratio < _VOLUME_RATIO_RANGE[1]:
        raise RegistrationError(f"registration changed its gland's volume {volume_ratio:.1f}-fold")
    return WarpedAtlas(box, maps)


def _to_itk_image(array: np.ndarray, spacing: np.ndarray, origin: np.ndarray) -> Any:
    image = itk.image_from_array(np.ascontiguousarray(array.T))
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(origin.tolist())
    return image


def _create_parameters() -> Any:
    parameters = itk.ParameterObject.New()
    for stage, stage_parameters in _STAGE_PARAMETERS.items():
        entries = parameters.GetDefaultParameterMap(stage)
        for key, value in (_SHARED_PARAMETERS | stage_parameters).items():
            entries[key] = [str(part) for part in (value if isinstance(value, tuple) else [value])]
        parameters.AddParameterMap(entries)
    return parameters
