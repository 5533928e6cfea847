"""Slurm's queue and options, with mock `squeue` and `sbatch` programs."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import nisrun
from nisrun.core.errors import SettingError
from nisrun.runner import launch
from nisrun.runner.grid import Grid
from nisrun.runner.plan import read_latest_plan
from nisrun.runner.slurm import SlurmQueue, configure_slurm
from support import SMALL, TINY


@pytest.fixture
def set_listing(tmp_path, monkeypatch):
    """Put mock programs on the PATH. Returns a function that sets the output of squeue."""
    scripts = {
        "squeue": f'echo "$@ $SQUEUE_PARTITION" > {tmp_path}/arguments; cat {tmp_path}/listing',
        "sbatch": "echo rejected >&2; exit 1",
        "srun": "exit 1",
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return (tmp_path / "listing").write_text


def test_empty_listing_is_trusted_only_after_tasks_were_listed_and_purged(set_listing, tmp_path):
    queue = SlurmQueue("name")
    assert queue.count_active_tasks(tmp_path) is None  # squeue fails
    for listing, expected in (
        ("", None),
        ("CLUSTER: other\nPENDING\nRUNNING\nFAILED\n", 2),
        ("", None),
        ("CANCELLED\nCOMPLETED\n", 0),
    ):
        set_listing(listing)
        assert queue.count_active_tasks(tmp_path) == expected
    set_listing("")
    os.utime(tmp_path / "last_listed", (0, 0))
    assert queue.count_active_tasks(tmp_path) == 0


def configure_launcher(*overrides):
    grid = Grid(["hydra/launcher=slurm", *(f"++hydra.launcher.{each}" for each in overrides)])
    launcher = grid.composed_config.hydra.launcher
    return launcher, configure_slurm(launcher, {each.key for each in grid.overrides}, "plan")


def test_query_covers_hidden_partitions_and_other_clusters(set_listing, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "filter")
    _, queue = configure_launcher("name=own", "additional_parameters.clusters=other")
    queue.count_active_tasks(tmp_path)
    arguments = set((tmp_path / "arguments").read_text().split())
    assert {"--all", "--clusters=other", "--name=own_plan"} <= arguments
    assert "filter" not in arguments


@pytest.mark.parametrize(
    ("option", "key"),
    [
        ("mem_per_cpu=2G", "mem_gb"),
        ("mem_per_gpu=2G", "mem_gb"),
        ("additional_parameters={mem-per-cpu:2G}", "mem_gb"),
        ("cpus_per_gpu=4", "cpus_per_task"),
    ],
)
def test_user_option_replaces_the_presets_resource(set_listing, option, key):
    assert configure_launcher()[0][key] is not None
    assert configure_launcher(option)[0][key] is None
    with pytest.raises(SettingError, match=f"hydra.launcher.{key}"):
        configure_launcher(option, f"{key}=4")


def test_rejected_submission_fails_the_jobs_with_its_cause(cli, set_listing):
    set_listing("")
    status, _, error = cli("hydra/launcher=slurm", *TINY, *SMALL, "out=o")
    assert status == 1
    assert "rejected" in error


def test_task_runs_jobs_that_were_presumed_dead(cli, set_listing, monkeypatch):
    monkeypatch.setattr(launch, "run_with_launcher", lambda *_: None)
    cli("hydra/launcher=slurm", *TINY, *SMALL, "out=o")
    set_listing("")
    assert "0 failed, 1 unfinished" in cli("collect", "o")[1]
    set_listing("CANCELLED")
    assert "1 failed, 0 unfinished" in cli("collect", "o")[1]
    plan = read_latest_plan(Path("o"))
    launch._run_task(plan.path, [plan.job_ids], 1, SimpleNamespace(task=0))
    assert list(nisrun.read_results("o").status) == ["ok"]
