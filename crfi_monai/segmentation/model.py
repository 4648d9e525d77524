"""The interface that the ONNX Runtime backend, the torch backend and ensembles share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.labels import ZONES, LabelScheme


@dataclass(frozen=True, kw_only=True)
class SegmentationModel(ABC):
    """A loaded model. Its methods pass on a dictionary, as a bundle's transforms do.

    Args:
        identity: a digest of the weights and of the config entries that decide the result. It is the same on every
            backend.
        weights_checksum: the SHA-256 of `models/model.pt`, in hexadecimal.
        trained_on: the fingerprints of the training scans.
        thresholds: the confidence under which a result is refused or flagged.
        volume_quantiles: the conformal quantile of each structure whose volume interval is calibrated.
        scans_at_once: the number of scans that a cohort segments concurrently.
        classes: the names of the mask values from 1.
        contrasts: the names of the input channels after the T2.
        settings: a JSON-serializable summary of the config, for provenance.
        data_source: the training data, as `metadata.json` describes it.
        references: the citations in `metadata.json`.
    """

    identity: str = ""
    weights_checksum: str = ""
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)
    thresholds: Thresholds = field(default_factory=Thresholds)
    volume_quantiles: Mapping[str, float] = field(default_factory=dict)
    scans_at_once: int = 1
    classes: tuple[str, ...] = ZONES
    contrasts: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    data_source: str = ""
    references: tuple[str, ...] = field(default=(), repr=False)

    @property
    def scheme(self) -> LabelScheme:
        return LabelScheme(self.classes)

    @property
    @abstractmethod
    def backend(self) -> str:
        """What runs the network: `onnxruntime` or `torch`."""

    @abstractmethod
    def run_network(self, image: Any) -> dict[str, Any]:
        """Preprocess a path or an image and run the network on it.

        The result holds the `WorkingGrid` as `grid`, the intensities on it as `image`, and (1 + classes, X, Y, Z)
        probabilities as `pred`. The arrays are tensors on the torch backend.
        """

    @abstractmethod
    def postprocess(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the result of `run_network` into a (1, I, J, K) mask, `pred`, and its working-grid `probabilities`."""

    def predict(self, image: Any) -> dict[str, Any]:
        return self.postprocess(self.run_network(image))
