"""The device that trains, and the threads that each sum may use."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from nisrun.core.errors import SettingError
from nisrun.models.process_state import lock_device


def _find_cuda_error() -> str | None:
    """Run one kernel: `device_count` includes cards that this build of PyTorch cannot use."""
    try:
        with lock_device("cuda"), warnings.catch_warnings(action="ignore"):  # they repeat the error
            torch.ones(1, device="cuda").item()
    except Exception as error:  # its type depends on the build, the driver and the card
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def select_device(device: str) -> tuple[str, str | None]:
    """`cpu` or `cuda` for the config's `device`, and a message if `auto` passes over a GPU."""
    if device == "cpu" or (device == "auto" and not torch.cuda.device_count()):
        return "cpu", None
    if not torch.cuda.device_count():
        raise SettingError("device=cuda, but PyTorch finds no GPU here. Use device=cpu or auto.")
    if not (error := _find_cuda_error()):
        return "cuda", None
    cause = f"PyTorch {torch.__version__} cannot use this GPU ({error})"
    if device == "cuda":
        raise SettingError(f"device=cuda, but {cause}. Use device=cpu or auto.")
    return "cpu", f"device=auto uses the CPU, as {cause}."


def resolve_device(device: str) -> str:
    """The device of `select_device`. Its message becomes a RuntimeWarning."""
    selected, message = select_device(device)
    if message:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return selected


@contextmanager
def limit_threads() -> Iterator[None]:
    """Keep each sum in one thread, so that results do not depend on the number of cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(thread_count)
