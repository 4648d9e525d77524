"""Reading and writing weights. A file is loaded completely or refused, and written atomically."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from crfi_monai.errors import InputError
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.files import check_is_content


def read_tensors(path: Path) -> Any:
    check_is_content(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, ValueError, LookupError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: is truncated, or holds more than weights. Copy it again.") from error


def write_tensors(content: Any, path: Path) -> None:
    # Given a path, torch would store the temporary name, and equal weights would give different files. Given a file
    # object, it would turn a KeyboardInterrupt during a write into a RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_path(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_weights(network: nn.Module, path: Path) -> None:
    state = read_tensors(path)
    # MONAI's checkpoint saver nests the weights under this key.
    state = state.get("model", state) if isinstance(state, dict) else {}
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"{path}: these weights are of another network than the config describes. Use the run's own configs."
        ) from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise InputError(f"{path}: holds NaN weights, so its training diverged. Train again at a lower learning rate.")
