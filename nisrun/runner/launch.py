"""Run a plan through one of Hydra's launchers, and finalise its output directory."""

import logging
import os
import threading
import time
from functools import partial
from pathlib import Path
from typing import Literal

from omegaconf import DictConfig

from nisrun.core.resources import count_usable_cores
from nisrun.runner.batching import create_batches
from nisrun.runner.grid import Grid
from nisrun.runner.job_spec import JobSpec
from nisrun.runner.local import REFRESH_SECONDS, JobProgress, run_locally
from nisrun.runner.plan import Plan, clean_output_directory, read_job_specs, read_plan
from nisrun.runner.sources import extend_import_path
from nisrun.storage.files import open_hdf5
from nisrun.storage.merging import merge_results
from nisrun.storage.recordings_table import write_recordings_table
from nisrun.storage.records import read_job_states
from nisrun.storage.results import is_report_current, register_stored_columns

MAX_SLURM_TASKS = 1000  # Slurm's default limit on a job array
QUEUE_POLL_SECONDS = 10.0


def get_launcher_kind(config: DictConfig) -> Literal["local", "slurm", "other"]:
    name = config.hydra.launcher["_target_"].rpartition(".")[2]
    return "local" if name == "BasicLauncher" else "slurm" if name == "SlurmLauncher" else "other"


def finalize_output(output_directory: Path, report: bool) -> None:
    """Bring results.h5 up to date, and report.html too if `report`."""
    clean_output_directory(output_directory)
    merge_results(output_directory)
    write_recordings_table(output_directory)
    path = output_directory / "results.h5"
    if not report or not path.exists() or is_report_current(output_directory):
        return
    with open_hdf5(path) as file:
        register_stored_columns(file)
        has_rows = len(file["summary"]) > 0
    if has_rows:
        from nisrun.report.page import write_report

        write_report(output_directory)


def _run_task(
    plan_path: Path, shares: list[list[str]], cores: int | None, config: DictConfig
) -> None:
    """Run one launched task. On Slurm, the last task to finish merges the results.

    A job with a failure record runs too, as another process may have presumed this task dead.
    """
    plan = read_plan(plan_path)
    os.chdir(plan.import_directories[0])
    extend_import_path(plan.import_directories)
    states = read_job_states(plan.output_directory)
    job_ids = {job_id for job_id in shares[config.task] if states.get(job_id) != "ok"}
    specs = read_job_specs(plan, job_ids)
    run_locally(plan, specs, None, cores or count_usable_cores(), JobProgress())
    if plan.queue and not plan.find_unfinished_ids():
        finalize_output(plan.output_directory, plan.report)


def fail_unfinished_jobs(plan: Plan, cause: str, progress: JobProgress) -> None:
    if job_ids := plan.find_unfinished_ids():
        for spec in read_job_specs(plan, job_ids):
            if error := spec.write_failure(plan.output_directory, cause):
                progress.unsaved_errors[spec.id] = error


def _wait_for_tasks(
    plan: Plan, launcher: threading.Thread, total: int, progress: JobProgress
) -> None:
    """Return when every job has a record, or no task can write one.

    Without accounting, Slurm never reports a killed task to submitit, so the queue is polled too.
    The launcher thread ends at the first failed task, while others may still run.
    """
    started = next_poll = time.monotonic()
    while unfinished := plan.find_unfinished_ids():
        progress.finished_count = total - len(unfinished)
        progress.on_change(progress)
        time.sleep(REFRESH_SECONDS)
        if not plan.queue:
            if not launcher.is_alive():
                return
        elif (now := time.monotonic()) >= next_poll:
            next_poll = now + min(now - started, QUEUE_POLL_SECONDS)
            had_ended = not launcher.is_alive()
            task_count = plan.queue.count_active_tasks(plan.log_directory)
            if task_count == 0 or (task_count is None and had_ended):
                return


def run_with_launcher(
    plan: Plan, specs: list[JobSpec], grid: Grid, max_tasks: int | None, progress: JobProgress
) -> None:
    """Launch one task for each batch on Slurm, or for each core elsewhere, and wait for them."""
    if not specs:
        return
    settings = grid.composed_config.hydra.launcher
    cores = settings.get("cpus_per_task") or (None if plan.queue else 1)
    use_gpu = any(settings.get(key) for key in ("gpus_per_node", "gpus_per_task", "gres"))
    local_limit = max(count_usable_cores() // (cores or 1), 1)
    limit = max_tasks or (MAX_SLURM_TASKS if plan.queue else local_limit)
    batches = create_batches(specs, max_tasks or (2 if plan.queue else limit), use_gpu)
    count = min(limit, len(batches))
    shares = [[spec.id for batch in batches[k::count] for spec in batch] for k in range(count)]
    run_task = partial(_run_task, plan.path.resolve(), shares, cores)
    launch_tasks = grid.composer.create_launcher(grid.composed_config, plan.log_directory, run_task)
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns at length without accounting
    errors: list[str] = []

    def launch_and_record_error() -> None:
        try:
            launch_tasks(count)
        except Exception as error:
            errors.append(" ".join(f"{type(error).__name__}: {error}".split())[:500])

    thread = threading.Thread(target=launch_and_record_error, daemon=True)
    thread.start()
    _wait_for_tasks(plan, thread, len(specs), progress)
    if not plan.queue:
        thread.join()
    cause = " ".join([f"The job's task ended early; see {plan.log_directory}.", *errors])
    fail_unfinished_jobs(plan, cause, progress)
