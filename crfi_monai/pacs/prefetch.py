"""Running the network while a study's idle timeout is still counting down."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crfi_monai.discovery.sources import Source
from crfi_monai.io import Volume
from crfi_monai.pipelines.providers import MaskProvider, ProvidedMask
from crfi_monai.results.digests import compute_scan_digest
from crfi_monai.results.records import Provenance

_MAX_SCAN_COUNT = 4


@dataclass
class PrefetchedMasks:
    """Wraps `provider`, and holds the masks of one study in memory. A mask is used only for an identical scan."""

    provider: MaskProvider
    _masks: dict[str, ProvidedMask] = field(default_factory=dict, init=False)

    @property
    def max_workers(self) -> int:
        return self.provider.max_workers

    def get_provenance(self, source: Source) -> Provenance:
        return self.provider.get_provenance(source)

    def __call__(self, source: Source, scan: Volume) -> ProvidedMask:
        return self._masks.pop(compute_scan_digest(scan), None) or self.provider(source, scan)

    def prefetch_masks(self, sources: Sequence[Source]) -> None:
        """Compute the masks of one study's `sources`, and write nothing. A failure recurs when it is processed."""
        masks = {}
        for source in sources[:_MAX_SCAN_COUNT]:
            with suppress(Exception):
                scan = source.read()
                masks[compute_scan_digest(scan)] = self(source, scan)
        self._masks = masks
