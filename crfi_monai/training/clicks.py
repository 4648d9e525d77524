"""Training the click network on simulated corrections.

    python -m crfi_monai.training.clicks DATASET RUN... -o clicks.safetensors

Each run segments the cases that it held out, so that the errors are like those on new scans.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from tqdm import trange

from crfi_monai.data.annotator import simulate_click
from crfi_monai.io import Volume
from crfi_monai.io.atomic import atomic_path
from crfi_monai.io.bounding_box import compute_bounding_box
from crfi_monai.labels import PZ, TZ
from crfi_monai.networks.click_net import ClickNet
from crfi_monai.training.loss import DiceCrossEntropyLoss
from crfi_monai.training.validation import iterate_held_out_cases
from crfi_monai.transforms.clicks import FEATURES, Click, ClickFeatureExtractor

_MAX_CLICK_COUNT = 12
_CONFIRMING_CLICK_PROBABILITY = 0.1


@dataclass
class Session:
    """One result under correction: its features, the reference's zone fractions, the clicks so far and their mask."""

    extractor: ClickFeatureExtractor
    zones: Tensor
    clicks: list[Click] = field(default_factory=list)
    corrected_mask: np.ndarray | None = None

    def add_click(self, random: np.random.Generator) -> None:
        if self.corrected_mask is None or len(self.clicks) >= _MAX_CLICK_COUNT or random.random() < 0.05:
            self.clicks, self.corrected_mask = [], self.extractor.probabilities.argmax(0).numpy()
        reference = torch.cat([1 - self.zones.sum(0, keepdim=True), self.zones]).argmax(0).numpy()
        click = simulate_click(self.corrected_mask, reference, self.extractor.spacing.tolist(), random)
        if click is None or random.random() < _CONFIRMING_CLICK_PROBABILITY:
            # Annotators also click where the mask is already correct.
            voxel = tuple(int(random.integers(size // 6, size - size // 6)) for size in reference.shape)
            click = Click(voxel, int(reference[voxel]))
        self.clicks.append(click)


def iterate_held_out_sessions(
    dataset: Path, runs: Sequence[Path], variants: int, random: np.random.Generator
) -> Iterator[Session]:
    """Yield each held-out case unchanged, then `variants` - 1 times with a random scale and gamma."""
    for model, scan, labels in iterate_held_out_cases(dataset, runs):
        for variant in range(variants):
            scale, gamma = np.exp(random.uniform([-0.2, -0.5], [0.15, 0.5])) if variant else (1.0, 1.0)
            perturbed = Volume(np.abs(scan.array) ** np.float32(gamma), scan.affine @ np.diag([scale, scale, scale, 1]))
            data = model.predict(perturbed)
            zones = torch.from_numpy(np.stack([data["grid"].resample(labels.array == value) for value in (PZ, TZ)]))
            box = (
                compute_bounding_box(((zones.sum(0) > 0.5) | (data["probabilities"][0] < 0.5)).numpy(), (10, 10, 2))
                or ()
            )
            probabilities, zones = (maps[(slice(None), *box)].clone() for maps in (data["probabilities"], zones))
            # Longer training makes a model more confident, so some variants are sharpened.
            probabilities = (probabilities.clamp(min=1e-6).log() * (1 + 0.8 * random.random() * (variant > 0))).softmax(
                0
            )
            yield Session(
                ClickFeatureExtractor(data["image"][0][box].clone(), probabilities, data["grid"].spacing), zones
            )


def train_click_net(sessions: Sequence[Session], steps: int, random: np.random.Generator) -> ClickNet:
    """Train for `steps` steps. Each adds one click to a session, in the errors that its last correction left."""
    network, loss_function = ClickNet(FEATURES), DiceCrossEntropyLoss()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps, pct_start=0.1)
    for _ in trange(steps, disable=None):
        session = sessions[int(random.integers(len(sessions)))]
        for _ in range(1 + (session.corrected_mask is None) * int(random.integers(4))):
            session.add_click(random)
            scores = session.extractor.scores + session.extractor.score_changes(network, session.clicks)
            session.corrected_mask = scores.detach().numpy().argmax(0)
        optimizer.zero_grad()
        loss_function(scores[None], session.zones[None]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        optimizer.step()
        schedule.step()
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--variants", type=int, default=4)
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already")
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sessions = list(iterate_held_out_sessions(options.dataset, options.runs, options.variants, random))
    if not sessions:
        parser.error("the runs held out none of these cases")
    network = train_click_net(sessions, options.steps, random)
    with atomic_path(options.output) as partial:
        save_file(network.state_dict(), partial)


if __name__ == "__main__":
    main()
