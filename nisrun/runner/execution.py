"""Run a batch of jobs in one process, sharing their data and training their models together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nisrun.analysis.dispatch import list_known_tasks, run_analysis
from nisrun.analysis.tasks import fit_models
from nisrun.core.errors import DataError, NisrunError, StoreError, format_traceback
from nisrun.results.base import LazyRecord
from nisrun.results.fit import Fit
from nisrun.runner.ground_truth import add_ground_truth
from nisrun.runner.identity import DependencyHasher
from nisrun.runner.job_spec import JobSpec
from nisrun.runner.memory import estimate_batch_memory
from nisrun.runner.sources import Source, load_source
from nisrun.storage.analysis_records import create_record
from nisrun.storage.checkpoints import Checkpoints
from nisrun.storage.records import get_job_path, write_record
from nisrun.storage.row_checkpoint import RowCheckpoint
from nisrun.training.device import limit_threads, resolve_device
from nisrun.training.results import TrainingResult
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer


def _train_once(tasks: list[Task], trainer: Trainer) -> dict[Task, TrainingResult]:
    """The result of each task. Those that differ only in their test pairs share a training."""
    distinct = {task.training_key: task for task in tasks}
    results = fit_models(distinct.values(), trainer)
    return {task: replace(results[distinct[task.training_key]], task=task) for task in tasks}


@dataclass
class JobBatchRunner:
    """Every job ends in a file, and a call of `on_end` with its id and any unsaved error.

    Attributes:
        auto_device: The device of jobs with `device=auto`.
        on_memory: Receives the estimated peak bytes of this process, once the data are loaded.
    """

    output_directory: Path
    thread_count: int
    auto_device: str
    on_memory: Callable[[float], None]
    on_round: Callable[[int, str], None]
    on_end: Callable[[str, str], None]

    def __post_init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._hasher = DependencyHasher()
        self._has_store_error = False

    def run_jobs(self, specs: list[JobSpec]) -> None:
        checkpoints = Checkpoints(self.output_directory / "checkpoints", self._hasher.code_hash)
        trainer = Trainer("cpu", self.thread_count, checkpoints, self.on_round)
        started = time.perf_counter()
        tasks: dict[JobSpec, list[Task]] = {}
        for spec in specs:
            with self._record_failure(spec):
                device: str = spec.job.device
                device = self.auto_device if device == "auto" else resolve_device(device)
                trainer = replace(trainer, device=device)
                tasks[spec] = list_known_tasks(self._load_source(spec).analysis_data, spec.job)
        if tasks:
            self.on_memory(estimate_batch_memory((spec.job for spec in tasks), self._sources))
        # If the shared training raises, each job trains alone, so that only the faulty one fails.
        with limit_threads(), suppress(Exception):
            completed = _train_once([task for each in tasks.values() for task in each], trainer)
            trainer = replace(trainer, completed=completed)
        shared_seconds = (time.perf_counter() - started) / max(len(tasks), 1)
        for spec in tasks:
            with limit_threads(), self._record_failure(spec):
                self._run_job(spec, trainer, time.perf_counter() - shared_seconds)
        if not self._has_store_error:
            checkpoints.delete_files()

    @contextmanager
    def _record_failure(self, spec: JobSpec) -> Iterator[None]:
        """Turn a job's exception into its failed row."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self._has_store_error |= isinstance(error, StoreError)
            is_expected = isinstance(error, NisrunError)
            cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
            if isinstance(error, MemoryError):
                cause = f"Out of memory. {error}"
            trace = format_traceback(error)
            self.on_end(spec.id, spec.write_failure(self.output_directory, cause, trace))

    def _load_source(self, spec: JobSpec) -> Source:
        job = spec.job
        if job.data_key not in self._sources:
            self._sources[job.data_key] = load_source(job)
        if self._hasher.hash_dependencies(job) != spec.dependencies:
            raise DataError(
                "The data or the code changed after this job was planned. Run it again."
            )
        return self._sources[job.data_key]

    def _run_job(self, spec: JobSpec, trainer: Trainer, started: float) -> None:
        job, source = spec.job, self._sources[spec.job.data_key]
        data, rows = source.analysis_data, RowCheckpoint(self.output_directory, spec.id)
        data = replace(data, row_store=rows) if data.has_conditions else data
        result = run_analysis(data, job, trainer)
        metadata = spec.get_metadata() | {"data_hash": source.data.digest}
        record = create_record(result, job, job.labels, metadata)
        add_ground_truth(record, result, source.simulation, job)
        for row in record.tables["summary"]:
            row["seconds"] = time.perf_counter() - started
        fit = Fit.from_result(result, {} if job.target else job.sim, LazyRecord(record))
        write_record(get_job_path(self.output_directory, spec.id), record, fit.write_group)
        rows.delete_file()
        self.on_end(spec.id, "")
