"""Configure submitit's Slurm launcher, and query the state of a sweep's tasks."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from nisrun.core.errors import SettingError

TERMINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
RETENTION_SECONDS = 300  # Slurm's default MinJobAge, for which squeue lists a finished job
SQUEUE_TIMEOUT_SECONDS = 60
# Each resource of the preset, and the sbatch options that replace it or cannot accompany it.
EXCLUSIVE_OPTIONS = {
    "mem_gb": ("mem", "mem_per_cpu", "mem_per_gpu"),
    "cpus_per_task": ("cpus_per_gpu",),
}


@dataclass(frozen=True)
class SlurmQueue:
    """The arguments with which squeue finds a sweep's tasks."""

    job_name: str
    clusters: str | None = None

    def count_active_tasks(self, log_directory: Path) -> int | None:
        """The number of pending or running tasks; None if it is unknown.

        An empty listing can mean that the tasks are invisible to this user or host. It counts as 0
        only if the same query listed them before, and long enough ago for Slurm to purge them. A
        marker file in `log_directory` records the time of the last listing.
        """
        command = ["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%T"]
        command += [f"--name={self.job_name}"]
        command += [f"--clusters={self.clusters}"] if self.clusters else []
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        try:
            output = subprocess.check_output(
                command,
                stderr=subprocess.DEVNULL,
                text=True,
                env=environment,
                timeout=SQUEUE_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        # --clusters adds a heading of two words for each cluster.
        states = [line.strip() for line in output.splitlines() if len(line.split()) == 1]
        marker = log_directory / "last_listed"
        if states:
            with suppress(OSError):
                marker.touch()
            return sum(state not in TERMINAL_STATES for state in states)
        is_purged = marker.exists() and time.time() - marker.stat().st_mtime > RETENTION_SECONDS
        return 0 if is_purged else None


def configure_slurm(launcher: DictConfig, overridden: set[str], plan_name: str) -> SlurmQueue:
    """Give `launcher` a unique job name, and unset the resources that other options replace.

    Args:
        overridden: The keys that the command line set.
    """
    extra = {k.replace("-", "_"): v for k, v in (launcher.additional_parameters or {}).items()}
    if "job_name" in extra:
        raise SettingError(
            "hydra.launcher.additional_parameters cannot set job_name: use hydra.launcher.name."
        )
    for key, alternatives in EXCLUSIVE_OPTIONS.items():
        for name in alternatives:
            if launcher.get(name) is None and name not in extra:
                continue
            if f"hydra.launcher.{key}" in overridden and launcher[key] is not None:
                raise SettingError(f"sbatch rejects hydra.launcher.{key} with {name}: remove one.")
            launcher[key] = None
    if not shutil.which("sbatch"):
        raise SettingError("This hydra/launcher needs Slurm, but sbatch is not on the PATH.")
    launcher.name = f"{launcher.name}_{plan_name}".replace(",", "_")  # squeue splits at commas
    clusters = extra.get("clusters", extra.get("cluster", os.environ.get("SBATCH_CLUSTERS")))
    return SlurmQueue(launcher.name, clusters)
