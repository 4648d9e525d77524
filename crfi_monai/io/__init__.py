"""Readers and writers of scans and labels. All conversion between file geometries is implemented here."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crfi_monai.io.files import as_volume, read_volume, write_volume
    from crfi_monai.io.volume import Volume

__all__ = ["Volume", "as_volume", "read_volume", "write_volume"]


def __getattr__(name: str) -> Any:
    """Import NumPy and nibabel on first use, so that `io.errors` and `io.atomic` do not slow down `crfi --help`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from crfi_monai.io import files

    return getattr(files, name)
