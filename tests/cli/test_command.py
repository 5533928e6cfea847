"""The command: its messages, its paths, and the file that it writes."""

import json
import os
import resource
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import nisrun
from benchmarks.systems import Planted
from nisrun.runner.arguments import quote_overrides
from nisrun.runner.hydra_adapter import HydraComposer
from nisrun.runner.identity import DependencyHasher
from support import COMMAND, SMALL, TINY, create_job

COLUMNS = """sim model train p q seed sigma delta_max alpha status ei j j_micro delta_j determinism
degeneracy j_paper delta_j_paper mae nmae mae_rollout skill skill_kept psi ei_bits_micro
ei_bits_macro at_floor seconds error"""


def write_recording(path):
    rng = np.random.default_rng(0)
    Path(path).parent.mkdir(exist_ok=True)
    np.savetxt(path, Planted(rng, 1, 3).sample(rng, 400), delimiter=",")


def test_results_open_without_nisrun(cli):
    measure_settings = "measures.curves=true", "measures.information=true", "measures.field=true"
    status, printed, _ = cli(
        "noise.sigma=0.02", *TINY, *SMALL, *measure_settings, "measures.rosas=ksg"
    )
    (out,) = Path("outputs").iterdir()
    with h5py.File(out / "results.h5") as file:
        assert file.attrs["format_version"] == 2
        row = pd.DataFrame(file["summary"][:]).iloc[0]
        assert set(COLUMNS.split()) <= set(row.index)
        assert h5py.check_string_dtype(file["summary"].dtype["sim"]) == ("utf-8", 3)
        assert file["tables/delta_j"][0]["mean"] == row.delta_j
        (run,) = file["runs"].values()
        assert json.loads(run.attrs["config"])["sim"]["sigma"] == 0.02
        stored = json.loads(run.attrs["versions"])["torch"]
        assert stored.split("+")[0] == torch.__version__.split("+")[0]
        assert len(run.attrs["data_hash"]) == 64
        assert {"curves", "macro", "attributions", "model", "truth"} <= set(run)
        assert {"j", "j_paper", "i_macro", "i_data", "log_det"} <= set(run["watched"].dtype.names)
        assert run["field/pushed"].shape == run["field/learned"].shape
    assert (status, row.status, row.sigma, row.q, row.p) == (0, b"ok", 0.02, 2, 4)
    assert np.isnan([row.alpha, row.ei_bits_macro]).all()
    assert row.delta_j == pytest.approx(row.j - row.j_micro, rel=1e-14)
    assert f"{row.delta_j:.3f}" in printed


def test_linear_run_stores_the_closed_forms(cli):
    cli("sim=linear", *TINY, *SMALL, "out=o")
    run = nisrun.read_results("o").run[0]
    theory = nisrun.read_results("o", f"runs/{run}/linear_theory")
    assert theory.box_delta_j[0] == pytest.approx(0.6656364, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("noise.sigmaa=1", "noise.sigmaa is not a setting. Did you mean noise.sigma?"),
        ("+noise.sigmaa=1", "noise.sigmaa is not a setting"),
        ("--out results", "--out is not an option. Write settings as NAME=VALUE"),
        ("window=500", "window is a group of settings"),
        ("window.step=10", "Error: window.step needs window.length."),
        ("scan.surrogates=5", "Error: scan.surrogates must be 0, or at least 19"),
        ("measures.compare=true", "give a list"),
        ("study.design=design.tsv", "study.design needs sim=file"),
        ("lr=1", "Did you mean train.lr?"),
        ("+sede=1", "sede is not a setting"),
        ("++sim.sigmaa=1", "sim.sigmaa is not a setting"),
        ("train.lr=abc", "train.lr=abc"),
        ("noise.sigma=-1", "noise.sigma=-1"),
        ("noise.sigma=nan", "noise.sigma=nan"),
        ("sim=markov noise.sigma=0.1", "noise.sigma is not used by sim=markov"),
        ("q=0", "q=0"),
        ("q=5", "q=5"),
        ("q=two", "q=two"),
        ("sim=life q=7", "multiple of 36"),
        ("-m q=1,2,9", "q=9"),
        ("q=1,2", "Add -m"),
        ("lag=8", "lag=8"),
        ("seed=-1", "seed=-1"),
        ("model=nix", "model=nix: choose one of auto, linear, nis, nisplus"),
        ("sim=file", "sim.path"),
        ("sim.path=x.csv", "sim=file"),
        ("contrast=x.csv", "sim=file"),
        ("sim=markov sim.matrix=[[0.5,0.4],[0,1]]", "row 1 must sum to 1"),
        ("sim=linear sim.a=[[1.1,0],[0,0.5]]", "must be stable"),
        ("sim.trajectories=1000000000", "limit"),
        ("-m seed=range(1000000000)", "20,000 jobs"),
        ("scan.surrogates=5", "at least 19"),
        ("workers=0", "workers=0"),
        ("device=gpu", "device=gpu"),
        ("q=(", "q=("),
        ("hydra/launcher=nowhere", "nowhere"),
        ("preview a.csv", "sim.path=a.csv"),
        ("status", "needs a path"),
        ("collect nowhere", "nowhere"),
    ],
)
def test_invalid_setting_prints_one_error_line(cli, arguments, message):
    status, printed, error = cli(*arguments.split())
    assert (status, printed) == (1, "")
    assert message in error
    assert error.count("\n") == 1
    assert not list(Path().iterdir())


