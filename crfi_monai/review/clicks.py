"""Applying the click network to a finished mask, which may have been edited and may have any label scheme."""

from pathlib import Path

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy import ndimage, special

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import BACKGROUND, LABEL_VALUES, PZ, TZ, LabelScheme
from crfi_monai.networks.click_net import REACH_MM
from crfi_monai.segmentation.working_grid import WorkingGrid
from crfi_monai.transforms.clicks import ApplyClicksd, Click

# The pixel size on which the click network was trained.
_SPACING_MM = 0.85
# How a class's score decreases outside its region. Softer boundaries gained less Dice per click on training scans.
_SCORE_PER_MM = 3.0
_MAX_DISTANCE_MM = 2.5
# A voxel whose probabilities change by less keeps its label, so resampling does not alter the rest of the mask.
_MIN_PROBABILITY_CHANGE = 0.1
_CHANNEL_NAMES = {channel: name for name, channel in LABEL_VALUES.items()}


class MaskClickCorrector:
    """Corrects a mask with the click network in `weights_path`."""

    def __init__(self, weights_path: Path) -> None:
        self._apply_clicks = ApplyClicksd(str(weights_path))

    def correct_mask(
        self, scan: Volume, mask: Volume, scheme: LabelScheme, voxel: tuple[int, int, int], label: int
    ) -> Volume:
        """Return `mask` in LPS axis order, corrected around `voxel`.

        Args:
            scan: the T2 image.
            mask: on the grid of `scan`.
            scheme: the meaning of the values of `mask`.
            voxel: the clicked index in LPS axis order.
            label: the value that `voxel` should have.
        """
        labels = mask.lps.array.copy("F")
        channel_values = _assign_channels(scheme, label, int(labels[voxel]))
        value_channels = np.full(len(scheme.classes) + 1, TZ, np.uint8)
        for channel, value in channel_values.items():
            value_channels[value] = channel

        box = _compute_input_box(mask.lps, voxel)
        origin = [span.start for span in box]
        crop = Volume(scan.lps.array[box], scan.lps.affine @ from_matvec(np.eye(3), origin), scan.source)
        channels = value_channels[labels[box]]
        click = Click(tuple(np.subtract(voxel, origin).tolist()), int(value_channels[label]))
        corrected_channels = self._correct_channels(crop, channels, click)
        for channel, value in channel_values.items():
            labels[box][(corrected_channels == channel) & (channels != channel)] = value
        labels[voxel] = label
        return mask.lps.with_array(labels)

    def _correct_channels(self, scan: Volume, channels: np.ndarray, click: Click) -> np.ndarray:
        """Return a corrected copy of `channels`, a mask of the network's own classes. `scan` is in LPS axis order."""
        grid = WorkingGrid(scan, _SPACING_MM)
        before = _estimate_probabilities(grid, channels)
        data = {"grid": grid, "image": torch.from_numpy(grid.resample_scan()), "pred": torch.from_numpy(before)}
        after = self._apply_clicks({**data, _CHANNEL_NAMES[click.label]: [list(click.voxel)]})["pred"].numpy()
        box, maps = grid.to_native(np.stack([*after, np.abs(after - before).max(0)]))
        is_changed = maps[-1] > _MIN_PROBABILITY_CHANGE
        corrected = channels.copy()
        corrected[box][is_changed] = maps[:-1, is_changed].argmax(0)
        corrected[click.voxel] = click.label
        # A change that is not connected to the click is a stray island, which the user may overlook.
        is_changed = corrected != channels
        is_changed[click.voxel] = True
        components, _ = ndimage.label(is_changed, np.ones((3, 3, 3)))
        return np.where(components == components[click.voxel], corrected, channels)


def _compute_input_box(mask: Volume, voxel: tuple[int, int, int]) -> tuple[slice, ...]:
    """Return the box around the gland, which the network's features describe, and around the reach of the click."""
    region = mask.array > 0
    radii = np.ceil(REACH_MM / mask.spacing).astype(int).tolist()
    region[*(slice(max(0, index - radius), index + radius + 1) for index, radius in zip(voxel, radii, strict=True))] = (
        True
    )
    return compute_bounding_box(region, (1, 1, 1)) or ()


def _assign_channels(scheme: LabelScheme, clicked_value: int, current_value: int) -> dict[int, int]:
    """Return the mask value that each of the network's channels stands for during one click.

    The network knows the background, PZ and TZ. The TZ channel stands for `tz` or `gland`, and the PZ channel for
    another class, by preference one that the click involves. Any further class is presented as TZ.
    """
    values = dict.fromkeys((clicked_value, current_value, *range(1, len(scheme.classes) + 1)))
    foreground = [value for value in values if value != BACKGROUND]
    central = [value for value in foreground if scheme.classes[value - 1] in ("tz", "gland")]
    others = [value for value in foreground if value not in central]
    candidates = {BACKGROUND: [BACKGROUND], PZ: others, TZ: central + others[1:]}
    return {channel: channel_values[0] for channel, channel_values in candidates.items() if channel_values}


def _estimate_probabilities(grid: WorkingGrid, channels: np.ndarray) -> np.ndarray:
    """Return (3, X, Y, Z) probabilities on `grid` that decrease with the distance from each channel's region."""
    peripheral, central = (grid.resample(channels == channel) for channel in (PZ, TZ))
    working_channels = np.stack([1 - peripheral - central, peripheral, central]).argmax(0)
    distances = np.full((len(LABEL_VALUES), *grid.shape), _MAX_DISTANCE_MM, np.float32)
    for channel in np.unique(working_channels):
        distance = ndimage.distance_transform_edt(working_channels != channel, grid.spacing)
        distances[channel] = np.minimum(distance, _MAX_DISTANCE_MM)
    return np.asarray(special.softmax(-_SCORE_PER_MM * distances, axis=0))
