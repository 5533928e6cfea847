"""Batching, resumption and failure handling of sweeps."""

import os
import resource
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import nisrun
from nisrun.runner.batching import create_batches
from nisrun.runner.grid import Grid
from nisrun.runner.plan import create_job_specs
from nisrun.training.trainer import Trainer
from processes import run_command, start_command
from support import SMALL, TINY, write_user_simulator

SWEEP = ["-m", *TINY, *SMALL, "out=o"]


def read_summary(out):
    return nisrun.read_results(out).drop(columns="seconds").sort_values("run", ignore_index=True)


def get_inodes(out):
    return {path: path.stat().st_ino for path in Path(out).glob("jobs/*.h5")}


@pytest.mark.parametrize(("device", "status"), [("auto", 0), ("cuda", 1)])
def test_parent_process_never_probes_the_gpu(cli, monkeypatch, device, status):
    def count_no_devices():
        Path(f"{os.getpid()}.probed").touch()
        return 0

    monkeypatch.setattr(torch.cuda, "device_count", count_no_devices)
    assert cli(*SWEEP, f"device={device}")[0] == status
    probing_pids = {int(path.stem) for path in Path().glob("*.probed")}
    assert probing_pids
    assert os.getpid() not in probing_pids


def test_tables_average_over_seeds_and_match_a_single_job(cli):
    assert cli(*SWEEP, "q=1,2", "train.lr=0.01,0.001", "seed=0,1")[0] == 0
    summary, table = nisrun.read_results("o"), nisrun.read_results("o", "tables/mae")
    expected = summary.groupby(["q", "train.lr"], sort=False).mae.agg(["mean", "std", "count"])
    np.testing.assert_allclose(table[["mean", "std", "count"]], expected)
    assert summary.groupby(["train.lr", "seed"]).j_micro.nunique().eq(1).all()
    cli(*TINY, *SMALL, "q=2", "train.lr=0.001", "seed=1", "out=single")
    assert nisrun.read_results("single").delta_j[0] == summary.delta_j.iloc[-1]


def test_batches_share_baselines_and_fill_the_workers():
    grid = Grid(["q=1,2,3", "seed=range(7)", "noise.sigma=0.1,0.2"], True, "config", None)
    jobs = create_job_specs(grid, grid.create_points()[0], "name", {})
    batches = create_batches(jobs, 8, False)
    assert set(map(len, batches)) == {3}  # the three scales of each seed and noise level
    assert list(map(len, create_batches(jobs, 2, False))) == [6] * 5 + [3] * 4
    assert sorted(each.index for group in batches for each in group) == list(range(42))
    assert sum(len({each.job.data_key for each in group}) for group in batches) == 14
    assert len(create_batches(jobs, 1, True)) == 1


def test_sweep_resumes_and_extends_while_a_reader_is_open(cli):
    cli(*SWEEP, "seed=0,1")
    before = get_inodes("o")
    with h5py.File("o/results.h5") as reader:
        assert "2 of 3 jobs are already in" in cli(*SWEEP, "seed=0,1,2")[1]
        assert len(reader["summary"][:]) == 2
    assert before.items() < get_inodes("o").items()
    assert list(nisrun.read_results("o").seed) == [0, 1, 2]
    assert "3 jobs: 3 ok, 0 failed, 0 unfinished" in cli("status", "o")[1]

    expected = read_summary("o")
    Path("o/results.h5").unlink()
    assert cli("collect", "o")[0] == 0
    shutil.rmtree("o/jobs")
    cli(*SWEEP, "seed=0")
    pd.testing.assert_frame_equal(read_summary("o"), expected)
    next(Path("o/jobs").iterdir()).write_text("damaged")
    Path("o/results.h5").write_text("damaged")
    assert cli(*SWEEP, "seed=0,1,2")[0] == 0
    pd.testing.assert_frame_equal(read_summary("o"), expected)


def test_changed_data_supersede_the_old_result(cli):
    first, second = np.random.default_rng(0).standard_normal((2, 300, 3)).cumsum(1)
    values = []
    for x in (first, second, first):
        np.save("x.npy", x)
        cli("sim=file", "sim.path=x.npy", "q=1", *TINY, "out=o")
        values += list(nisrun.read_results("o").j)
    assert values[0] == values[2] != values[1]
    assert list(nisrun.read_results("o", "superseded").j) == [values[1]]


