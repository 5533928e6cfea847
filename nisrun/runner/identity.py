"""A job's id: the hash of its config, its input files and the source code that computes it."""

import hashlib
import json
import sys
from collections.abc import Iterable
from importlib.resources import files
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from nisrun.core.config import USER_PARTS
from nisrun.core.errors import NisrunError
from nisrun.core.plugins import import_object
from nisrun.io.arrays import check_total_size
from nisrun.io.paths import list_input_files, list_recording_files
from nisrun.runner.job import Job
from nisrun.storage.dependencies import CODE

type Dependencies = dict[str, str]  # a hash for each name

# Paths under nisrun/ that only present, schedule or store results, and the exceptions among them.
# Every other module is hashed, so a new one is covered by default.
UNHASHED_PATHS = (
    *("cli", "figures", "report", "runner", "storage", "api", "results", "estimator.py"),
    *("__init__.py", "__main__.py", "core/columns.py", "core/resources.py"),
)
HASHED_PATHS = (
    *("runner/execution.py", "runner/ground_truth.py", "runner/job.py", "runner/sources.py"),
    *("storage/checkpoints.py", "storage/models.py", "storage/analysis_records.py"),
)


def _hash_values(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _hash_files(root: Path, paths: Iterable[Path]) -> str:
    return _hash_values({path.relative_to(root).as_posix(): _hash_file(path) for path in paths})


def list_hashed_sources() -> dict[str, Path]:
    """The files of nisrun that can change a result, by their path within the package."""
    package, simulators = Path(__file__).parents[1], Path(str(files("nisrun.data_gen")))
    prefix = f"{package.as_posix()}/"  # Path.relative_to would take most of the time
    sources = {path.as_posix().removeprefix(prefix): path for path in package.rglob("*.py")}
    sources |= {f"data_gen/{path.name}": path for path in simulators.glob("*.py")}
    # The null test reads these files; every other setting is part of a job's config.
    for name in ("train/default.yaml", "model/linear.yaml"):
        sources[f"conf/{name}"] = Path(str(files("nisrun.conf") / name))
    return {
        name: path
        for name, path in sources.items()
        if name in HASHED_PATHS or not {name, name.partition("/")[0]} & {*UNHASHED_PATHS}
    }


def compute_code_hash() -> str:
    return _hash_values({name: _hash_file(path) for name, path in list_hashed_sources().items()})


def import_user_modules(job: Job) -> list[str]:
    """Import the job's plugins, model parts and user simulator, and return their modules' names."""
    objects = dict.fromkeys(job.plugins, "plugins")
    objects |= {name: f"model.{part}" for part in USER_PARTS if (name := getattr(job.model, part))}
    if job.target and not job.built_in:
        objects[job.target] = "sim._target_"
    modules = []
    for name, key in objects.items():
        import_object(name, key)
        module = name.partition(":")[0]
        while module not in sys.modules:  # the rest of the name is attributes
            module = module.rpartition(".")[0]
        modules.append(module)
    return modules


def _hash_module(name: str) -> str:
    """Hash an installed module's package, or a local module and the local ones that it imports."""
    module = sys.modules[name]
    if not getattr(module, "__file__", None):
        return ""
    path = Path(str(module.__file__))
    root = path.parents[name.count(".") + (path.stem == "__init__")]
    if root.name in ("site-packages", "dist-packages"):
        return _hash_files(root, {path, *(root / name.partition(".")[0]).rglob("*.py")})
    finder = ModuleFinder([str(root)], excludes=["nisrun"])
    finder.import_hook(name)
    filenames = (getattr(each, "__file__", None) for each in finder.modules.values())
    return _hash_files(root, (Path(filename) for filename in filenames if filename))


class DependencyHasher:
    """Computes the dependencies of jobs, and reads each file once."""

    def __init__(self) -> None:
        self.code_hash = compute_code_hash()
        self._hashes: Dependencies = {}
        self._inputs: dict[str, Dependencies] = {}

    def hash_dependencies(self, job: Job) -> Dependencies:
        """The hashes of the code, user modules and input files; empty for unreadable input."""
        modules = import_user_modules(job)  # a plugin's reader changes which files are listed
        hashes = {CODE: self.code_hash}
        for module in modules:
            if (name := f"module {module}") not in self._hashes:
                self._hashes[name] = _hash_module(module)
            hashes[name] = self._hashes[name]
        if job.target:
            return hashes
        if (key := _hash_values(job.data_key, job.plugins)) not in self._inputs:
            try:
                self._inputs[key] = self._hash_inputs(job, key)
            except (NisrunError, OSError):
                self._inputs[key] = {}  # the job fails when it runs, and records the cause
        return self._inputs[key] and hashes | self._inputs[key]

    def _hash_inputs(self, job: Job, key: str) -> Dependencies:
        """Hash the content of each file, and the lists of paths.

        The list of all inputs is named by `key`, so that one config has one current record. The
        list of recordings is named by the patterns, which configs with other options share.
        """
        hashes, listings = {}, []
        for config in job.files:
            recordings, paths = list_recording_files(config), list_input_files(config)
            paths += [Path(job.study.design).expanduser()] if job.study.design else []
            check_total_size(recordings, config)
            auxiliary = sorted(map(str, {*paths} - {*recordings}))
            patterns = _hash_values(config.path, auxiliary, job.plugins)
            hashes[f"recordings {patterns}"] = _hash_values(list(map(str, recordings)))
            listings.append(list(map(str, paths)))
            for path in paths:
                if (name := f"file {path}") not in self._hashes:
                    self._hashes[name] = _hash_file(path)
                hashes[name] = self._hashes[name]
        return hashes | {f"inputs {key}": _hash_values(listings)}


def compute_config_key(job: Job) -> str:
    """The hash of the config. Fields at their default are left out: the code hash covers them."""
    return _hash_values(job.model_dump(mode="json", exclude={"device"}, exclude_defaults=True))


def compute_job_id(config_key: str, dependencies: Dependencies) -> str:
    return _hash_values(config_key, dependencies)
