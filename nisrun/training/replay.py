"""Repeat a training step without running its Python code or autograd again.

A step takes no arguments: it reads and writes tensors that outlive it. It must run the same
operators on every call, so it may not read a tensor's values or draw random numbers. Replay only
saves time: wherever it fails, the step itself is called, and the results are the same.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

type Step = Callable[[], object]

REPLAY_TOLERANCE = 1e-2  # the difference from an eager step, relative to that step's change


def _record_cuda_step(step: Step) -> Step:
    """Capture a CUDA graph. The caller holds `lock_device`."""
    graph = torch.cuda.CUDAGraph()
    capture = torch.cuda.graph(graph, capture_error_mode="thread_local")
    stream = capture.capture_stream  # always the same; PyTorch keeps a workspace for each stream
    assert stream
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            step()
            with capture:
                step()
    finally:
        stream.synchronize()
    return graph.replay


def record_step(step: Step, device: str) -> Step:
    """Run `step` once, and return a faster function with the same effect."""
    if device != "cpu":
        return _record_cuda_step(step)
    from nisrun.training.operator_replay import record_operators  # it imports private names

    return record_operators(step)


class StepReplayer:
    """Records the first step, checks the second against an eager one, and replays the rest.

    If the recording or the check fails, it warns and calls the step itself from then on.

    Args:
        outputs: The tensors that a step changes.
    """

    def __init__(self, outputs: list[Tensor], device: str) -> None:
        self._outputs, self._device = outputs, device
        self._replay: Step | None = None
        self._is_decided = False

    def _copy_outputs(self) -> list[Tensor]:
        return [output.clone() for output in self._outputs]

    def _restore_outputs(self, values: list[Tensor]) -> None:
        for output, value in zip(self._outputs, values, strict=True):
            output.copy_(value)

    def _check_replay(self, step: Step, replay: Step, before: list[Tensor]) -> None:
        """Take one step by `replay`. It raises if `step` gives other values."""
        step()
        eager = self._copy_outputs()
        self._restore_outputs(before)
        replay()
        for actual, expected, initial in zip(self._outputs, eager, before, strict=True):
            is_finite = (expected - initial).isfinite()  # a diverged replica is no fault of replay
            difference, change = (
                (values - expected).where(is_finite, 0).double().norm()
                for values in (actual, initial)
            )
            if not difference <= REPLAY_TOLERANCE * change:
                raise ArithmeticError("a replayed step differs from an eager one")

    def run_step(self, step: Step) -> None:
        """Have the effect of one call of `step`, which must be the same function each time."""
        if self._is_decided:
            (self._replay or step)()
            return
        before = self._copy_outputs()
        try:
            if self._replay:
                self._is_decided = True
                self._check_replay(step, self._replay, before)
            else:
                self._replay = record_step(step, self._device)
        except Exception as error:
            self._replay, self._is_decided = None, True
            self._restore_outputs(before)
            step()  # an error of the step itself is raised again here
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            warnings.warn(
                f"Training steps cannot be replayed on {self._device} with PyTorch "
                f"{torch.__version__} ({cause}). They run eagerly, which is slower and gives the "
                "same results.",
                RuntimeWarning,
                stacklevel=1,
            )
