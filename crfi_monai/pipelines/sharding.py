"""One worker's part of a cohort, when several processes or machines write into one directory."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

from crfi_monai.discovery.sources import Source
from crfi_monai.errors import InputError

PROCESS_GROUP_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class Shard:
    """Worker `index` of `count`. `is_torchrun` says whether `torchrun` started it."""

    index: int = 0
    count: int = 1
    is_torchrun: bool = False

    @classmethod
    def from_option(cls, shard: str | None, inputs: Sequence[Path], output_directory: Path) -> Self:
        """Combine `shard`, as `K/N`, with torchrun's rank.

        SLURM's variables are not read: an array whose tasks each name their own scans would silently lose most.
        """
        match = re.fullmatch(r"(\d+)/(\d+)", "0/1" if shard is None else str(shard).strip())
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"The shard must be K/N with K from 0 to N - 1, as in 0/8, got {shard!r}.")
        result = cls(int(match[1]), int(match[2]))
        # `torch.distributed.is_torchelastic_launched` tests the same variable, and importing it takes seconds.
        if "TORCHELASTIC_RUN_ID" in os.environ:
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            result = cls(result.index + result.count * rank, result.count * world_size, is_torchrun=True)
        if result.count > 1 and is_inside_inputs(output_directory, inputs):
            raise InputError(
                f"{output_directory}: lies among the scans, where workers would find each other's results. Move it."
            )
        return result

    def select_sources(self, sources: Sequence[Source]) -> Sequence[Source]:
        if self.count == 1:
            return sources
        return sorted(sources, key=lambda source: source.name)[self.index :: self.count]

    def wait_for_workers(self) -> None:
        """Block until all workers are done, since torchrun kills the rest as soon as one exits with an error."""
        if self.is_torchrun:
            from torch import distributed

            distributed.init_process_group("gloo", timeout=PROCESS_GROUP_TIMEOUT)
            distributed.barrier()
            distributed.destroy_process_group()


def is_inside_inputs(directory: Path, inputs: Sequence[Path]) -> bool:
    resolved = directory.resolve()
    return any(resolved.is_relative_to(path.resolve()) for path in inputs)
