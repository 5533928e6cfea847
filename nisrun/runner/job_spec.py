"""A job with its id and its position in a sweep."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nisrun.core.errors import StoreError
from nisrun.runner.identity import Dependencies
from nisrun.runner.job import Job
from nisrun.storage.dependencies import CODE
from nisrun.storage.records import JobRecord, get_job_path, write_record

PACKAGES = ("nisrun", "torch", "numpy", "scipy", "pandas", "h5py", "hydra-core")
MAX_ERROR_LENGTH = 2000


def read_package_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}


@dataclass(frozen=True)
class SweepInfo:
    """What the jobs of one command have in common.

    Attributes:
        name: Unique, and sorts by time.
        sequence: Greater than that of every earlier command in the output directory.
        command: A command that runs all of the jobs.
    """

    name: str
    sequence: int
    command: str
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class JobSpec:
    """A job as a worker receives it, frozen at planning time.

    Attributes:
        key: The hash of the config.
        id: The hash of `key` and `dependencies`.
        overridden: The config keys that the command line set.
        command: A command that runs this job alone.
        index: The position in the grid.
    """

    job: Job
    key: str
    id: str
    dependencies: Dependencies
    overridden: list[str]
    command: str
    sweep: SweepInfo
    index: int

    def get_identity(self) -> dict[str, Any]:
        """The metadata that decides whether the job's record is current."""
        return {
            "id": self.id,
            "key": self.key,
            "dependencies": self.dependencies,
            "sweep": self.sweep.name,
            "sequence": self.sweep.sequence,
        }

    def get_metadata(self) -> dict[str, Any]:
        """The attributes of the job's record, by their names in the file format."""
        return self.get_identity() | {
            "overridden": self.overridden,
            "command": self.command,
            "sweep_command": self.sweep.command,
            "place": self.index,
            "config": self.job.config,
            "versions": self.sweep.versions,
            "code_hash": self.dependencies.get(CODE, ""),
        }

    def write_failure(self, output_directory: Path, cause: str, traceback: str = "") -> str:
        """Write a failure record. Returns `cause` if that write fails too, and else ""."""
        row = self.job.labels | {"status": "failed", "error": cause[:MAX_ERROR_LENGTH]}
        texts = {"traceback": traceback.splitlines()}
        record = JobRecord(self.get_metadata(), {"summary": [row]}, texts=texts)
        try:
            write_record(get_job_path(output_directory, self.id, failed=True), record)
        except StoreError:
            return cause
        return ""
