"""The commands that run jobs, and `status` and `collect` for a detached sweep."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from nisrun.cli.summary import print_results
from nisrun.cli.terminal import print_message, show_progress
from nisrun.core.errors import StoreError
from nisrun.core.resources import count_usable_cores, pause_garbage_collection
from nisrun.runner import launch
from nisrun.runner.grid import Grid
from nisrun.runner.job_spec import JobSpec
from nisrun.runner.local import JobProgress, probe_device, run_locally
from nisrun.runner.plan import (
    Plan,
    commit_plan,
    create_job_specs,
    create_plan_name,
    prepare_output_directory,
    read_latest_plan,
)
from nisrun.runner.slurm import configure_slurm
from nisrun.storage.files import check_replaceable
from nisrun.storage.recordings_table import RECORDINGS_NAME
from nisrun.storage.records import read_job_states

LARGE_SWEEP_JOB_COUNT = 500  # from this size, planning takes long enough to be announced
MAX_UNSAVED_ERRORS = 5


def get_output_directory(out: str | None, plan_name: str) -> Path:
    return Path(out).expanduser() if out else Path("outputs") / plan_name


def _create_plan(grid: Grid) -> tuple[Plan, list[JobSpec], int | None]:
    """Validate everything before writing to `out`. Also returns `workers`, or None for auto."""
    if grid.job_count >= LARGE_SWEEP_JOB_COUNT:
        print_message(f"Planning {grid.job_count:,} jobs.", error=True)
    points, options = grid.create_points()
    name, queue = create_plan_name(), None
    if launch.get_launcher_kind(grid.composed_config) == "slurm":
        overridden = {override.key for override in grid.overrides}
        queue = configure_slurm(grid.composed_config.hydra.launcher, overridden, name)
    else:
        os.environ.update(grid.composed_config.hydra.job.env_set)
        if any(point.job.device == "cuda" for point in points):
            probe_device("cuda")
    directory = get_output_directory(options.out, name)
    if any(point.job.study.design for point in points):
        check_replaceable(directory / RECORDINGS_NAME, "recordings")
    previous = prepare_output_directory(directory, options.report)
    specs = create_job_specs(grid, points, name, previous)
    job_ids = [spec.id for spec in specs]
    plan = Plan(directory, name, job_ids, grid.import_directories, options.report, queue)
    commit_plan(plan, specs, previous)
    return plan, specs, None if options.workers == "auto" else options.workers


def _get_exit_status(plan: Plan) -> int:
    states = read_job_states(plan.output_directory)
    return int(any(states.get(job_id) != "ok" for job_id in plan.job_ids))


def run_jobs(grid: Grid) -> int:
    """Run the jobs that have no result yet. The exit status is 0 only if all jobs succeeded."""
    with pause_garbage_collection():
        plan, specs, max_workers = _create_plan(grid)
    directory, unfinished_ids = plan.output_directory, plan.find_unfinished_ids()
    pending = [spec for spec in specs if spec.id in unfinished_ids]
    if len(pending) < len(specs):
        print_message(
            f"{len(specs) - len(pending)} of {len(specs)} jobs are already in {directory}."
        )
    if plan.queue and pending:
        print_message(
            f"Submitting {len(pending)} jobs. You may log out, and later run: "
            f"nisrun status {directory}"
        )
    try:
        with show_progress(len(pending)) as progress:
            if launch.get_launcher_kind(grid.composed_config) == "local":
                cores = count_usable_cores()
                run_locally(plan, pending, max_workers, min(cores, max_workers or cores), progress)
            else:
                launch.run_with_launcher(plan, pending, grid, max_workers, progress)
    except KeyboardInterrupt:
        launch.finalize_output(directory, report=False)
        advice = f"To resume, run the same command with out={directory}"
        advice = "The Slurm tasks continue" if plan.queue else advice
        print_message(f"Interrupted; finished jobs are saved. {advice}.", error=True)
        return 130
    for cause in list(dict.fromkeys(progress.unsaved_errors.values()))[:MAX_UNSAVED_ERRORS]:
        print_message(f"Error: {cause}", error=True)
    launch.finalize_output(directory, plan.report)
    if len(plan.find_unfinished_ids()) < len(specs):
        print_results(directory, set(plan.job_ids))
    return _get_exit_status(plan)


def print_status(output_directory: Path) -> int:
    """Count the jobs of the latest command by state."""
    plan, states = read_latest_plan(output_directory), read_job_states(output_directory)
    counts = Counter(states.get(job_id, "unfinished") for job_id in plan.job_ids)
    parts = (f"{counts[state]} {state}" for state in ("ok", "failed", "unfinished"))
    print_message(f"{len(plan.job_ids)} jobs: {', '.join(parts)}")
    if plan.queue and counts["unfinished"]:
        match plan.queue.count_active_tasks(plan.log_directory):
            case None:
                print_message(f"squeue lists no task named {plan.queue.job_name} on this host.")
            case 0:
                print_message("Slurm has no task left; run the command again.")
            case count:
                print_message(f"Slurm has {count} tasks.")
    return 0


def collect_results(output_directory: Path) -> int:
    """Merge the finished jobs. The exit status is 0 only if the latest command's all succeeded."""
    plan = read_latest_plan(output_directory)
    if plan.queue and plan.queue.count_active_tasks(plan.log_directory) == 0:
        with suppress(StoreError):  # the jobs of another release's plan stay unfinished
            launch.fail_unfinished_jobs(plan, "The job's Slurm task ended early.", JobProgress())
    launch.finalize_output(output_directory, plan.report)
    if (output_directory / "results.h5").exists():
        print_results(output_directory)
    print_status(output_directory)
    return _get_exit_status(plan)
