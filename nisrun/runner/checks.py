"""Validate what the typed configs cannot: imports, simulator settings, and q against the data."""

import json
from collections import defaultdict
from typing import Any

from nisrun.core.errors import SettingError
from nisrun.runner.identity import import_user_modules
from nisrun.runner.job import Job
from nisrun.runner.sources import check_simulator
from nisrun.storage.settings import NOISES


def _is_continuous(name: str, value: Any) -> bool:
    is_number = isinstance(value, float) or (name in NOISES and type(value) is int)
    return is_number and abs(value) < 2**63  # false for NaN


def _check_scale(job: Job, p: int, site_count: int) -> None:
    if job.q != "auto" and job.model.codec != "identity" and (job.q > p or job.q % site_count):
        rule = f"a multiple of {site_count}" if site_count > 1 else "from 1"
        raise SettingError(f"q={job.q}: must be {rule} up to the {p} channels of this sim.")
    for name in ("steps", "test_steps"):
        if isinstance(job.lag, int) and job.lag > job.sim[name]:
            raise SettingError(f"lag={job.lag} is longer than sim.{name}={job.sim[name]}.")


def _check_simulated_jobs(jobs: list[Job]) -> None:
    """Check jobs whose simulators differ only in continuous settings.

    The valid values of such a setting form an interval, so only the extremes need a dry run.
    """
    names = [name for name, value in jobs[0].sim.items() if _is_continuous(name, value)]
    indices = {0}
    for name in names:
        values = [job.sim[name] for job in jobs]
        indices |= {values.index(min(values)), values.index(max(values))}
    shapes = {check_simulator(jobs[index]) for index in sorted(indices)}
    for shape in filter(None, shapes):
        for job in jobs:
            _check_scale(job, *shape)


def check_jobs(jobs: list[Job]) -> None:
    """Raise SettingError if a job cannot run, whatever its data."""
    families: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        import_user_modules(job)
        if job.target and job.contrast:
            raise SettingError("contrast compares two sets of recordings, so it needs sim=file.")
        if job.study.design and job.target:
            raise SettingError("study.design needs sim=file.")
        if job.study.design and job.contrast:
            raise SettingError("contrast conflicts with study.design: remove it.")
        discrete = {k: v for k, v in job.sim.items() if not _is_continuous(k, v)}
        families[json.dumps(discrete) if job.target else job.data_key].append(job)
    for family in families.values():
        if family[0].target:
            _check_simulated_jobs(family)
        else:
            _ = family[0].files  # validates the sim.* options, and any design
