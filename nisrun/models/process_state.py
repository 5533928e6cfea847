"""Exclusive use of what all threads share: the GPU, and PyTorch's global generators."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import RLock

import torch
from torch import nn

_PROCESS_LOCK = RLock()  # one lock for both, so that no two threads deadlock


def lock_device(device: str) -> AbstractContextManager[object]:
    """Exclusive use of a GPU, for every allocation, copy and kernel.

    PyTorch allows one CUDA graph capture at a time, and no other thread may use CUDA meanwhile.
    """
    return nullcontext() if device == "cpu" else _PROCESS_LOCK


@contextmanager
def seed_user_code(seed: int, device: str = "cpu") -> Iterator[None]:
    """Exclusive use of PyTorch's global generators, seeded and restored afterwards.

    A user's module draws from them, so its result then depends on no other thread or model.
    """
    seed %= 2**63 - 1
    with _PROCESS_LOCK:
        gpus = [torch.cuda.current_device()] if device == "cuda" else []
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            yield


def fix_evaluation_noise(module: nn.Module) -> AbstractContextManager[None]:
    """Within it, a `module` in evaluation mode draws the same random numbers in every call."""
    return nullcontext() if module.training else seed_user_code(0)
