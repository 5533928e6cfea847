"""The flows of a lattice: the space-time flow, and the decoder that reads neighbouring sites."""

import h5py
import numpy as np
import pytest
import torch

from nisrun.models.network_model import NetworkModel
from nisrun.storage.models import read_model, write_model
from nisrun.training.initialization import initialize_networks
from support import create_tasks

LIFE = "sim=life", "sim.trajectories=12", "sim.test_trajectories=3", "train.hidden=6"


def create_network(*overrides):
    """A task, and its network with random weights."""
    task, rng = create_tasks(*LIFE, *overrides)[0], np.random.default_rng(0)
    network = initialize_networks(task)[0]
    for parameter in network.parameters():
        parameter += torch.from_numpy(rng.normal(0, 0.3, parameter.shape)).float()
    return task, network


def draw_states(*shape):
    return torch.from_numpy(np.random.default_rng(1).standard_normal(shape))


def test_space_time_flow_equals_flows_in_series():
    codec = create_network("train=paper")[1].double().levels[0].codec
    u = draw_states(1, 5, 18)
    generations = [codec.space(each)[..., :1] for each in (u[..., :9], u[..., 9:])]
    torch.testing.assert_close(codec.encode(u), codec.time(torch.cat(generations, -1))[..., :1])


@pytest.mark.parametrize("q", [36, 108, 648])
def test_space_time_flow_uses_independent_noise_for_each_dropped_coordinate(q):
    codec = create_network("train=paper", f"q={q}")[1].double().levels[0].codec
    y, noise = draw_states(1, 1, q // 36), draw_states(1, 1, 18)
    torch.testing.assert_close(codec.encode(codec.decode(y, noise)), y)
    jacobian = torch.autograd.functional.jacobian(lambda each: codec.decode(y, each), noise)
    assert torch.linalg.matrix_rank(jacobian.reshape(18, 18)) == 18 - q // 36


def test_wide_decoder_is_invertible_and_reads_nine_sites():
    flow = create_network()[1].double().levels[0].codec
    u = draw_states(1, 36, 18)
    torch.testing.assert_close(flow.inverse(flow(u)), u)
    for function, states, expected in ((flow.encode, u, 1), (flow.decode, u[..., :1], 9)):
        jacobian = torch.autograd.functional.jacobian(lambda x, f=function: f(x)[0, 0], states)
        assert jacobian.abs().sum((0, 1, 3)).count_nonzero() == expected


@pytest.mark.parametrize("train", ["default", "paper"])
def test_stored_lattice_model_predicts_the_same(train, tmp_path):
    task, network = create_network(f"train={train}")
    assert task.architecture.count_parameters() == sum(p.numel() for p in network.parameters())
    fields = {"name": "nisplus", "q": 36, "kind": "binary", "normalization": task.normalization}
    model, x = (
        NetworkModel(network=network, is_untrained=False, **fields),
        task.fold.test.get_frames(),
    )
    with h5py.File(tmp_path / "model.h5", "w") as file:
        write_model(file, model, {})
        stored = read_model(file, {})[0]
    np.testing.assert_array_equal(next(stored.rollout(x)), next(model.rollout(x)))
