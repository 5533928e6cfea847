"""Shortcuts that several test files share."""

import sys

import numpy as np

from nisrun.analysis import tasks
from nisrun.analysis.dispatch import run_analysis
from nisrun.data.trajectories import Trajectories
from nisrun.runner.grid import Grid
from nisrun.runner.sources import load_source
from nisrun.training.initialization import initialize_networks
from nisrun.training.replica import Replica
from nisrun.training.stages import Stage
from nisrun.training.trainer import Trainer

COMMAND = [sys.executable, "-m", "nisrun"]
TINY = ["train=quick", "train.steps=20", "report=false"]
SMALL = ["sim.trajectories=300", "sim.test_trajectories=100"]


def create_job(*overrides):
    return Grid(list(overrides), False, "config", None).create_points()[0][0].job


def create_tasks(*overrides):
    """The macro and the micro task of a command."""
    job = create_job(*overrides)
    folds = load_source(job).analysis_data.get_folds(job)[:1]
    scales = tasks.resolve_scale(job, folds[0].p), folds[0].p
    return [task for q in scales for task in tasks.create_tasks(q, folds, job)]


def create_replica(task, stage=1):
    """The task's first start, at the beginning of `stage`, with its codec unfrozen."""
    network = initialize_networks(task)[0]
    replica = Replica(task, 0, network, Stage(1, task.train.steps, is_final=True))
    if stage == 1:
        return replica
    return Replica(task, 0, network, Stage(2, task.train.steps, is_final=True), replica)


def fit_task(task):
    """The model of the task's last level."""
    return tasks.fit_models([task], Trainer())[task].get_models()[-1]


def run_job(*overrides):
    job = create_job(*overrides)
    return run_analysis(load_source(job).analysis_data, job, Trainer())


def create_trajectories(array):
    array = np.asarray(array)
    array = array if array.ndim == 3 else array[None]
    return Trajectories.from_equal_lengths(array, tuple(map(str, range(array.shape[-1]))))


SIMULATOR = """
import os
import signal

import numpy as np
from own_values import A


def simulate(rng, sigma, fault):
    fault = "none" if os.path.exists("fixed") else fault
    if fault == "raise":
        raise RuntimeError("on purpose")
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    x = sigma * rng.standard_normal((20, 200, 3))
    for t in range(1, 200):
        x[:, t] += A * x[:, t - 1]
    return x * (np.nan if fault == "diverge" else 1)
"""


def write_user_simulator(directory):
    """Write a user's config directory, and return the arguments that run its simulator."""
    (directory / "conf/sim").mkdir(parents=True)
    (directory / "conf/sim/own.yaml").write_text(
        "_target_: own.simulate\nsigma: 1.0\nfault: none\n"
    )
    (directory / "conf/own.py").write_text(SIMULATOR)
    (directory / "conf/own_values.py").write_text("A = 0.9")
    return ["--config-dir", "conf", "sim=own", "q=1", *TINY]
