"""Finding the gland in a scan, and running the network on a window around it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.segmentation.components import Component, find_components, shift_box
from crfi_monai.segmentation.working_grid import Box

type SliceProbabilities = dict[int, np.ndarray]
"""Foreground probabilities (classes, X, Y) by slice index."""
type SlicePredictor = Callable[[np.ndarray, Sequence[int]], SliceProbabilities]
"""Runs a network on the given slices of a (contrasts, X, Y, Z) image. It may return further slices too."""

_SEARCH_STEP = 3
_WINDOW_STRIDE = 16
_WINDOW_GROWTH = 32
_MARGIN_PIXELS = 12
_TAPER_PIXELS = 4
_CONFIDENT_VOXEL_COUNT = 1000
_CONFIDENT_DICE = 0.9
# The peak foreground probability above which a slice's neighbours are predicted, and above which it is mirrored.
_EXTENSION_PROBABILITY = 0.1
_MIRROR_PROBABILITY = 0.25
# The relative difference in uncertainty over which a slice changes from not mirrored to mirrored.
_MIRROR_TRANSITION = 0.05


@dataclass(frozen=True)
class GlandLocalizer:
    """Computes class probabilities around the gland, wherever it is in the field of view.

    A search on every third slice finds the gland. The network then runs on a window around it, on each slice next to
    one with foreground. The window grows until the gland touches none of its sides.

    Args:
        window: the minimum width of the window in pixels, as in training.
        mirror: average the probabilities with those of the left-right mirror image.
        skip_empty: search the centre of the image first, and skip slices that are far from any foreground.
        max_mirrored_slices: mirror only this many slices, the most uncertain ones. None mirrors all with foreground.
    """

    window: int
    mirror: bool = True
    skip_empty: bool = True
    max_mirrored_slices: int | None = None

    def __post_init__(self) -> None:
        count = self.max_mirrored_slices
        if count is not None and not (type(count) is int and count >= 0):
            raise InputError(f"max_mirrored_slices must be an integer of at least 0, or null, got {count!r}.")

    def predict_probabilities(self, image: np.ndarray, predict_slices: SlicePredictor) -> np.ndarray:
        """Map a (contrasts, X, Y, Z) `image` to (1 + classes, X, Y, Z) probabilities, background first."""
        shape = image.shape[1:]
        step = _SEARCH_STEP if shape[2] >= 3 * _SEARCH_STEP else 1
        searched = range((shape[2] - 1) % step // 2, shape[2], step)
        search_window, coarse, gland = self._search(image, searched, predict_slices)
        # Slice-major memory order, like the working grid's, makes per-slice operations contiguous.
        result = np.zeros((1 + len(coarse[searched[0]]), shape[2], *shape[:2]), np.float32).transpose(0, 2, 3, 1)
        result[0] = 1
        if gland is None:
            return result
        window = self._fit_window(shift_box(gland.box[:2], search_window), shape)
        seeds = set(searched if self.skip_empty else range(shape[2]))
        while True:
            known = dict(coarse) if window == search_window else {}
            foreground = self._predict_window(image[:, *window], seeds, known, predict_slices)
            components = find_components(foreground)
            grown = _grow_window(window, components[0].box, shape) if components else window
            if grown == window:
                break
            window = grown
        _taper_borders(foreground, window, shape)
        result[1:, *window] = foreground
        result[0][window] -= foreground.sum(0)
        return result

    def _search(
        self, image: np.ndarray, indices: range, predict_slices: SlicePredictor
    ) -> tuple[Box, SliceProbabilities, Component | None]:
        """Return the window that was searched, its probabilities, and the gland among the slices `indices`."""

        def search_window(window: Box) -> tuple[Box, SliceProbabilities, Component | None]:
            coarse = predict_slices(image[:, *window], indices)
            components = find_components(_stack_slices(coarse[index] for index in indices))
            return window, coarse, components[0] if components else None

        shape = image.shape[1:]
        if self.skip_empty and shape[0] * shape[1] > 1.5 * self.window**2:
            window, coarse, gland = search_window(self._fit_window([slice(n // 2, n // 2) for n in shape], shape))
            if gland and gland.voxel_count >= _CONFIDENT_VOXEL_COUNT and gland.confidence >= _CONFIDENT_DICE:
                return window, coarse, gland
        return search_window((slice(0, shape[0]), slice(0, shape[1])))

    def _predict_window(
        self, crop: np.ndarray, seeds: set[int], known: SliceProbabilities, predict_slices: SlicePredictor
    ) -> np.ndarray:
        """Predict the slices `seeds`, then the neighbours of each slice with foreground. `known` ones are reused."""
        slice_count = crop.shape[3]
        peaks: dict[int, float] = {}
        pending = seeds
        while pending:
            if missing := sorted(pending - known.keys()):
                known |= predict_slices(crop, missing)
            peaks |= {index: known[index].sum(0).max() for index in pending}
            neighbours = {
                index + step for index in pending if peaks[index] > _EXTENSION_PROBABILITY for step in (-1, 1)
            }
            pending = neighbours & (set(range(slice_count)) - peaks.keys())
        occupied = [index for index in sorted(peaks) if peaks[index] > _MIRROR_PROBABILITY or not self.skip_empty]
        if self.mirror and (weights := self._compute_mirror_weights({index: known[index] for index in occupied})):
            mirrored = predict_slices(crop[:, ::-1], sorted(weights))
            for index, weight in weights.items():
                known[index] = (1 - weight) * known[index] + weight * mirrored[index][:, ::-1]
        empty = np.zeros_like(known[min(peaks)])
        return _stack_slices(known.get(index, empty) for index in range(slice_count))

    def _compute_mirror_weights(self, slices: SliceProbabilities) -> dict[int, float]:
        """Return the weight, up to one half, of the mirrored prediction of each slice that needs one.

        The weight falls to 0 towards the first slice that is left out, so that a near tie cannot change the result.
        """
        if self.max_mirrored_slices is None or len(slices) <= self.max_mirrored_slices:
            return dict.fromkeys(slices, 0.5)
        uncertainties = {index: float((values * (1 - values)).sum()) for index, values in slices.items()}
        cutoff = sorted(uncertainties.values(), reverse=True)[self.max_mirrored_slices]
        return {
            index: min(1.0, (1 - cutoff / uncertainty) / _MIRROR_TRANSITION) / 2
            for index, uncertainty in uncertainties.items()
            if uncertainty > cutoff
        }

    def _fit_window(self, gland: Sequence[slice], shape: Sequence[int]) -> Box:
        """Return an in-plane window of at least `window` pixels around `gland`.

        It is centred in `shape` unless `gland` is within `_MARGIN_PIXELS` of its edge. It then shifts by a multiple of
        `_WINDOW_STRIDE`, so that a small change of the search result rarely changes it.
        """
        spans = []
        for span, size in zip(gland[:2], shape[:2], strict=True):
            required = _WINDOW_STRIDE * math.ceil((span.stop - span.start + 2 * _MARGIN_PIXELS) / _WINDOW_STRIDE)
            width = min(size, max(self.window, required))
            start = (size - width) // 2
            if min(span.start - start, start + width - span.stop) < _MARGIN_PIXELS:
                start += _WINDOW_STRIDE * round((span.start + span.stop - size) / (2 * _WINDOW_STRIDE))
            start = min(max(0, start), size - width)
            spans.append(slice(start, start + width))
        return tuple(spans)


def gather_slabs(image: np.ndarray, indices: Sequence[int], context: int) -> np.ndarray:
    """Stack slices with their neighbours. The first and last slices of the image are repeated where needed.

    Args:
        image: (contrasts, X, Y, Z).
        indices: N slice indices.
        context: the number of neighbours on each side.

    Returns:
        A contiguous (N, contrasts, 2 · context + 1, X, Y) array.
    """
    slabs = np.empty((len(indices), len(image), 2 * context + 1, *image.shape[1:3]), np.float32)
    for slab, index in zip(slabs, indices, strict=True):
        for position, neighbour in enumerate(range(index - context, index + context + 1)):
            slab[:, position] = image[..., min(max(neighbour, 0), image.shape[3] - 1)]
    return slabs


def _stack_slices(slices: Iterable[np.ndarray]) -> np.ndarray:
    return np.stack(list(slices), 1).transpose(0, 2, 3, 1)


def _grow_window(window: Box, gland: Box, shape: Sequence[int]) -> Box:
    """Extend each side of `window` that `gland`, a box within it, comes closer to than `_TAPER_PIXELS`."""
    spans = []
    for span, inner, size in zip(window, gland[:2], shape[:2], strict=True):
        start = span.start - _WINDOW_GROWTH * (inner.start < _TAPER_PIXELS)
        stop = span.stop + _WINDOW_GROWTH * (inner.stop > span.stop - span.start - _TAPER_PIXELS)
        spans.append(slice(max(0, start), min(size, stop)))
    return tuple(spans)


def _taper_borders(foreground: np.ndarray, window: Box, shape: Sequence[int]) -> None:
    """Ramp `foreground` down in place towards each side of `window` inside the image, to avoid a step there."""
    ramp = np.arange(1, _TAPER_PIXELS + 1, dtype=np.float32) / (_TAPER_PIXELS + 1)
    for axis, span in enumerate(window):
        lines = np.moveaxis(foreground, 1 + axis, -1)
        if span.start > 0:
            lines[..., :_TAPER_PIXELS] *= ramp
        if span.stop < shape[axis]:
            lines[..., -_TAPER_PIXELS:] *= ramp[::-1]
