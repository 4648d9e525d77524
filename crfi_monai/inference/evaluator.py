"""The evaluator of `inference.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crfi_monai.bundles import Model
from crfi_monai.errors import InputError
from crfi_monai.pipelines.segment import segment_cohort
from crfi_monai.pipelines.segmenter import Segmenter


@dataclass
class BundleCohort:
    """Runs `segment_cohort` as the evaluator of `inference.json`.

    Args:
        model: the config's model.
        inputs: files, directories and archives. None is skipped.
        output_dir: the results directory.
        overwrite: replace earlier results.
        shard: this process's part of the scans, as for `crfi segment --shard`.
    """

    model: Model
    inputs: Sequence[str | None]
    output_dir: str | None
    overwrite: bool = False
    shard: str | None = None

    def run(self) -> None:
        paths = [Path(path).expanduser() for index in range(len(self.inputs)) if (path := self.inputs[index])]
        if not paths or self.output_dir is None:
            raise InputError("Name the scans with --dataset_dir DIR and the results' directory with --output_dir OUT.")
        output_directory = Path(self.output_dir).expanduser()
        segmenter = Segmenter(self.model)
        result = segment_cohort(paths, output_directory, model=segmenter, overwrite=self.overwrite, shard=self.shard)
        if not result.succeeded:
            raise InputError(f"{len(result.failures)} of the scans failed." if result.failures else "Found no T2 scan.")
