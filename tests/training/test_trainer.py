"""Replicas train together, and each ends as it would have alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nisrun.core.errors import DataError
from nisrun.storage import checkpoints
from nisrun.storage.checkpoints import Checkpoints
from nisrun.training.batch import BatchOptimizer, create_objective, draw_batches
from nisrun.training.trainer import Trainer
from support import SMALL, create_replica, create_tasks, run_job

SHORT = [*SMALL, "train.hidden=16", "train.steps=120", "train.first_stage=60", "train.refresh=30"]
CURVED = [*SHORT, "noise.sigma=0.0001"]


def run_steps(replicas, step_count, device):
    return BatchOptimizer(replicas, device).run_steps(replicas, step_count)


def assert_same(a, b):
    assert a.curve == b.curve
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
    assert together[task].curve != together[others[0]].curve


def test_the_batched_optimiser_equals_torchs_adamw():
    task = create_tasks(*SHORT, "train.warm=false", "train.lr=0.001", "train.clip=0.5")[0]
    replica = create_replica(task)
    replica.state.stage = 2
    flat = replica.initial_weights.clone()[None]
    objective = create_objective([replica], flat)
    parameters = list(objective.network.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=0.001, weight_decay=task.train.weight_decay)
    for batch in draw_batches([replica], objective, 10, "cpu"):
        optimizer.zero_grad()
        objective(*batch).sum().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()
    assert (flat - replica.initial_weights).abs().max() > 0.005
    torch.testing.assert_close(run_steps([replica], 10, "cpu")[0][0], flat, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [["model=nisplus"], ["model=vaeplus"], ["train=paper"], ["sim=markov"]]
)
def test_a_step_keeps_to_its_device_and_never_reads_a_value(options):
    """The meta device holds no values, and refuses tensors of another device."""
    replica = create_replica(create_tasks(*SHORT, *options)[0])
    replica.state.stage = 2
    state, average = run_steps([replica, replica], 2, "meta")
    assert state.is_meta
    assert average.shape == (2, len(replica.initial_weights))


def test_diverging_replica_affects_no_other():
    task, other = create_tasks(*CURVED)
    replica, diverged = create_replica(task), create_replica(other)
    diverged.optimizer_state[0] = torch.nan
    alone, together = (run_steps(batch, 5, "cpu")[0] for batch in ([replica], [diverged, replica]))
    assert torch.equal(alone[:, 0], together[:, 1])
    diverging = replace(task, train=task.train.model_copy(update={"lr": 1e12}))
    with pytest.raises(DataError, match="diverged"):
        _ = Trainer().train([diverging])[diverging].get_models()


@pytest.mark.parametrize("options", [[], ["train=paper", "train.batch=64"]])
def test_training_continues_from_a_checkpoint_to_the_same_result(options, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    task, rounds, later = create_tasks(*CURVED, *options)[0], [], []

    def interrupt(steps):
        rounds.append(steps)
        if len(rounds) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trainer(checkpoints=Checkpoints(tmp_path, "code"), on_steps=interrupt).train([task])
    saved = Checkpoints(tmp_path, "code")
    resumed = Trainer(checkpoints=saved, on_steps=later.append).train([task])[task]
    assert later == [30]
    assert_same(resumed, Trainer().train([task])[task])
    saved.delete_files()
    assert not list(tmp_path.iterdir())


def test_only_plus_models_have_a_second_stage_that_trains_the_backward_dynamics():
    plain, plus = (create_tasks(*CURVED, f"model={name}")[0] for name in ("nis", "nisplus"))
    trained = Trainer().train([plain, plus])
    assert {row["stage"] for row in trained[plain].curve} == {1}
    assert {row["stage"] for row in trained[plus].curve} == {1, 2}
    replica = create_replica(plus)
    replica.state.stage = 2
    network = replica.load_weights(run_steps([replica], 3, "cpu")[0][0, 0])
    assert network.levels[0].backward_dynamics.mlp.last.weight.abs().max() > 0


@pytest.mark.parametrize("train", ["quick", "paper"])
def test_a_stacked_encoder_gives_every_scale(train):
    few = "sim.trajectories=30", "sim.test_trajectories=20", "train.steps=20"
    rows = run_job("sim=boids", f"train={train}", "train.stacked=true", *few).rows
    assert [row["q"] for row in rows] == [8, 16, 32]
    assert all(np.isfinite(row["delta_j"]) for row in rows)


@pytest.mark.parametrize("sim", ["sir", "spring", "markov", "boolean", "boids", "life", "linear"])
@pytest.mark.parametrize("model", ["nis", "nisplus", "nn", "nnplus", "vae", "vaeplus"])
def test_every_model_runs_on_every_simulator(sim, model):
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
    assert (row["q"] == row["p"]) == model.startswith("nn")
