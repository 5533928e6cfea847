"""Estimate the peak memory of jobs, and decide how many fit into memory at once."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from nisrun.core.errors import NisrunError
from nisrun.io.paths import list_input_files
from nisrun.runner.job import Job
from nisrun.runner.sources import Source

# The coefficients of `estimate_peak_memory`, in bytes. benchmarks/memory.py checks them.
PROCESS_BYTES = 700e6
DATA_COPIES = 2.0
FRAME_BYTES = 250
MATRIX_ENTRY_BYTES = 300
WINDOW_ENTRY_BYTES = 24  # the lagged moments of a fold's three sets
MAX_EXPANSION = 200  # working memory for each byte of input whose shape is still unknown


def estimate_peak_memory(job: Job, frame_count: int, channel_count: int, value_bytes: int) -> float:
    """The peak resident bytes of a process that runs `job` on n frames of p channels.

    PROCESS_BYTES + DATA_COPIES · value_bytes · n · p + FRAME_BYTES · n
    + MATRIX_ENTRY_BYTES · k · p · min(n, p) + WINDOW_ENTRY_BYTES · k · w²,

    where k folds are fitted: `scan.folds` if the job is cross-validated, and else 1. The window w
    is p · (1 + history) where the history may exceed 1, and else 0. A network has p in place of
    min(n, p).
    """
    fold_count = job.scan.folds if job.is_cross_validated else 1
    rank = channel_count if job.requires_network else min(frame_count, channel_count)
    constants, window = job.constants, 0
    if job.history == "auto":
        window = min((1 + constants.max_history) * channel_count, constants.max_window_values)
    elif job.history > 1:
        window = (1 + job.history) * channel_count
    return (
        PROCESS_BYTES
        + WINDOW_ENTRY_BYTES * fold_count * window**2
        + DATA_COPIES * value_bytes * frame_count * channel_count
        + FRAME_BYTES * frame_count
        + MATRIX_ENTRY_BYTES * fold_count * channel_count * rank
    )


def estimate_batch_memory(jobs: Iterable[Job], sources: dict[str, Source]) -> float:
    """The peak resident bytes of a process that runs `jobs`, with `sources` by their data key."""
    working_bytes: dict[str, float] = {}
    for job in jobs:
        source = sources[job.data_key]
        arrays = [data.frames for data in (source.data, source.test, source.second) if data]
        if source.second:  # a contrast also holds both conditions in one array
            arrays *= 2
        estimates = (estimate_peak_memory(job, len(a), a.shape[1], a.itemsize) for a in arrays)
        total = sum(estimate - PROCESS_BYTES for estimate in estimates)
        working_bytes[job.data_key] = max(total, working_bytes.get(job.data_key, 0))
    return PROCESS_BYTES + sum(working_bytes.values())


def estimate_input_bytes(job: Job) -> float:
    """The size of the job's files, or roughly of its simulation. A user's simulator counts as 0."""
    if job.built_in:
        channel_count = {"boids": 64, "life": 648}.get(job.names["sim"], 8)
        return 8.0 * channel_count * job.sim["trajectories"] * (job.sim["steps"] + 1)
    with suppress(NisrunError, OSError):
        return sum(path.stat().st_size for each in job.files for path in list_input_files(each))
    return 0


def sum_input_bytes(jobs: Iterable[Job]) -> float:
    """The input size of jobs that run in one process, where equal data are loaded once."""
    return sum(map(estimate_input_bytes, {job.data_key: job for job in jobs}.values()))


@dataclass
class MemoryBudget:
    """Predicts a batch's memory from its input size, and from what earlier batches have reported.

    A file's size does not tell its shape. So the first batches get a high prediction, which each
    worker replaces with `estimate_peak_memory` as soon as it has loaded its data.

    Attributes:
        capacity: The bytes that all workers together may use.
    """

    capacity: float
    _max_input_bytes: float = 0
    _max_estimate: float = 0

    def record_estimate(self, input_bytes: float, estimate: float) -> None:
        self._max_input_bytes = max(self._max_input_bytes, input_bytes)
        self._max_estimate = max(self._max_estimate, estimate)

    def predict_peak(self, input_bytes: float) -> float:
        upper_bound = PROCESS_BYTES + MAX_EXPANSION * input_bytes
        if not self._max_input_bytes:
            return max(upper_bound, self._max_estimate)
        scale = max(input_bytes / self._max_input_bytes, 1)
        return PROCESS_BYTES + scale * (self._max_estimate - PROCESS_BYTES)
