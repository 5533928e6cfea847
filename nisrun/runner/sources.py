"""A job's trajectories, from a simulator or from files."""

import inspect
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nisrun.analysis.inputs import AnalysisData
from nisrun.core.errors import DataError, SettingError
from nisrun.core.plugins import import_object, import_plugins
from nisrun.core.validation import translate_validation_errors
from nisrun.data.design import Design
from nisrun.data.trajectories import Trajectories
from nisrun.data_gen.simulation import Simulation, check_size
from nisrun.io.design import read_study
from nisrun.preprocessing.outliers import check_outliers
from nisrun.runner.job import Job


@dataclass(frozen=True)
class Source:
    """Trajectories, with a simulator's test ones, a contrast's second condition or a design."""

    data: Trajectories
    test: Trajectories | None = None
    second: Trajectories | None = None
    simulation: Simulation | None = None
    is_simulated: bool = False
    design: Design | None = None

    @cached_property
    def analysis_data(self) -> AnalysisData:
        lattice = self.simulation.lattice if self.simulation else None
        return AnalysisData(
            self.data, self.test, self.second, lattice, self.is_simulated, self.design
        )


def _get_simulator_settings(job: Job) -> dict[str, Any]:
    return {name: value for name, value in job.sim.items() if name != "_target_"}


def _simulate(job: Job, **changes: Any) -> Any:
    assert job.target
    rng = np.random.default_rng([job.seed, 0])
    if not job.built_in:
        return import_object(job.target, "sim._target_")(rng=rng, **_get_simulator_settings(job))
    try:
        with translate_validation_errors("sim"):
            return import_object(job.target, "sim._target_")(
                rng, **_get_simulator_settings(job) | changes
            )
    except SettingError as error:
        message = str(error)
        for name, level in job.noise:  # name the key that the user typed
            message = message if level is None else message.replace(f"sim.{name}", f"noise.{name}")
        raise SettingError(message) from None


def check_simulator(job: Job) -> tuple[int, int] | None:
    """Check the settings without the full run. Returns a built-in one's channels and blocks.

    A user's own simulator is not called, so that its faults fail only its own jobs.
    """
    assert job.target
    if not job.built_in:
        try:
            inspect.signature(import_object(job.target, "sim._target_")).bind(
                rng=None, **_get_simulator_settings(job)
            )
        except TypeError as error:
            raise SettingError(f"The sim settings do not suit {job.target}: {error}.") from None
        return None
    counts = {name: job.sim.get(name) for name in ("trajectories", "test_trajectories")}
    small_counts = {name: min(n, 2) for name, n in counts.items() if isinstance(n, int)}
    small = _simulate(job, **small_counts)
    sizes = ("trajectories", "steps", "test_trajectories", "test_steps")
    check_size(len(small.channels), *(int(job.sim[name]) for name in sizes))
    rows, columns = small.lattice or (1, 1)
    return len(small.channels), rows * columns


def _convert_array(returned: Any, target: str) -> Trajectories:
    array = np.asarray(returned)
    if array.ndim != 3 or array.dtype.kind not in "biuf" or not array.size:
        raise DataError(
            f"{target} must return numbers as trajectory × time × channel, not {array.dtype} "
            f"values of shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise DataError(f"{target} returned NaN or infinite values; it may have diverged.")
    array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    return Trajectories.from_equal_lengths(array, tuple(str(k + 1) for k in range(array.shape[2])))


def _get_time_step(job: Job) -> float | None:
    """A simulator's setting `dt`, or else the `DT` of a built-in one's module."""
    assert job.target
    module = sys.modules.get(job.target.rpartition(".")[0]) if job.built_in else None
    step = job.sim.get("dt", getattr(module, "DT", None))
    return float(step) if isinstance(step, int | float) and step > 0 else None


def _read_or_simulate(job: Job) -> Source:
    if job.study.design:
        listed = job.read_design()
        data, design = read_study(listed, listed.create_config(job.sim))
        return Source(data, design=design)
    if not job.target:
        from nisrun.io.recordings import read_recordings

        data = read_recordings(job.files[0])
        if not job.contrast:
            return Source(data)
        return Source(
            data, second=read_recordings(job.files[1], data.channels, data.excluded_channels)
        )
    simulation = _simulate(job)
    if not isinstance(simulation, Simulation):
        data = replace(_convert_array(simulation, job.target), time_step=_get_time_step(job))
        return Source(data, is_simulated=True)
    train, test = (
        replace(
            Trajectories.from_equal_lengths(sample.observed, simulation.channels),
            channel_groups=simulation.channel_groups,
            time_step=_get_time_step(job),
        )
        for sample in (simulation.train, simulation.test)
    )
    return Source(train, test, simulation=simulation, is_simulated=True)


def load_source(job: Job) -> Source:
    import_plugins(job.plugins)
    source = _read_or_simulate(job)
    if source.is_simulated:
        check_outliers(source.data)
    return source


def extend_import_path(directories: list[str]) -> None:
    """Let `_target_` name a module in these directories, without hiding an installed one."""
    sys.path += [directory for directory in directories if directory not in sys.path]
