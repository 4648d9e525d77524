"""Training in several processes under `torchrun`: NCCL on GPUs, gloo otherwise."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ignite.distributed as idist
import torch
from torch import distributed, nn

from crfi_monai.errors import InputError


def start() -> None:
    if "RANK" not in os.environ:
        raise InputError("multi_gpu_train.json needs several processes. Start it with torchrun.")
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(local_device())


def stop() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def local_device() -> torch.device:
    return torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")


def is_writer() -> bool:
    """Return whether this is the process that writes the run: rank 0."""
    return idist.get_rank() == 0


def unwrap(network: Any) -> Any:
    """Return the module inside a `DistributedDataParallel`, or any other `network` itself."""
    return network.module if isinstance(network, nn.parallel.DistributedDataParallel) else network


@contextmanager
def run_writer_first() -> Iterator[None]:
    """Run the block in the writer process first, and then in the others."""
    if not is_writer():
        idist.barrier()
    yield
    if is_writer():
        idist.barrier()