def test_user_simulator_reruns_when_its_source_changes(tmp_path):
    options = write_user_simulator(tmp_path)
    for text in ("A = 0.9", "A = 0.50"):
        (tmp_path / "conf/own_values.py").write_text(text)
        assert run_command(*options, "noise.sigma=2", "out=o", cwd=tmp_path)[0] == 0
    new, old = (
        nisrun.read_results(tmp_path / "o", name).iloc[0] for name in ("summary", "superseded")
    )
    assert (new.sim, new.sigma) == ("own", 2)
    assert (old.j, new.j) == pytest.approx((0.83, 0.14), abs=0.1)
    assert "'sigmaa'" in run_command(*options, "+sim.sigmaa=1", cwd=tmp_path)[1]


def test_failures_are_isolated_and_retried(tmp_path):
    options = [
        "-m",
        *write_user_simulator(tmp_path),
        "sim.fault=none,raise,diverge,kill,other",
        "out=o",
        "workers=1",
    ]
    assert run_command(*options, cwd=tmp_path)[0] == 1
    summary = nisrun.read_results(tmp_path / "o")
    assert list(summary.status) == ["ok", "failed", "failed", "failed", "ok"]
    for cause, error in zip(
        ("RuntimeError: on purpose", "NaN", "SIGKILL"), summary.error[1:4], strict=True
    ):
        assert cause in error
    (tmp_path / "fixed").touch()
    assert run_command(*options, cwd=tmp_path)[0] == 0
    assert list(nisrun.read_results(tmp_path / "o").status) == ["ok"] * 5


def test_user_simulator_runs_through_submitit(tmp_path):
    options = ["-m", *write_user_simulator(tmp_path), "seed=0,1", "sim.fault=none,kill"]
    status, error = run_command(*options, "hydra/launcher=submitit_local", "out=o 1", cwd=tmp_path)
    assert status == 1, error
    run_command(*options, "out=local", cwd=tmp_path)
    assert list(nisrun.read_results(tmp_path / "o 1").status) == ["ok", "failed"] * 2
    pd.testing.assert_frame_equal(read_summary(tmp_path / "o 1"), read_summary(tmp_path / "local"))


def test_killed_and_concurrent_commands_match_an_uninterrupted_one(cli, tmp_path):
    sweep = [*SWEEP, "seed=range(12)", "workers=1"]
    for signal_number in (signal.SIGKILL, signal.SIGINT):
        finished_count = len(get_inodes("o"))
        process = start_command(*sweep)
        while len(get_inodes("o")) == finished_count and process.is_alive():
            time.sleep(0.01)
        os.killpg(process.pid, signal_number)
        process.join()
        for path in tmp_path.rglob("*.h5"):
            h5py.File(path).close()
    processes = [start_command(*sweep) for _ in range(2)]
    for process in processes:
        process.join()
        assert process.exitcode == 0
    cli(*sweep, "out=uninterrupted")
    pd.testing.assert_frame_equal(read_summary("o"), read_summary("uninterrupted"))


@pytest.mark.parametrize("jobs_fit", [False, True])
def test_failed_write_preserves_results(cli, jobs_fit):
    """RLIMIT_FSIZE simulates a full disk."""
    cli(*SWEEP, "seed=0")
    before, size = read_summary("o"), Path("o/results.h5").stat().st_size
    limit = int(size * (1.2 if jobs_fit else 0.5))
    set_limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
    status, error = run_command(*SWEEP, "seed=0,1", prepare=set_limit)
    assert status == 1
    assert "Could not write" in error
    assert "Traceback" not in error
    pd.testing.assert_frame_equal(read_summary("o"), before)
    assert not list(Path("o").rglob("*.tmp"))
    assert cli(*SWEEP, "seed=0,1")[0] == 0


def test_jobs_that_differ_in_test_settings_share_one_training(cli, monkeypatch):
    create_replicas = Trainer._create_replicas

    def record_training(trainer, task):
        with Path("trainings.txt").open("a") as file:
            print(task.q, file=file)
        return create_replicas(trainer, task)

    options = *TINY, *SMALL
    assert cli(*options, "sim.test_region=outside", "out=alone")[0] == 0
    monkeypatch.setattr(Trainer, "_create_replicas", record_training)
    assert cli("-m", *options, "sim.test_region=outside,whole", "out=o")[0] == 0
    assert sorted(Path("trainings.txt").read_text().split()) == ["2", "4"]
    rows, (alone,) = read_summary("o").set_index("run"), read_summary("alone").itertuples()
    assert (rows.mae[alone.run], rows.j[alone.run]) == (alone.mae, alone.j)
    assert rows.mae.nunique() == 2