def test_unwritable_output_directory_is_refused(cli):
    Path("file").touch()
    assert "out=file/o cannot be written" in cli("out=file/o")[2]


def test_cuda_without_a_gpu_is_refused(cli):
    assert "no GPU" in cli("device=cuda")[2]


@pytest.mark.parametrize("argument", ["--help", "train.lr=abc", "noise.sigma=-1"])
def test_help_and_config_errors_do_not_import_torch(argument, tmp_path):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "LC_ALL": "C", "PYTHONUTF8": "0"}
    result = subprocess.run(
        [*COMMAND, argument], capture_output=True, text=True, env=env, cwd=tmp_path
    )
    assert result.returncode == (argument != "--help")
    assert "hydra" in result.stderr
    assert " torch" not in result.stderr
    assert "Traceback" not in result.stderr


def test_tab_completes_the_names_of_configs():
    env = os.environ | {"COMP_LINE": "nisrun sim=s"}
    result = subprocess.run(
        [*COMMAND, "-sc", "query=bash"], capture_output=True, text=True, env=env
    )
    assert result.stdout.split() == ["sim=sir", "sim=spring"]


@pytest.mark.parametrize("name", ["a b/x=1 (2), 3.csv", "脳/é'${x}.csv", "12e34/[a].csv"])
def test_special_characters_in_paths_and_in_the_stored_command(cli, name):
    write_recording(name)
    out = f"{Path(name).parent} out"
    assert cli("sim=file", f"sim.path={name}", "q=1", *TINY, f"out={out}")[0] == 0
    with h5py.File(Path(out) / "results.h5") as file:
        (run,) = file["runs"].values()
        command = shlex.split(run.attrs["command"])
    assert "already in" in cli(*command[1:], "report=false", f"out={out}")[1]


def test_unreadable_data_fail_only_their_own_job(cli):
    write_recording("good.csv")
    Path("empty.csv").touch()
    paths = "sim.path=good.csv,empty.csv,missing.csv"
    status, _, error = cli("-m", "sim=file", paths, "q=1", *TINY, "out=o")
    summary = nisrun.read_results("o")
    assert (status, list(summary.status)) == (1, ["ok", "failed", "failed"])
    assert list(summary["sim.path"]) == ["good.csv", "empty.csv", "missing.csv"]
    assert "empty.csv is empty" in summary.error[1]
    assert "missing.csv" in error


def test_files_past_the_limit_are_refused_unread_under_a_memory_cap(tmp_path):
    for name in "ab":  # sparse files, each within the limit
        np.lib.format.open_memmap(tmp_path / f"{name}.npy", "w+", np.float32, (15_000_000, 100))
    result = subprocess.run(
        [*COMMAND, "preview", "sim.path=*.npy"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert result.returncode == 1
    assert "up to b.npy hold more than 2,000,000,000 values" in result.stderr
    job = create_job("sim=file", f"sim.path={tmp_path}")
    assert DependencyHasher().hash_dependencies(job) == {}


def test_preview_writes_no_file(cli):
    write_recording("x.csv")
    status, printed, _ = cli("preview", "sim.path=x.csv")
    assert status == 0
    assert "Channels (3): 1, 2, 3" in printed
    assert [path.name for path in Path().iterdir()] == ["x.csv"]


def test_version_is_nisruns(cli):
    assert cli("--version")[:2] == (0, f"nisrun {version('nisrun')}\n")


@pytest.mark.parametrize("key", ["sim.censor", "sim.atlas", "sim.labels", "study.design"])
def test_path_settings_are_quoted(key):
    text = quote_overrides(["sim=file", f"{key}=a (1)/*=${{b}}.tsv"], False)[1]
    assert HydraComposer().parse_override(text).value == r"a (1)/*=\${b}.tsv"
