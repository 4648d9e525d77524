"""The weights that a training starts from."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Engine
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from crfi_monai.bundles.config import read_config
from crfi_monai.bundles.locate import WEIGHTS
from crfi_monai.bundles.weights import load_weights, read_tensors
from crfi_monai.errors import InputError
from crfi_monai.io.files import check_is_content
from crfi_monai.networks.encoders import ResNetEncoder
from crfi_monai.training.distributed import unwrap
from crfi_monai.training.state import RunEvents

logger = logging.getLogger(__name__)

DEFAULT_ENCODER_WEIGHTS = "hf:timm/resnet18.a1_in1k"
_HUB_PREFIX = "hf:"
_HUB_FILE = "model.safetensors"


class StartingWeights:
    """Initializes the network of a run that has no checkpoint.

    Args:
        parent: the model directory to fine-tune, if any.
        encoder_weights: without `parent`: `hf:OWNER/NAME`, a file, or `none`.
    """

    def __init__(self, parent: Path | None, encoder_weights: str | None) -> None:
        self.parent, self.encoder_weights = parent, encoder_weights

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(RunEvents.PREPARING, self)

    def __call__(self, engine: Any) -> None:
        if engine.state.run.checkpoint_path.exists():
            return
        network = unwrap(engine.network)
        if self.parent is not None:
            load_weights(network, self.parent / WEIGHTS)
        elif self.encoder_weights == DEFAULT_ENCODER_WEIGHTS and not _has_resnet_encoder(network):
            logger.info("The network has no ResNet-18 encoder, so it starts from random weights.")
        elif path := fetch_encoder_weights(self.encoder_weights):
            load_encoder_weights(network, path)


def check_parent_model(parent: Path, config: Mapping[str, Any]) -> None:
    """Raise `InputError` unless the model in `parent` can be fine-tuned with the training config `config`."""
    parent_config = read_config(parent, "inference.json")
    for key in ("classes", "contrasts"):
        if list(parent_config[key]) != list(config[key]):
            raise InputError(
                f"{parent}: has the {key} {parent_config[key]}, and fine-tuning keeps them. Leave out --from."
            )
    if any(parent_config.get(key) != config[key] for key in ("network_def", "spacing")):
        raise InputError(
            f"{parent}: has another network or spacing than this config. "
            f"Fine-tune it with its own: --config_file {parent / 'configs' / 'train.json'}"
        )
    if not (parent / WEIGHTS).is_file():
        raise InputError(f"{parent}: has no {WEIGHTS.as_posix()} to start from.")


def fetch_encoder_weights(source: str | None) -> Path | None:
    """Return the file that `source` names: `hf:OWNER/NAME` (downloaded once), a path, or `none`."""
    if source is None or source.lower() == "none":
        return None
    if not source.startswith(_HUB_PREFIX):
        check_is_content(Path(source))
        return Path(source)
    import huggingface_hub

    name = source.removeprefix(_HUB_PREFIX)
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, _HUB_FILE), str):
        return Path(cached)
    logger.warning("Downloading the encoder's starting weights, %s, from huggingface.co. This happens once.", name)
    try:
        return Path(huggingface_hub.hf_hub_download(name, _HUB_FILE))
    except Exception as error:  # The hub's errors change with its HTTP library, and share no base.
        raise InputError(
            f"Could not download {name} ({type(error).__name__}). Give its {_HUB_FILE} with --encoder_weights FILE, "
            "or use --encoder_weights none, or --from shipped."
        ) from error


def load_encoder_weights(network: Any, path: Path) -> None:
    """Load the ImageNet ResNet-18 in `path` into the encoder of `network`."""
    if not _has_resnet_encoder(network):
        raise InputError("Only the resnet18 backbone takes ImageNet weights. Add --encoder_weights none.")
    try:
        network.encoder.load_imagenet(load_file(path) if path.suffix == ".safetensors" else read_tensors(path))
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{path}: does not hold a whole ResNet-18 in timm's or torchvision's naming.") from error


def _has_resnet_encoder(network: nn.Module) -> bool:
    return isinstance(getattr(network, "encoder", None), ResNetEncoder)
