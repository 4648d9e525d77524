"""`.crfi/backups/`, which receives whatever a user made before the store replaces it. Nothing there is deleted."""

import logging
import shutil
from itertools import count
from pathlib import Path, PurePosixPath

from crfi_monai.io.atomic import atomic_path
from crfi_monai.results.record_files import METADATA_DIRECTORY

logger = logging.getLogger(__name__)


def get_backup_path(directory: Path, relative_path: str) -> Path:
    """Return a free path for a copy of the output `relative_path`: `backups/N/relative_path`, with the lowest N."""
    root = directory / METADATA_DIRECTORY / "backups"
    return next(path for number in count(1) if not (path := root / str(number) / PurePosixPath(relative_path)).exists())


def back_up_file(directory: Path, path: Path) -> None:
    """Copy `path`, which is inside the results directory `directory`, and tell the user where the copy is."""
    backup = get_backup_path(directory, path.relative_to(directory).as_posix().removeprefix(f"{METADATA_DIRECTORY}/"))
    with atomic_path(backup) as partial:
        shutil.copyfile(path, partial)
    logger.warning("%s is replaced. Its content is kept as %s.", path, backup)
