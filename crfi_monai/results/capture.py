"""The frames of the secondary capture: axial slices around the gland, with contours and captions."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crfi_monai.io import Volume
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import LabelScheme
from crfi_monai.results.visualization import to_grey

_PANEL_PIXELS = 384
_MIN_PANEL_MM = 96
_MARGIN_MM = 12
_MAX_FRAME_COUNT = 48
_FONT_SIZE = 13
_LINE_PIXELS = 16
_LINE_LENGTH = 56
_WHITE = (255, 255, 255)
_WARNING_COLOUR = (255, 110, 110)

type Caption = tuple[str, tuple[int, int, int]]


def render_capture_frames(
    scan: Volume, mask: Volume, scheme: LabelScheme, values: Mapping[str, float], notice: str, flags: Sequence[str]
) -> np.ndarray:
    """Return `uint8` RGB frames (frames, rows, columns, 3) from apex to base, with the patient's left on the right.

    Args:
        scan: the scan.
        mask: the label map on its grid.
        scheme: the classes of `mask`.
        values: the rounded numbers by column of `measurements.csv`.
        notice: the first caption.
        flags: the messages of the quality flags.
    """
    labels, spacing = mask.lps.array, mask.lps.spacing[:2]
    box = compute_bounding_box(labels > 0) or tuple(slice(0, size) for size in labels.shape)
    start, stop = np.array([(span.start, span.stop) for span in box[:2]]).T
    half_size = max(_MIN_PANEL_MM, ((stop - start) * spacing).max() + 2 * _MARGIN_MM) / spacing / 2
    extent = (*((start + stop) / 2 - half_size).tolist(), *((start + stop) / 2 + half_size).tolist())

    def magnify(array: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.ascontiguousarray(array.T))
        return np.asarray(
            image.transform((_PANEL_PIXELS,) * 2, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR)
        )

    all_indices = range(max(box[2].start - 1, 0), min(box[2].stop + 1, labels.shape[2]))
    indices = all_indices[:: -(-len(all_indices) // _MAX_FRAME_COUNT)]
    # One window for all frames. `to_grey` takes its percentiles from every second row and column.
    grey = to_grey(np.stack([magnify(scan.lps.array[..., index].astype(np.float32)) for index in indices], axis=2))
    font = ImageFont.load_default(_FONT_SIZE)
    footer = _render_captions(_list_captions(scheme, values, notice, flags), font)
    frames = []
    for position, index in enumerate(indices):
        rgb = np.stack([grey[..., position]] * 3, axis=2)
        for structure in reversed(scheme.class_structures):
            if (selected := structure.select(labels[..., index])).any():
                rgb[_find_boundary(magnify(selected.astype(np.uint8) * 255) > 127)] = structure.colour
        panel = Image.fromarray(rgb)
        draw = ImageDraw.Draw(panel)
        draw.text((4, _PANEL_PIXELS // 2), "R", _WHITE, font)
        draw.text((_PANEL_PIXELS - 12, _PANEL_PIXELS // 2), "L", _WHITE, font)
        frames.append(np.vstack([np.asarray(panel), footer]))
    return np.stack(frames)


def _find_boundary(inside: np.ndarray) -> np.ndarray:
    """Return the pixels of `inside` that are within two pixels of its outside."""
    padded = np.pad(inside, 2)
    return inside & ~(padded[4:, 2:-2] & padded[:-4, 2:-2] & padded[2:-2, 4:] & padded[2:-2, :-4])


def _list_captions(
    scheme: LabelScheme, values: Mapping[str, float], notice: str, flags: Sequence[str]
) -> list[Caption]:
    captions = [(notice, _WHITE)]
    for structure in scheme.structures:
        volume, low, high = (values.get(f"{structure.name}_ml{suffix}") for suffix in ("", "_low", "_high"))
        text = f"{structure.title}: not measured" if volume is None else f"{structure.title}: {volume} mL"
        text += "" if low is None else f" (90% interval {low} to {high})"
        captions.append((text, structure.colour if structure in scheme.class_structures else _WHITE))
    return [*captions, *((f"FLAGGED: {flag}", _WARNING_COLOUR) for flag in flags)]


def _render_captions(captions: Sequence[Caption], font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> np.ndarray:
    lines = [(line, colour) for text, colour in captions for line in textwrap.wrap(text, _LINE_LENGTH)]
    image = Image.new("RGB", (_PANEL_PIXELS, (len(lines) + 1) * _LINE_PIXELS))
    for index, (line, colour) in enumerate(lines):
        ImageDraw.Draw(image).text((6, (index + 0.5) * _LINE_PIXELS), line, colour, font)
    return np.asarray(image)
