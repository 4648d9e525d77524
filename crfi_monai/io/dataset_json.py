"""The `dataset.json` of the Medical Segmentation Decathlon and of nnU-Net."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from crfi_monai.errors import InputError


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if there is no such file. Callers must not modify it."""
    if not path.is_file():
        return {}
    status = path.stat()
    return _parse_json_object(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _parse_json_object(path: Path, _modified_ns: int, _size: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({error}). Correct it.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a JSON {type(content).__name__}. Expected an object.")
    return content


def read_channel_names(image_directory: Path) -> dict[int, str]:
    """Return the name of each channel of the images in `image_directory`, or nothing without a `dataset.json`."""
    path = image_directory / "dataset.json"
    if image_directory.absolute().name.lower().startswith("images") and not path.is_file():
        path = image_directory.absolute().parent / "dataset.json"
    content = read_json_object(path)
    channels = content.get("channel_names") or content.get("modality") or {}
    if isinstance(channels, str):
        channels = [channels]
    if isinstance(channels, list):
        channels = {str(index): name for index, name in enumerate(channels)}
    if not isinstance(channels, dict) or not all(key.strip().isdecimal() for key in channels):
        raise InputError(f'{path}: cannot read its channels. Write "channel_names": {{"0": "T2", "1": "ADC"}}.')
    return {int(key): str(name) for key, name in channels.items()}
