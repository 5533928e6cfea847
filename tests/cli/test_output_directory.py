"""Commands that share a directory with earlier results, with data, or with a user's files."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import nisrun

FAST = ["sim=file", "q=1", "train.steps=0", "device=cpu"]
FORMAT1_RESULTS = Path(__file__).parents[1] / "compatibility/format1/continuous.h5"


def write_recording(path, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).standard_normal((201, 3))
    np.savetxt(path, noise[1:] + noise[:-1], delimiter=",")


@pytest.fixture
def run_on(cli):
    """Fit a path, with `o` as the output directory. Returns (status, stdout, stderr)."""
    return lambda path, *more: cli(*FAST, "report=false", "out=o", f"sim.path={path}", *more)


def test_rerun_with_renamed_input_keeps_the_result_current(cli, run_on):
    write_recording("a.csv")
    run_on("a.csv")
    expected = nisrun.read_results("o")
    Path("a.csv").rename("b.csv")
    status, _, error = run_on("a.csv")
    assert status == 1
    assert "a.csv" in error
    pd.testing.assert_frame_equal(nisrun.read_results("o"), expected)
    assert cli("apply", "o", "sim.path=b.csv", "out=applied")[0] == 0


def test_model_of_a_superseded_result_loads_after_a_failed_rerun(run_on):
    write_recording("a.csv")
    run_on("a.csv")
    expected = nisrun.load("o").j
    Path("a.csv").write_text("")
    assert run_on("a.csv")[0] == 1
    assert list(nisrun.read_results("o").status) == ["failed"]
    with pytest.warns(UserWarning, match="earlier data or code"):
        assert nisrun.load("o").j == expected


@pytest.mark.parametrize("path", ["o", "o/*"])
def test_output_directory_can_be_the_data_directory(cli, run_on, path):
    write_recording("o/a.csv")
    assert run_on(path)[0] == 0
    assert cli("apply", "o", f"sim.path={path}", "out=o")[0] == 0
    status, printed, _ = run_on(path)
    assert status == 0
    assert "1 of 1 jobs are already in" in printed


def test_added_file_supersedes_every_config_of_that_pattern(run_on):
    write_recording("data/a.csv")
    run_on("data", "sim.detrend=true")
    write_recording("data/b.csv", 1)
    run_on("data")
    assert len(nisrun.read_results("o")) == len(nisrun.read_results("o", "superseded")) == 1


@pytest.mark.parametrize("name", ["report.html", "results.h5"])
def test_foreign_file_in_the_way_is_refused_before_any_job(run_on, name):
    write_recording("a.csv")
    write_recording(f"o/{name}")
    status, _, error = run_on("a.csv", "report=true")
    assert status == 1
    assert f"Refusing to replace o/{name}" in error
    assert [path.read_text() for path in Path("o").iterdir()] == [Path("a.csv").read_text()]


def test_foreign_files_are_left_unchanged(cli, run_on):
    write_recording("a.csv")
    run_on("a.csv", "report=true")
    assert run_on("a.csv", "seed=1", "report=true")[0] == 0
    shutil.copy(next(Path("o/jobs").iterdir()), "o/jobs/best.h5")
    with h5py.File("o/jobs/data.h5", "w") as file:
        file["x"] = [1.0]
    for name in ("report.html", "jobs/mine.h5", "sweeps/mine.json"):
        Path("o", name).write_text("mine")
    names = "report.html", "jobs/mine.h5", "jobs/data.h5", "jobs/best.h5", "sweeps/mine.json"
    expected = {name: Path("o", name).read_bytes() for name in names}
    assert "Refusing to replace o/report.html" in cli("collect", "o")[2]
    assert run_on("a.csv", "seed=2")[0] == cli("collect", "o")[0] == 0
    assert {name: Path("o", name).read_bytes() for name in names} == expected
    assert list(nisrun.read_results("o").seed) == [0, 1, 2]


def test_huge_lag_does_not_break_later_commands(run_on):
    write_recording("a.csv")
    assert run_on("a.csv", f"lag={10**20}")[0] == 1
    assert run_on("a.csv")[0] == 0


def test_file_name_that_is_not_utf8(cli, run_on):
    name = os.fsdecode(b"caf\xe9.csv")
    write_recording(f"data/{name}")
    assert run_on("data", "report=true")[0] == 0
    assert run_on(f"data/{name}", f"out={name}.out", "report=true")[0] == 0
    assert cli("apply", "o", f"sim.path=data/{name}", "out=applied")[0] == 0
    assert run_on(f"missing/{name}")[0] == 1
    assert r"caf\udce9" in nisrun.read_results("o").error[1]


def test_apply_sweep_exports_every_path(cli, run_on):
    for seed, name in enumerate(("a.csv", "b.csv")):
        write_recording(name, seed)
    run_on("a.csv")
    assert cli("apply", "-m", "o", "sim.path=a.csv,b.csv", "hydra.sweep.dir=swept")[0] == 0
    assert cli("apply", "o", "sim.path=[a.csv,b.csv]", "out=listed")[0] == 0
    swept, listed = (pd.read_csv(f"{name}/macro.csv") for name in ("swept", "listed"))
    assert len(swept) == 400
    columns = ["source", "trajectory", "row", "y1"]
    pd.testing.assert_frame_equal(swept[columns], listed[columns])


def test_status_and_collect_read_a_format1_plan(cli):
    Path("o/sweeps").mkdir(parents=True)
    shutil.copy(FORMAT1_RESULTS, "o/results.h5")
    jobs = [{"id": nisrun.read_results("o").run[0], "job": {}}, {"id": "0" * 16, "job": {}}]
    plan = {"jobs": jobs, "folders": ["."], "report": False, "slurm": False}
    Path("o/sweeps/2027-01-01_00-00-00_abcdef.json").write_text(json.dumps(plan))
    assert cli("collect", "o")[0] == 1
    assert "2 jobs: 1 ok, 0 failed, 1 unfinished" in cli("status", "o")[1]
