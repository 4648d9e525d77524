"""Checking that a directory may hold a run."""

from collections.abc import Mapping
from pathlib import Path

from crfi_monai.bundles.locate import get_shipped_bundle
from crfi_monai.bundles.record import RECORD, read_record
from crfi_monai.errors import InputError
from crfi_monai.io.names import list_visible_files

# `--tracking mlflow` creates its database before the run starts.
_TRACKING_DATABASE = "mlruns.db"


def check_run_directory(directory: Path, settings: Mapping[str, str]) -> None:
    """Raise `InputError` unless `directory` is new, is empty, or holds a run with the digests in `settings`."""
    if directory.resolve().is_relative_to(get_shipped_bundle()):
        raise InputError(
            f"{directory}: belongs to the shipped model, which is never overwritten. Name a new directory."
        )
    if not (directory / RECORD).exists():
        files = list_visible_files(directory) if directory.is_dir() else []
        if directory.is_file() or any(path.name != _TRACKING_DATABASE for path in files):
            raise InputError(f"{directory}: holds files that are not a training run. Name a new or empty directory.")
        return
    stored = read_record(directory).settings
    if changed_keys := sorted(key for key in stored.keys() | settings.keys() if stored.get(key) != settings.get(key)):
        raise InputError(
            f"{directory}: holds a run with other settings ({', '.join(changed_keys)}). "
            f"To resume it, repeat its command, or use --config_file {directory / 'configs/train.json'}. "
            f"To fine-tune it, name a new directory and add --from {directory}."
        )
