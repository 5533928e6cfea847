"""A replayed step has the effect of the step that was recorded."""

import sys
import threading
import time

import pytest
import torch

from nisrun.training import replay
from nisrun.training.batch import BatchOptimizer
from nisrun.training.plain_loop import run_plain_round
from nisrun.training.replay import StepReplayer, record_step
from nisrun.training.trainer import Trainer
from support import create_replica, create_tasks

pytestmark = pytest.mark.filterwarnings("error:Training steps cannot be replayed")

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
def test_replayed_training_equals_eager_training_and_the_plain_loop(options, stage, monkeypatch):
    replicas = [create_tiny_replica(stage, *options)]
    (actual,) = BatchOptimizer(replicas, "cpu").run_round(replicas, 6)
    monkeypatch.setattr(replay, "record_step", run_eagerly)
    (eager,) = BatchOptimizer(replicas, "cpu").run_round(replicas, 6)
    torch.testing.assert_close(actual, eager)
    plain = run_plain_round(replicas[0], 6, "cpu")
    change = (plain.mean_weights - replicas[0].start_weights).norm()
    assert (actual.mean_weights - plain.mean_weights).norm() < 2e-4 * change
    assert actual.terms == pytest.approx(plain.terms, rel=1e-4, abs=1e-8)


def test_optimizer_keeps_nothing_from_its_previous_replicas():
    first, second = (
        [create_tiny_replica(2, *each)] for each in (["q=1"], ["q=3", "noise.sigma=0.3"])
    )
    optimizer = BatchOptimizer(first, "cpu")
    optimizer.run_round(first, 3)
    expected = BatchOptimizer(second, "cpu").run_round(second, 3)
    torch.testing.assert_close(optimizer.run_round(second, 3), expected, rtol=0, atol=0)


@pytest.mark.parametrize("module", ["torch._ops", "torch.utils._python_dispatch"])
def test_training_is_the_same_without_the_private_names_of_pytorch(module, monkeypatch):
    task = create_tasks(*TINY, "train.steps=12")[0]
    expected = Trainer().train([task])[task]
    monkeypatch.delitem(sys.modules, "nisrun.training.operator_replay")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.warns(RuntimeWarning, match="cannot be replayed on cpu.*ModuleNotFoundError"):
        actual = Trainer().train([task])[task]
    assert actual.curve[1:] == expected.curve[1:]


@pytest.mark.parametrize("fault", ["recording raises", "replay raises", "replay is wrong"])
def test_faulty_replay_is_replaced_by_eager_steps(fault, monkeypatch):
    total = torch.ones(2)

    def replay_wrongly():
        total.add_(1 / (fault == "replay is wrong"))

    def record_wrongly(step, device):
        step()
        assert fault != "recording raises"
        return replay_wrongly

    monkeypatch.setattr(replay, "record_step", record_wrongly)
    replayer = StepReplayer([total], "cpu")
    with pytest.warns(RuntimeWarning, match="run eagerly") as caught:
        for _ in range(4):
            replayer.run_step(lambda: total.mul_(2))
    assert (total.tolist(), len(caught)) == ([16, 16], 1)


def test_four_threads_leave_the_device_to_one_capture_at_a_time(monkeypatch):
    """`cpu:0` stands for a GPU: it takes the same locks, and its capture is a mock."""
    capturing, threads, conflicts = [], set(), []

    def check_device_is_free():
        conflicts.extend(ident for ident in capturing if ident != threading.get_ident())

    def capture_graph(step):
        check_device_is_free()
        capturing.append(threading.get_ident())
        threads.add(threading.get_ident())
        time.sleep(0.05)  # the other threads run meanwhile
        graph = record_step(step, "cpu")
        capturing.remove(threading.get_ident())
        return graph

    def guard_method(method):
        def call_method(*arguments):
            check_device_is_free()
            return method(*arguments)

        return call_method

    monkeypatch.setattr(replay, "_record_cuda_step", capture_graph)
    for name in ("__init__", "_load_replicas", "_run_step"):
        monkeypatch.setattr(BatchOptimizer, name, guard_method(getattr(BatchOptimizer, name)))
    tasks = [create_tasks(*TINY, "train.steps=12", f"seed={seed}")[0] for seed in range(4)]
    trainer, barrier = Trainer("cpu:0", thread_count=4), threading.Barrier(4)

    def train_task(task):
        barrier.wait()
        return trainer.train([task])[task].get_models()[0].name

    assert trainer.map(train_task, tasks) == ["nisplus"] * 4
    assert (len(threads), conflicts) == (4, [])
