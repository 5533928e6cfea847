"""The plan of a command: its jobs, frozen in `<out>/sweeps/<name>.json`."""

import json
import re
import secrets
import time
from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nisrun.core.errors import StoreError
from nisrun.runner.grid import Grid, GridPoint
from nisrun.runner.identity import DependencyHasher, compute_config_key, compute_job_id
from nisrun.runner.job import Job
from nisrun.runner.job_spec import JobSpec, SweepInfo, read_package_versions
from nisrun.runner.slurm import SlurmQueue
from nisrun.storage.dependencies import (
    Observations,
    combine_observations,
    observe_job,
    write_observation_file,
)
from nisrun.storage.files import check_replaceable, remove_orphaned_temporaries, write_atomically
from nisrun.storage.merging import repair_jobs
from nisrun.storage.records import get_job_path, read_job_states

PLAN_NAME = re.compile(r"(?P<time>\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d)_[0-9a-f]{6}")


@dataclass(frozen=True)
class Plan:
    """A command's plan, without its jobs' configs, which only the same release can validate.

    Attributes:
        import_directories: The working directory, and then the others that hold user modules.
        queue: Where its tasks are, if they were submitted to Slurm.
    """

    output_directory: Path
    name: str
    job_ids: list[str]
    import_directories: list[str]
    report: bool
    queue: SlurmQueue | None

    @property
    def path(self) -> Path:
        return self.output_directory / "sweeps" / f"{self.name}.json"

    @property
    def log_directory(self) -> Path:
        return self.path.resolve().with_suffix("")

    def find_unfinished_ids(self) -> set[str]:
        """The jobs that have neither a result nor a failure."""
        return set(self.job_ids) - set(read_job_states(self.output_directory))


def create_plan_name() -> str:
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"


def create_job_specs(
    grid: Grid, points: list[GridPoint], name: str, previous: Observations
) -> list[JobSpec]:
    """One spec for each distinct job. `previous` holds the observations of earlier commands."""
    # The time orders commands that cannot see each other; the count guards against clock skew.
    sequence = max([time.time_ns(), *(each.sequence + 1 for each in previous.values())])
    sweep = SweepInfo(name, sequence, grid.sweep_command, read_package_versions())
    hasher, specs = DependencyHasher(), dict[str, JobSpec]()
    for index, point in enumerate(points):
        key, dependencies = compute_config_key(point.job), hasher.hash_dependencies(point.job)
        job_id, command = compute_job_id(key, dependencies), grid.format_command(point)
        spec = JobSpec(point.job, key, job_id, dependencies, point.keys, command, sweep, index)
        specs.setdefault(job_id, spec)
    return list(specs.values())


def _write_plan(plan: Plan, specs: list[JobSpec]) -> None:
    dependency_indices: dict[tuple[tuple[str, str], ...], int] = {}
    jobs = [
        {
            **{
                name: getattr(spec, name)
                for name in ("key", "id", "overridden", "command", "index")
            },
            "job": spec.job.model_dump(exclude_defaults=True),
            "dependencies": dependency_indices.setdefault(
                tuple(spec.dependencies.items()), len(dependency_indices)
            ),
        }
        for spec in specs
    ]
    content = {
        "folders": plan.import_directories,
        "report": plan.report,
        "slurm": bool(plan.queue),
        "queue": vars(plan.queue) if plan.queue else {},
        "sweep": vars(specs[0].sweep),
        "dependencies": list(dependency_indices),
        "jobs": jobs,
    }
    with write_atomically(plan.path) as temporary_path:
        temporary_path.write_text(json.dumps(content))


def read_plan(path: Path) -> Plan:
    """Read a plan file of this release or an earlier one."""
    try:
        content = json.loads(path.read_bytes())
        queue_fields = content.get("queue") or {"job_name": f"nisrun_{path.stem}"}
        return Plan(
            path.parent.parent,
            path.stem,
            [job["id"] for job in content["jobs"]],
            content["folders"],
            content["report"],
            SlurmQueue(**queue_fields) if content["slurm"] else None,
        )
    except (ValueError, KeyError) as error:
        raise StoreError(f"The plan {path} is damaged ({error}). Run its command again.") from None


def read_job_specs(plan: Plan, job_ids: Container[str]) -> list[JobSpec]:
    """The plan's jobs that are in `job_ids`. Raises StoreError for another release's plan."""
    content, specs = json.loads(plan.path.read_bytes()), []
    try:
        sweep = SweepInfo(**content["sweep"])
        for fields in content["jobs"]:
            if fields["id"] in job_ids:
                dependencies = dict(content["dependencies"][fields["dependencies"]])
                fields |= {"job": Job(**fields["job"]), "dependencies": dependencies}
                specs.append(JobSpec(**fields, sweep=sweep))
    except (KeyError, TypeError, ValueError):
        raise StoreError(f"{plan.path} is from another release. Run its command again.") from None
    return specs


def read_latest_plan(output_directory: Path) -> Plan:
    candidates = [
        (match["time"], path.stat().st_mtime_ns, path)
        for path in output_directory.glob("sweeps/*.json")
        if (match := PLAN_NAME.fullmatch(path.stem))
    ]
    if not candidates:
        raise StoreError(f"{output_directory} is not the output directory of a run or a sweep.")
    return read_plan(max(candidates)[-1])


def clean_output_directory(output_directory: Path) -> None:
    for name in (".", "jobs", "sweeps", "checkpoints"):
        remove_orphaned_temporaries(output_directory / name)


def prepare_output_directory(output_directory: Path, report: bool) -> Observations:
    """Refuse a directory with foreign files in the way, and repair `jobs/`.

    Returns:
        The observations of the earlier commands.
    """
    if report:
        check_replaceable(output_directory / "report.html", "report")
    previous = repair_jobs(output_directory)
    try:
        (output_directory / "jobs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"out={output_directory} cannot be written: {error.strerror}.") from None
    clean_output_directory(output_directory)
    return previous


def commit_plan(plan: Plan, specs: list[JobSpec], previous: Observations) -> None:
    """Store the plan, make its jobs the current ones, and clear their failures for a retry."""
    _write_plan(plan, specs)
    observed = combine_observations(observe_job(spec.get_identity()) for spec in specs)
    if any(
        name not in previous or previous[name].hash != each.hash for name, each in observed.items()
    ):
        write_observation_file(plan.output_directory, plan.name, observed)
    states = read_job_states(plan.output_directory)
    for job_id in plan.job_ids:
        if job_id in states:
            get_job_path(plan.output_directory, job_id, failed=True).unlink(missing_ok=True)
