"""The layers, against slow and obvious versions of themselves."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from nisrun.core.defaults import load_analysis_config
from nisrun.data.folds import create_folds
from nisrun.models.dynamics import Dynamics
from nisrun.models.layers import MLP
from nisrun.models.linear import get_linear_fit
from nisrun.models.network import Network
from nisrun.models.network_model import NetworkModel
from nisrun.training.initialization import initialize_networks
from nisrun.training.task import Task
from support import SMALL, create_tasks, create_trajectories


def create_random_task(p, q, train):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, p)).cumsum(0) + 3 * rng.standard_normal((400, p))
    config = load_analysis_config("nisplus", train, {"train.hidden": 8, "train.stacked": False})
    return Task(create_folds(create_trajectories(x))[0], q, 0, config.model, config.train)


@given(p=st.integers(2, 9), share=st.floats(0, 1), train=st.sampled_from(["default", "paper"]))
def test_flow_is_invertible(p, share, train):
    task, rng = create_random_task(p, max(round(share * p), 1), train), np.random.default_rng(p)
    flow = initialize_networks(task)[0].double().levels[0].codec
    for parameter in flow.parameters():
        parameter += torch.from_numpy(rng.normal(0, 0.3, parameter.shape))
    u = torch.from_numpy(rng.standard_normal((1, 20, p)))
    v = flow(u)
    assert (v - u).abs().max() > 1e-3
    torch.testing.assert_close(flow.inverse(v), u, atol=1e-9, rtol=1e-9)
    torch.testing.assert_close(flow.encode(u)[..., : task.q], v[..., : task.q])


@pytest.mark.parametrize("q", [1, 3, 5])
def test_untrained_network_equals_linear_fit(q):
    task = create_random_task(5, q, "default")
    network, linear = initialize_networks(task)[0], get_linear_fit(task.fold)
    x = task.get_inputs(task.fold.test, task.fold.test.rows[None])
    predicted = network.decode(network.levels[0].dynamics(network.encode(network.project(x))[0]), 1)
    matrix, offset = linear.compute_macro_step(q)
    expected = (x[0].numpy() @ linear.basis[:, :q] @ matrix + offset) @ linear.inverse_basis[:q]
    np.testing.assert_allclose(predicted[0], expected, atol=1e-4)


def test_grouped_mlp_equals_separate_perceptrons():
    mlp, rng = MLP(2, 3, 5, 4, warm=False, groups=2).double(), np.random.default_rng(0)
    for parameter in mlp.parameters():
        parameter += torch.from_numpy(rng.standard_normal(parameter.shape))
    x = torch.from_numpy(rng.standard_normal((2, 7, 3)))
    for replica, group in np.ndindex(2, 2):
        h = x[replica]
        for layer in (mlp.first, mlp.second, mlp.last):
            weight, bias = (each[replica].chunk(2)[group] for each in (layer.weight, layer.bias))
            h = functional.linear(h, weight, bias[:, 0])
            h = h if layer is mlp.last else functional.leaky_relu(h)
        torch.testing.assert_close(mlp(x)[replica].chunk(2, dim=-1)[group], h)


def test_lattice_dynamics_are_local_and_shift_equivariant():
    dynamics = Dynamics(1, 1, 6, warm=False, squash=False, lattice=(4, 5))
    dynamics.mlp.reset_parameters(np.random.default_rng(0), 9)

    def step(board):
        return dynamics(board.reshape(1, 20, 1)).reshape(4, 5)

    board = torch.linspace(-1, 1, 20).reshape(4, 5) ** 3
    torch.testing.assert_close(step(board.roll((1, 2), (0, 1))), step(board).roll((1, 2), (0, 1)))
    assert torch.autograd.functional.jacobian(step, board)[0, 0].count_nonzero() == 9


def test_paper_sir_model_has_published_size():
    assert create_tasks("train=paper", *SMALL)[0].architecture.count_parameters(2) == 37_404


def test_width_padding_changes_no_prediction():
    task = create_tasks("train=paper", "train.initial_std=null", *SMALL)[0]
    wide, narrow = initialize_networks(task)[0], Network(replace(task.architecture, widths=(2,)))
    for name, tensor in narrow.state_dict().items():
        tensor.copy_(wide.state_dict()[name][tuple(map(slice, tensor.shape))])
    fields = {"name": "nis", "q": 2, "kind": "continuous", "normalization": task.normalization}
    padded, unpadded = (
        next(
            NetworkModel(network=each, is_untrained=False, **fields).rollout(
                task.fold.test.get_frames()
            )
        )
        for each in (wide, narrow)
    )
    np.testing.assert_allclose(padded, unpadded, atol=1e-6)
    assert 0.6 < narrow.levels[0].dynamics.mlp.first.weight.abs().max() <= 2**-0.5


@pytest.mark.parametrize("sim", ["sir", "markov", "boids", "life"])
@pytest.mark.parametrize("plus", ["", "plus"])
def test_baselines_have_about_as_many_parameters_as_nis(sim, plus):
    sizes, counts = ("sim.trajectories=60", "sim.test_trajectories=10"), []
    for name in ("nis", "nn", "vae"):
        architecture = create_tasks(f"sim={sim}", f"model={name}{plus}", *sizes)[0].architecture
        counts.append(sum(parameter.numel() for parameter in Network(architecture).parameters()))
        assert architecture.count_parameters() == counts[-1]
    assert counts == pytest.approx([counts[0]] * 3, rel=0.1)
