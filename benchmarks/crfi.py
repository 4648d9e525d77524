"""The CRFI, forward and backward, against the literal Algorithm 2, at the shapes of the default model's training step.

python -m benchmarks.crfi
"""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.bundles.config import read_config
from crfi_monai.networks import CRFI
from tests.support.algorithm_2 import run_algorithm_2


def measure_milliseconds(run: Callable[..., Tensor], inputs: tuple[Tensor, ...], bfloat16: bool) -> float:
    times = []
    for _ in range(25):
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        leaves = [tensor.detach().to(dtype).requires_grad_(tensor.requires_grad) for tensor in inputs]
        start = time.perf_counter()
        with torch.autocast("cpu", enabled=bfloat16):
            output = run(*leaves)
        output.backward(output.detach())
        times.append(time.perf_counter() - start)
    return 1000 * sorted(times)[len(times) // 2]


def main() -> None:
    network, window = load_model(device="cpu").network, read_config(get_shipped_bundle(), "train.json")["window"]
    block_inputs: dict[CRFI, tuple[Tensor, ...]] = {}
    for module in network.modules():
        if isinstance(module, CRFI):
            module.register_forward_pre_hook(lambda block, inputs: block_inputs.update({block: inputs}))
    network(torch.rand(1, 1, window, window, 8))
    print("| Precision | Shape of U | Literal, ms | Optimized, ms | Speed-up |\n|---|---|---|---|---|")
    for precision in ("float32", "bfloat16"):
        rows = {
            "×".join(map(str, inputs[1].shape)): [
                measure_milliseconds(run, inputs, precision == "bfloat16")
                for run in (partial(run_algorithm_2, block), block.forward)
            ]
            for block, inputs in block_inputs.items()
        }
        rows["all"] = torch.tensor(list(rows.values())).sum(0).tolist()
        for shape, (literal, optimized) in rows.items():
            print(f"| {precision} | {shape} | {literal:.1f} | {optimized:.1f} | {literal / optimized:.1f} |")


if __name__ == "__main__":
    main()
