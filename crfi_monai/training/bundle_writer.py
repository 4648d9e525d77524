"""Making a run's directory a complete bundle."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Engine

from crfi_monai.bundles.config import get_model_entries, read_config
from crfi_monai.io.atomic import atomic_path, write_json, write_text
from crfi_monai.io.names import list_visible_files
from crfi_monai.labels import get_title
from crfi_monai.training.distributed import is_writer
from crfi_monai.training.state import RunEvents, RunState

_GENERATED_CONFIGS = ("train.json", "inference.json", "metadata.json")
_MODEL_CARD = """# A prostate zone model trained with crfi-monai

Labels: {labels}. TZ, if present, is the whole central gland. For research; not a medical device.

`configs/train.json` holds the settings and `run.json` the validation scores. Describe your data here before you share
the model, and leave out `logs/`, which holds images of it. A model fine-tuned from the shipped one requires the credit
in `data_license.txt`.
"""


class BundleWriter:
    """Writes every file of the bundle but its weights, before the first epoch.

    Args:
        source: the running bundle, whose licences, overlays and click network are copied.
        config: the training config to store.
        parent: the model directory that is fine-tuned, if any.
    """

    def __init__(self, source: Path, config: Mapping[str, Any], parent: Path | None) -> None:
        self.source, self.config, self.parent = source, config, parent

    def attach(self, engine: Engine) -> None:
        if is_writer():
            engine.add_event_handler(RunEvents.PREPARING, self)

    def __call__(self, engine: Any) -> None:
        run: RunState = engine.state.run
        if run.record.epoch > 0:
            return
        # The record comes first, because it marks the directory as a run.
        run.record.write(run.directory)
        self._copy_static_files(run.directory)
        outputs = ["background", *map(get_title, self.config["classes"])]
        labels = ", ".join(f"{value} {name}" for value, name in enumerate(outputs))
        inference = read_config(self.source, "inference.json") | get_model_entries(self.config)
        data_source = self._describe_data(len(engine.data_loader.dataset.data))
        metadata = self._build_metadata(outputs)
        metadata |= {"name": run.directory.name, "label_classes": labels, "data_source": data_source}
        for name, content in zip(_GENERATED_CONFIGS, (self.config, inference, metadata), strict=True):
            write_json(run.directory / "configs" / name, content)
        write_text(run.directory / "docs" / "README.md", _MODEL_CARD.format(labels=labels))

    def _copy_static_files(self, directory: Path) -> None:
        paths = [self.source / name for name in ("LICENSE", "docs/data_license.txt", "models/clicks.safetensors")]
        paths += [path for path in list_visible_files(self.source / "configs") if path.name not in _GENERATED_CONFIGS]
        for path in filter(Path.is_file, paths):
            with atomic_path(directory / path.relative_to(self.source)) as partial:
                shutil.copyfile(path, partial)

    def _build_metadata(self, outputs: list[str]) -> dict[str, Any]:
        metadata = read_config(self.source, "metadata.json")
        metadata.pop("eval_metrics", None)
        inputs, data_format = ["T2", *self.config["contrasts"]], metadata["network_data_format"]
        for tensor_format, channels in (
            (data_format["inputs"]["image"], inputs),
            (data_format["outputs"]["pred"], outputs),
        ):
            tensor_format |= {"num_channels": len(channels), "channel_def": dict(enumerate(channels))}
        data_format["inputs"]["image"]["spacing_mm"] = self.config["spacing"]
        return metadata | {"pred_classes": f"One channel each: {', '.join(outputs)}"}

    def _describe_data(self, case_count: int) -> str:
        description = f"{case_count} scans supplied by this run's author"
        if self.parent is None:
            return description
        parent_source = read_config(self.parent, "metadata.json").get("data_source", "other data")
        return f"{description}, starting from a model trained on {parent_source}"
