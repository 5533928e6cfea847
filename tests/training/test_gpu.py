"""The CUDA path gives the CPU's results. `make test-gpu` runs these."""

import subprocess

import numpy as np
import pandas as pd
import pytest
import torch

import nisrun
from benchmarks.systems import compute_sir_j, sample_henon
from nisrun.training.batch import BatchOptimizer
from nisrun.training.plain_loop import run_plain_round
from nisrun.training.replay import StepReplayer
from support import COMMAND, SMALL, create_replica, create_tasks
from user_code import Flow, create_dynamics, create_loss

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error:Training steps cannot be replayed"),
]


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        *([f"model={name}"] for name in ("nisplus", "nis", "nnplus", "vaeplus")),
        *([f"sim={name}"] for name in ("markov", "boolean")),
        ["train=paper"],
        ["sim=life", "sim.trajectories=8", "sim.test_trajectories=4"],
        ["sim=boids", "sim.trajectories=30", "sim.test_trajectories=20", "train.stacked=true"],
    ],
    ids=lambda options: options[0],
)
def test_replayed_steps_equal_the_cpus(options, stage):
    tasks = [create_tasks(*SMALL, *options, "train.lr=1e-4", f"seed={seed}")[0] for seed in (0, 1)]
    replicas = [create_replica(task, stage) for task in tasks]
    cpu, gpu = (BatchOptimizer(replicas, name).run_round(replicas, 12) for name in ("cpu", "cuda"))
    plain = [run_plain_round(replica, 12, "cuda") for replica in replicas]
    for results in (gpu, plain):
        for replica, actual, expected in zip(replicas, results, cpu, strict=True):
            change = (expected.mean_weights - replica.start_weights).norm()
            assert (actual.mean_weights - expected.mean_weights).norm() < 0.02 * change
            assert actual.terms == pytest.approx(expected.terms, rel=1e-2, abs=1e-6)


def test_repeated_fit_is_deterministic_and_leaks_no_memory(tmp_path):
    x = sample_henon(np.random.default_rng(0), 4000)
    first = nisrun.fit(x, 2, device="cuda")
    allocated = torch.cuda.memory_allocated()
    second = nisrun.fit(x, 2, device="cuda")
    assert torch.cuda.memory_allocated() == allocated
    assert first.summary["skill"] > 0.85
    assert first.delta_j == second.delta_j
    first.save(tmp_path / "model.h5")
    np.testing.assert_array_equal(nisrun.load(tmp_path / "model.h5").encode(x), first.encode(x))


def test_a_sweeps_forked_workers_share_the_gpu(tmp_path):
    sweep = "-m", "device=cuda", "noise.sigma=0.001,0.01", "seed=0,1", "out=sweep"
    subprocess.run([*COMMAND, *sweep], cwd=tmp_path, check=True)
    rows = nisrun.read_results(tmp_path / "sweep")
    assert list(rows.status) == ["ok"] * 4
    np.testing.assert_allclose(rows.j, rows.sigma.map(compute_sir_j), atol=0.05)


def test_scan_trains_its_folds_on_the_gpu():
    x = sample_henon(np.random.default_rng(1), 4000)
    scan = nisrun.scan(x, model="nisplus", train="quick", device="cuda")
    assert (scan.verdict, scan.best_q) == ("emergent", 2)


def test_study_trains_its_folds_on_the_gpu(tmp_path):
    frames, rows = sample_henon(np.random.default_rng(2), 6000).reshape(12, 500, 6), []
    for index, x in enumerate(frames):
        np.save(path := tmp_path / f"{index}.npy", x)
        rows.append({"path": str(path), "subject": f"s{index // 2}", "condition": "ab"[index % 2]})
    study = nisrun.run_study(pd.DataFrame(rows), 2, model="nisplus", train="quick", device="cuda")
    assert len(study.recordings) == 12
    assert (study.recordings.delta_j > 0.5).all()


def test_users_parts_and_encoder_train_on_the_gpu():
    x = sample_henon(np.random.default_rng(3), 3000)
    parts = {"model.flow": Flow, "model.dynamics": create_dynamics, "model.loss": create_loss}
    first, second = (nisrun.fit(x, 2, device="cuda", train="quick", overrides=parts) for _ in "ab")
    assert first.summary["skill"] > 0.6
    assert first.delta_j == second.delta_j
    encoder = torch.nn.Linear(6, 2)
    assert nisrun.fit(x, model=encoder, device="cuda", train="quick").summary["skill"] > 0.85


def test_step_that_cannot_be_captured_runs_eagerly():
    total = torch.zeros(1, device="cuda")
    replayer = StepReplayer([total], "cuda")
    with pytest.warns(RuntimeWarning, match="cannot be replayed on cuda"):
        for _ in range(3):
            replayer.run_step(lambda: total.add_(1 + total.item()))
    assert total.item() == 7
    replayer = StepReplayer([total], "cuda")
    for _ in range(3):
        replayer.run_step(lambda: total.add_(1))
    assert total.item() == 10
