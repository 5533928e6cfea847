"""Grid points against Hydra's own composition, and the `hydra.*` settings."""

import re
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from nisrun.core.errors import SettingError
from nisrun.runner import checks
from nisrun.runner.grid import Grid
from nisrun.runner.resolution import ConfigResolver


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=0,1 train.lr=0.1,1e-3 sim.train_region=whole,partial",
        "seed=1,2 train.hidden=${seed},8",
        "sim.paper.q=1,3 seed=0,1",
        "train=paper sim.paper.batch=5,6 seed=0,1",
        "train.batch=${.hidden} train.hidden=8,16",
        "scan.skill_kept=0.6,0.7 scan={skill_kept:0.5}",
        "sim=linear sim.a.0.0=0.1,0.2",
    ],
)
def test_points_equal_hydras_composition(monkeypatch, overrides):
    resolved, resolve_config = [], ConfigResolver.resolve_config

    def record_config(*arguments):
        resolved.append(resolve_config(*arguments))
        return resolved[-1]

    monkeypatch.setattr(ConfigResolver, "resolve_config", record_config)
    points = Grid(overrides.split(), True).create_points()[0]
    with initialize_config_module("nisrun.conf", version_base="1.3"):
        for point, config in zip(points, resolved, strict=True):
            expected = compose("config", [each.text for each in point.overrides])
            assert config.values == OmegaConf.to_container(expected, resolve=True)


def test_large_sweep_needs_few_interpolations_and_dry_runs(monkeypatch):
    calls = []
    for owner, name in ((ConfigResolver, "_interpolate_config"), (checks, "check_simulator")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original: calls.append(f) or f(*a))
    points = Grid(["seed=range(20)", "noise.sigma=range(1,101)"], True).create_points()[0]
    assert len({point.job.data_key for point in points}) == 2000
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("overrides", "is_sweep", "expected"),
    [
        ("hydra.run.dir=a/${seed}/${hydra.job.name} seed=3", False, "a/3/nisrun"),
        ("hydra.run.dir=a/${hydra.job.override_dirname} sim=boids q=2", False, "a/q=2,sim=boids"),
        ("hydra.run.dir=a hydra.sweep.dir=b/${now:%Y} seed=0,1", True, r"b/\d{4}"),
        ("hydra.mode=MULTIRUN hydra.sweep.dir=b seed=0,1", False, "b"),
        ("hydra.job.chdir=false hydra.output_subdir=null out=c", False, "c"),
        ("hydra/job_logging=disabled out=c", False, "c"),
    ],
)
def test_hydra_settings_set_the_output_directory(overrides, is_sweep, expected):
    assert re.fullmatch(expected, Grid(overrides.split(), is_sweep).create_points()[1].out)


def test_command_line_directory_overrides_the_config_files(tmp_path):
    text = "defaults: [config, _self_]\nhydra: {run: {dir: a}, sweep: {dir: b}}"
    (tmp_path / "own.yaml").write_text(text)
    for overrides, is_sweep, expected in (
        ([], False, "a"),
        ([], True, "b"),
        (["out=c"], True, "c"),
    ):
        assert Grid(overrides, is_sweep, "own", tmp_path).create_points()[1].out == expected


def test_other_sweeper_is_refused_by_name(tmp_path):
    (tmp_path / "hydra/sweeper").mkdir(parents=True)
    (tmp_path / "hydra/sweeper/optuna.yaml").write_text("_target_: plugin.Sweeper\nn_trials: 20")
    with pytest.raises(SettingError, match="hydra/sweeper=optuna is not supported"):
        Grid(["hydra/sweeper=optuna"], True, config_directory=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hydra.sweep.dir=a", "use hydra.run.dir or out"),
        ("-m hydra.run.dir=a", "use hydra.sweep.dir or out"),
        ("hydra.run.dir=a out=b", "hydra.run.dir and out"),
        ("-m hydra.sweep.dir=a/${seed} seed=0,1", "seed"),
        ("-m out=a seed=0,1 workers=${seed}", "workers must be the same"),
        ("-m hydra.sweep.subdir=a", "hydra.sweep.subdir is not supported"),
        ("-m hydra.sweeper.max_batch_size=2", "hydra.sweeper.max_batch_size is not supported"),
        ("experiment=information hydra.mode=RUN hydra.sweeper.params.q=1", "only to a sweep"),
        ("hydra.job.chdir=true", "hydra.job.chdir is not supported"),
        ("hydra.verbose=true", "hydra.verbose is not supported"),
        ("hydra/job_logging=default", "hydra/job_logging=default is not supported"),
        ("+hydra.callbacks.own._target_=a.B", "hydra.callbacks.own._target_ is not supported"),
        ("-m hydra.mode=RUN", "hydra.mode=RUN"),
        ("-m hydra.run.dir=a,b", "cannot be swept"),
        ("-m noise.sigma=0.1,-1,0.2", "noise.sigma=-1"),
        ("--experimental-rerun a.pickle", "--experimental-rerun"),
        ("status out seed=1", "seed=1"),
        ("apply model.h5 sim.path=a.csv hydra/launcher=submitit_local", "hydra/launcher"),
    ],
)
def test_setting_that_would_be_ignored_is_refused_by_name(cli, arguments, message):
    status, _, error = cli(*arguments.split())
    assert status == 1
    assert message in error
    assert not list(Path().iterdir())
