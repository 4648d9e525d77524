"""The model that the server's tasks share, with a cache of its latest results."""

import logging
import threading
from collections.abc import Hashable
from pathlib import Path

from cachetools import LRUCache

from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.labels import ZONES, LabelScheme
from crfi_monai.pipelines.segmenter import Segmenter
from crfi_monai.segmentation.result import Segmentation

logger = logging.getLogger(__name__)

_CACHED_RESULT_COUNT = 6


class ServedModel:
    """Segments with the current weights in `directory`, which retraining replaces while the server runs."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.scheme = LabelScheme(tuple(read_config(directory, "inference.json").get("classes", ZONES)))
        self._segmenters: LRUCache[Hashable, Segmenter] = LRUCache(1)
        self._results: LRUCache[Hashable, Segmentation] = LRUCache(_CACHED_RESULT_COUNT)
        self._lock = threading.RLock()

    def get_segmenter(self, device: str) -> Segmenter:
        key = device, _get_file_version(self.directory / WEIGHTS)
        with self._lock:
            if key not in self._segmenters:
                self._segmenters[key] = Segmenter(self.directory, device=device)
            return self._segmenters[key]

    def segment(self, path: Path, device: str) -> Segmentation:
        """Return the result for the scan at `path`, with the same refusals and flags as `crfi segment`."""
        with self._lock:
            segmenter = self.get_segmenter(device)
            key = path, _get_file_version(path), segmenter.model.identity
            if key not in self._results:
                self._results[key] = result = segmenter(path)
                for flag in result.flags:
                    logger.warning("%s: %s", path.name, flag.message)
            return self._results[key]


def _get_file_version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
