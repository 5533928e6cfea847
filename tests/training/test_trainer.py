"""Replicas train together, and each ends as it would have alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.systems import sample_curved_surface
from nisrun.core.errors import DataError
from nisrun.storage import checkpoints
from nisrun.storage.checkpoints import Checkpoints
from nisrun.training.batch import BatchOptimizer
from nisrun.training.replay import StepReplayer
from nisrun.training.stages import list_stages
from nisrun.training.trainer import Trainer
from support import SMALL, create_replica, create_tasks, fit_task, run_job

SHORT = [*SMALL, "train.hidden=16", "train.steps=120", "train.first_stage=60", "train.refresh=30"]
CURVED = [*SHORT, "noise.sigma=0.0001"]


def run_round(replicas, step_count):
    return BatchOptimizer(replicas, "cpu").run_round(replicas, step_count)


def assert_same(a, b):
    np.testing.assert_equal((a.curve, a.metrics), (b.curve, b.metrics))
    first, second = (result.get_models()[-1] for result in (a, b))
    torch.testing.assert_close(
        first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0
    )
    np.testing.assert_equal(first.heads, second.heads)


@pytest.mark.parametrize(
    "options", [[], ["train=paper", "train.batch=100"], ["model=vaeplus"], ["sim=boolean"]]
)
def test_result_is_independent_of_batch_and_thread_count(options):
    options = [*(SHORT if "sim=boolean" in options else CURVED), *options]
    task = create_tasks(*options)[0]
    others = [each for seed in (1, 2) for each in create_tasks(*options, f"seed={seed}")]
    together = Trainer(thread_count=2).train([*others[:3], task, others[3]])
    assert_same(Trainer().train([task])[task], together[task])
    assert together[task].curve[-1] != together[others[0]].curve[-1]


@pytest.mark.parametrize(
    "options", [["model=nisplus"], ["model=vaeplus"], ["train=paper"], ["sim=markov"]]
)
def test_a_step_keeps_to_its_device_and_never_reads_a_value(options, monkeypatch):
    """The meta device holds no values, and refuses tensors of another device."""
    monkeypatch.setattr(StepReplayer, "run_step", lambda self, step: step())
    replicas = [create_replica(create_tasks(*SHORT, *options)[0], 2)] * 2
    optimizer = BatchOptimizer(replicas, "meta")
    optimizer.run_steps(replicas, 2)
    assert optimizer._state.is_meta


@pytest.mark.filterwarnings("error:Training steps cannot be replayed")
def test_diverging_replica_affects_no_other():
    task, other = create_tasks(*CURVED)
    replica, diverged = create_replica(task), create_replica(other)
    diverged.optimizer_state[0] = torch.nan
    alone, together = (run_round(batch, 5)[-1] for batch in ([replica], [diverged, replica]))
    assert torch.equal(alone.optimizer_state, together.optimizer_state)
    diverging = replace(task, train=task.train.model_copy(update={"lr": 1e12}))
    with pytest.raises(DataError, match="diverged"):
        _ = Trainer().train([diverging])[diverging].get_models()


@pytest.mark.parametrize(
    "options",
    [[], ["train=paper", "train.batch=64"], ["+model.dynamics=user_code.create_dynamics"]],
)
def test_training_continues_from_a_checkpoint_to_the_same_result(options, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    task, rounds, later = create_tasks(*CURVED, *options)[0], [], []

    def interrupt(steps, status):
        rounds.append(steps)
        if len(rounds) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trainer(checkpoints=Checkpoints(tmp_path, "code"), on_round=interrupt).train([task])
    saved = Checkpoints(tmp_path, "code")
    resumed = Trainer(checkpoints=saved, on_round=lambda *event: later.append(event)).train([task])[
        task
    ]
    ((step_count, status),) = later
    assert (step_count, status.partition(": loss")[0]) == (30, "q=2 stage 2 step 120")
    assert_same(resumed, Trainer().train([task])[task])
    saved.delete_files()
    assert not list(tmp_path.iterdir())


def test_only_plus_models_have_a_second_stage_that_trains_the_backward_dynamics():
    plain, plus = (create_tasks(*CURVED, f"model={name}")[0] for name in ("nis", "nisplus"))
    trained = Trainer().train([plain, plus])
    assert {row["stage"] for row in trained[plain].curve} == {1}
    assert {row["stage"] for row in trained[plus].curve} == {1, 2}
    assert trained[plus].levels[0].network.levels[0].backward_dynamics.mlp.last.weight.any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [(1, 1250, True), (1, 5000, False), (2, 6000, False)]),
        ("model=nis", [(1, 1500, True), (1, 6000, False)]),
        ("train=quick", [(1, 100, False), (2, 150, False)]),
        ("train=paper train.steps=600", [(1, 500, False), (2, 600, False)]),
        ("sim=markov", [(1, 5000, False), (2, 6000, False)]),
    ],
)
def test_stages_leave_steps_for_the_last_one(options, expected):
    stages = list_stages(create_tasks(*SMALL, *options.split())[0])
    assert [(s.number, s.last_step, s.is_codec_frozen) for s in stages] == expected


def test_flow_learns_after_the_dynamics_alone_have_converged(tmp_path):
    x = sample_curved_surface(np.random.default_rng(0), 4000)[:, :5]
    np.save(path := tmp_path / "x.npy", x)
    options = (
        "model=nis",
        "train.hidden=16",
        "train.steps=800",
        "sim=file",
        f"sim.path={path}",
        "q=2",
    )
    task = create_tasks(*options)[0]
    errors = (
        np.abs(next(fit_task(each).rollout(x[:-1])) - x[1:]).mean()
        for each in (task, task.replace_with_linear_model())
    )
    assert next(errors) < 0.85 * next(errors)


@pytest.mark.parametrize("train", ["quick", "paper"])
def test_a_stacked_encoder_gives_every_scale(train):
    few = "sim.trajectories=30", "sim.test_trajectories=20", "train.steps=20"
    rows = run_job("sim=boids", f"train={train}", "train.stacked=true", *few).rows
    assert [row["q"] for row in rows] == [8, 16, 32]
    assert all(np.isfinite(row["delta_j"]) for row in rows)


@pytest.mark.parametrize("sim", ["sir", "spring", "markov", "boolean", "boids", "life", "linear"])
@pytest.mark.parametrize("model", ["nis", "nisplus", "nn", "nnplus", "vae", "vaeplus"])
def test_every_model_is_trained_and_reported_on_every_simulator(sim, model):
    count = {"life": 8, "boids": 8}.get(sim, 100)
    sizes = f"sim.trajectories={count}", f"sim.test_trajectories={count // 2}"
    short = (
        "train=quick",
        "train.hidden=8",
        "train.steps=4",
        "train.first_stage=2",
        "train.refresh=2",
    )
    row = run_job(f"sim={sim}", f"model={model}", *sizes, *short).rows[0]
    names = "ei j j_micro delta_j determinism degeneracy j_paper mae nmae mae_rollout skill psi"
    assert np.isfinite([row[name] for name in names.split()]).all()
    assert row["fitted_model"] == model
    assert (row["q"] == row["p"]) == model.startswith("nn")
