"""Run batches of jobs in local processes, so that a killed job ends no other."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from math import inf
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from nisrun.core.resources import get_available_memory, pause_garbage_collection
from nisrun.runner.batching import create_batches
from nisrun.runner.job_spec import JobSpec
from nisrun.runner.memory import MemoryBudget, sum_input_bytes
from nisrun.runner.plan import Plan
from nisrun.runner.sources import extend_import_path

USES_FORK = sys.platform == "linux"
CONTEXT: Any = multiprocessing.get_context("fork" if USES_FORK else "spawn")
MAX_GPU_WORKERS = 4
REFRESH_SECONDS = 0.5


@dataclass
class JobProgress:
    """The progress of a command's jobs.

    Attributes:
        training_status: The losses of the latest round of training, as one line.
        unsaved_errors: By job id, the errors whose failure record could not be written.
    """

    on_change: Callable[["JobProgress"], None] = lambda progress: None
    finished_count: int = 0
    step_count: int = 0
    training_status: str = ""
    unsaved_errors: dict[str, str] = field(default_factory=dict)

    def record_end(self, job_id: str, unsaved_error: str) -> None:
        self.finished_count += 1
        if unsaved_error:
            self.unsaved_errors[job_id] = unsaved_error


@dataclass(frozen=True)
class _WorkerConfig:
    output_directory: Path
    import_directories: list[str]
    auto_device: str
    parent_pid: int


def _run_worker(
    config: _WorkerConfig, batch: list[JobSpec], thread_count: int, pipe: Connection
) -> None:
    from nisrun.runner.execution import JobBatchRunner

    def send_message(*message: object) -> None:
        if os.getppid() != config.parent_pid:  # the command was killed
            os._exit(1)
        pipe.send(message)

    # SIGINT and Slurm's timeout signal reach every process. Only the parent handles them.
    for number in signal.valid_signals():
        if number == signal.SIGINT or callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)
    extend_import_path(config.import_directories)
    callbacks = (partial(send_message, kind) for kind in ("memory", "round", "end"))
    runner = JobBatchRunner(config.output_directory, thread_count, config.auto_device, *callbacks)
    runner.run_jobs(batch)


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"The job's process exited with status {exit_code}."
    name = signal.Signals(-exit_code).name
    hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
    return f"The job was killed by {name}{hint}."


def probe_device(device: str) -> str:
    """Resolve `device` as a worker will.

    The probe runs in a child process, as it can initialise CUDA, which no later fork could use.
    """
    from nisrun.training.device import resolve_device, select_device

    if not USES_FORK:
        return resolve_device(device)
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        selected, message = pool.submit(select_device, device).result()
    if message:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return selected


@dataclass
class _Worker:
    process: Any
    batch: list[JobSpec]
    input_bytes: float
    peak_bytes: float
    finished_ids: set[str] = field(default_factory=set)


@dataclass
class _Scheduler:
    """Starts a new process for each batch, so that memory does not accumulate.

    If a process dies, each of its unfinished jobs is retried alone, and fails if it dies again.
    """

    config: _WorkerConfig
    queue: deque[list[JobSpec]]
    max_workers: int
    cores: int
    budget: MemoryBudget
    progress: JobProgress
    workers: dict[Any, _Worker] = field(default_factory=dict)  # by the receiving end of its pipe
    _next_input_bytes: float | None = None

    def run_batches(self) -> None:
        self.max_workers = min(self.max_workers, len(self.queue))
        try:
            while self.queue or self.workers:
                self._start_workers()
                for receiver in wait(list(self.workers), timeout=REFRESH_SECONDS):
                    self._receive_message(receiver)
                self.progress.on_change(self.progress)
        finally:
            for worker in self.workers.values():
                worker.process.kill()
                worker.process.join()

    def _start_workers(self) -> None:
        """Start batches while they fit into memory. One always runs, whatever its prediction."""
        while self.queue and len(self.workers) < self.max_workers:
            if self._next_input_bytes is None:
                self._next_input_bytes = sum_input_bytes(spec.job for spec in self.queue[0])
            peak_bytes = self.budget.predict_peak(self._next_input_bytes)
            reserved_bytes = sum(worker.peak_bytes for worker in self.workers.values())
            if self.workers and reserved_bytes + peak_bytes > self.budget.capacity:
                return
            concurrency = max(int(min(self.max_workers, self.budget.capacity / peak_bytes)), 1)
            batch, (receiver, sender) = self.queue.popleft(), CONTEXT.Pipe(duplex=False)
            arguments = self.config, batch, max(self.cores // concurrency, 1), sender
            process = CONTEXT.Process(target=_run_worker, args=arguments)
            process.start()
            sender.close()
            self.workers[receiver] = _Worker(process, batch, self._next_input_bytes, peak_bytes)
            self._next_input_bytes = None

    def _receive_message(self, receiver: Any) -> None:
        worker = self.workers[receiver]
        try:
            message = receiver.recv()
        except EOFError:
            self._handle_exit(self.workers.pop(receiver))
            return
        match message:
            case "memory", estimate:
                worker.peak_bytes = estimate
                self.budget.record_estimate(worker.input_bytes, estimate)
            case "round", step_count, status:
                self.progress.step_count += step_count
                self.progress.training_status = status
            case "end", job_id, unsaved_error:
                worker.finished_ids.add(job_id)
                self.progress.record_end(job_id, unsaved_error)

    def _handle_exit(self, worker: _Worker) -> None:
        worker.process.join()
        for spec in worker.batch:
            if spec.id in worker.finished_ids:
                continue
            if len(worker.batch) > 1:
                self.queue.append([spec])
            else:
                cause = _describe_exit(worker.process.exitcode)
                error = spec.write_failure(self.config.output_directory, cause)
                self.progress.record_end(spec.id, error)


def run_locally(
    plan: Plan, specs: list[JobSpec], max_workers: int | None, cores: int, progress: JobProgress
) -> None:
    """Run `specs` in `max_workers` processes; by default one for each core, as memory allows."""
    if not specs:
        return
    with pause_garbage_collection():
        import_module("nisrun.runner.execution")  # once here, instead of in each forked process
    use_gpu = any(spec.job.device != "cpu" for spec in specs) and probe_device("auto") == "cuda"
    budget = MemoryBudget(inf if max_workers else get_available_memory())
    max_workers = max_workers or (min(cores, MAX_GPU_WORKERS) if use_gpu else cores)
    device = "cuda" if use_gpu else "cpu"
    config = _WorkerConfig(plan.output_directory, plan.import_directories, device, os.getpid())
    batches = deque(create_batches(specs, max_workers, use_gpu))
    _Scheduler(config, batches, max_workers, cores, budget, progress).run_batches()
