"""A replayed step has the effect of the step that was recorded."""

import pytest
import torch

from nisrun.training import batch
from nisrun.training.batch import BatchOptimizer
from nisrun.training.replay import record_step
from support import create_replica, create_tasks

TINY = "sim.trajectories=60", "sim.test_trajectories=30", "train.hidden=8", "train.batch=32"
FEW = "sim.trajectories=8", "sim.test_trajectories=4"


def create_tiny_replica(stage, *options):
    return create_replica(create_tasks(*TINY, *options)[0], stage)


def run_eagerly(step, device):
    step()
    return step


def test_replay_preserves_views_in_place_updates_and_live_buffers():
    def run(record):
        x, total = torch.arange(6.0).reshape(2, 3), torch.zeros(3, 2)

        def step():
            doubled = 2 * x
            row = doubled[1]  # a view that outlives the last direct use of its base
            shifted = (x + 1).exp().log()
            shifted.transpose_(0, 1)
            largest, index = x.max(0)
            total.add_(shifted + torch.ones_like(shifted)).mul_(0.5)
            x.add_(0.1 * row - 0.2 * largest + index)

        repeat_step = record(step, "cpu")
        for _ in range(4):
            repeat_step()
        return x, total

    torch.testing.assert_close(run(record_step), run(run_eagerly), rtol=0, atol=0)


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        *([f"model={name}"] for name in ("nisplus", "nnplus", "vaeplus")),
        *([f"sim={name}"] for name in ("markov", "boolean")),
        ["train=paper"],
        ["sim=life", *FEW],
        ["train=paper", "sim=life", "train.batch=2", *FEW],
        ["sim=boids", "train.stacked=true", *FEW],
    ],
    ids=lambda options: "-".join(options[:2]),
)
def test_replayed_training_equals_eager_training(options, stage, monkeypatch):
    replicas = [create_tiny_replica(stage, *options)]
    actual = BatchOptimizer(replicas, "cpu").run_steps(replicas, 4)
    monkeypatch.setattr(batch, "record_step", run_eagerly)
    expected = BatchOptimizer(replicas, "cpu").run_steps(replicas, 4)
    assert not torch.equal(expected[0][0, 0], replicas[0].initial_weights)
    torch.testing.assert_close(actual, expected)


def test_optimizer_keeps_nothing_from_its_previous_replicas():
    first, second = (
        [create_tiny_replica(2, *each)] for each in (["q=1"], ["q=3", "noise.sigma=0.3"])
    )
    optimizer = BatchOptimizer(first, "cpu")
    optimizer.run_steps(first, 3)
    expected = BatchOptimizer(second, "cpu").run_steps(second, 3)
    torch.testing.assert_close(optimizer.run_steps(second, 3), expected, rtol=0, atol=0)
