"""The CUDA path gives the CPU's results. `make test-gpu` runs these."""

import subprocess

import numpy as np
import pytest
import torch

import nisrun
from benchmarks.systems import compute_sir_j, sample_henon
from nisrun.training.batch import BatchOptimizer
from support import COMMAND, SMALL, create_replica, create_tasks

pytestmark = pytest.mark.gpu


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
    initial = torch.stack([replica.initial_weights for replica in replicas])
    (cpu, cpu_mean), (gpu, gpu_mean) = (
        BatchOptimizer(replicas, device).run_steps(replicas, 12) for device in ("cpu", "cuda")
    )
    assert gpu.is_cuda
    for actual, expected in ((gpu[0], cpu[0]), (gpu_mean, cpu_mean)):
        assert (actual.cpu() - expected).norm() < 0.02 * (expected - initial).norm()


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
