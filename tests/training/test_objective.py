"""The loss, against a NumPy version that reads only the weights, one pair at a time."""

import numpy as np
import pytest
import torch
from scipy.special import expit, log_expit, log_softmax

from nisrun.core.defaults import load_analysis_config
from nisrun.data.folds import create_folds
from nisrun.stats.losses import compute_losses
from nisrun.training.objective import Objective
from nisrun.training.rounds import draw_batches
from nisrun.training.task import Task
from nisrun.training.validation import create_validation_batch
from support import SMALL, create_replica, create_tasks, create_trajectories, fit_task


def to_array(tensor):
    return tensor[0].detach().double().numpy().squeeze()


def apply_mlp(mlp, x):
    layers = [(to_array(k.weight), to_array(k.bias)) for k in (mlp.first, mlp.second, mlp.last)]
    outputs = []
    for group in range(mlp.last.groups):
        h = x
        for index, (weight, bias) in enumerate(layers):
            h = (
                np.split(weight, mlp.last.groups)[group] @ h
                + np.split(bias, mlp.last.groups)[group]
            )
            h = h if index == 2 else h * expit(h) if mlp.warm else np.maximum(h, 0.01 * h)
        outputs.append(h)
    return np.concatenate(outputs)


def apply_flow(flow, u, inverse=False):
    for coupling in flow.couplings[:: -1 if inverse else 1]:
        scale, shift = np.split(apply_mlp(coupling.mlp, u * to_array(coupling.mask)), 2)
        factor, shift = (
            np.exp(np.tanh(scale) * to_array(coupling.gain)),
            shift * to_array(coupling.gain),
        )
        u = (u - shift) / factor if inverse else u * factor + shift
    return u


def apply_dynamics(f, y, squash=True):
    step = y @ to_array(f.matrix) + to_array(f.offset) + to_array(f.gain) * apply_mlp(f.mlp, y)
    return np.tanh(step) if f.squash and squash else step


def compute_error(network, v, x):
    decoded = v @ to_array(network.inverse_basis)
    if network.architecture.kind == "continuous":
        return np.abs(decoded - x).mean()
    logits = to_array(network.logit_offset) + to_array(network.logit_gain) * decoded
    on = x > to_array(network.threshold)
    if network.architecture.kind == "onehot":
        return -log_softmax(logits)[on].sum()
    return -log_expit(np.where(on, logits, -logits)).mean()


def compute_flow_loss(objective, x, x_next, weight, noise):
    network, train, level = objective.network, objective.task.train, objective.network.levels[0]
    mask, is_discrete = to_array(level.codec.latent_mask), network.architecture.kind != "continuous"
    z, z_next = x @ to_array(network.basis), x_next @ to_array(network.basis)
    y, y_next = mask * apply_flow(level.codec, z), mask * apply_flow(level.codec, z_next)
    predicted = apply_dynamics(level.dynamics, y + 0.1 * noise * mask if is_discrete else y)
    filled = predicted if train.warm else predicted + (1 - mask) * noise
    loss = compute_error(network, apply_flow(level.codec, filled, inverse=True), x_next)
    loss *= (weight if (objective.stage == 2) else 1) / float(objective.initial_error)
    if train.decoded_backward:
        previous = apply_dynamics(level.backward_dynamics, y_next, False) + (1 - mask) * noise
        error = compute_error(network, apply_flow(level.codec, previous, inverse=True), x)
        loss += train.backward_weight * weight * error * (objective.stage == 2)
    elif (objective.stage == 2) or not train.warm:
        g, kept = level.backward_dynamics, mask > 0
        residual = np.abs(apply_dynamics(g, y_next, False) - y)[kept] / to_array(g.gain)[kept]
        loss += train.backward_weight * weight * residual.mean()
    return loss + train.anchor * np.square(y if is_discrete else y - z)[mask > 0].mean()


def compute_vae_loss(objective, x, x_next, weight, noise):
    network, train, level = objective.network, objective.task.train, objective.network.levels[0]
    codec, z, q = level.codec, x @ to_array(network.basis), level.codec.width
    gain, (shift, log_std) = to_array(codec.gain), np.split(apply_mlp(codec.encoder, z), 2)
    mean, std = z[:q] + gain[:q] * shift, np.exp(log_std) * (gain[:q] / 2 + 1e-8)
    sample = mean + std * noise[:q]
    errors = [
        compute_error(
            network, np.pad(y, (0, len(x) - q)) + gain * apply_mlp(codec.decoder, y), target
        )
        for y, target in ((apply_dynamics(level.dynamics, sample), x_next), (sample, x))
    ]
    divergence = np.sum((mean**2 + std**2 - 1) / 2 - np.log(std))
    anchor = train.anchor * np.square(mean - z[:q]).mean()
    if not train.variational:
        return errors[0] / float(objective.initial_error) + anchor
    error = sum(errors)
    return error / float(objective.initial_error) + train.kl_weight * divergence / len(x) + anchor


@pytest.mark.parametrize(
    ("option", "stage"),
    [
        *((option, stage) for option in ("model=nisplus", "train=paper") for stage in (1, 2)),
        ("sim=markov", 1),
        ("sim=boolean", 2),
        ("model=vae", 1),
        ("model=vae train.variational=false", 1),
        *(("train=paper train.decoded_backward=true", stage) for stage in (1, 2)),
    ],
)
def test_loss_equals_numpy_reference(option, stage):
    task = create_tasks(
        *SMALL, *option.split(), "train.hidden=6", "train.batch=16", "train.anchor=0.2"
    )[0]
    replica = create_replica(task, stage)
    generator = torch.Generator().manual_seed(0)
    perturbation = 0.1 * torch.randn(len(replica.start_weights), generator=generator)
    x, x_next, weights, noise = batch = next(draw_batches([replica], 1, "cpu"))
    network = replica.load_weights(replica.start_weights + perturbation)
    objective = Objective(task, network, stage, torch.tensor([replica.initial_error]))
    weights = torch.ones(1, 16) if weights is None else weights
    pairs = zip(
        *map(to_array, (x, x_next, weights, 0 * x if noise is None else noise)), strict=True
    )
    reference = compute_vae_loss if "model=vae" in option else compute_flow_loss
    expected = np.mean([reference(objective, *pair) for pair in pairs])
    assert sum(objective(batch).values()).item() == pytest.approx(expected, rel=1e-4)


def test_count_loss_equals_that_of_the_measures():
    counts = np.random.default_rng(0).poisson([0.3, 2, 5], (600, 3)).astype(float)
    fold = create_folds(create_trajectories(counts))[0]
    config = load_analysis_config("nis", "quick", {})
    task = Task(fold, 2, 0, config.model, config.train)
    model = fit_task(task.replace_with_linear_model())
    losses = compute_losses(
        next(model.rollout(fold.validation.get_frames())), fold.validation.get_frames(1), fold
    )
    replica = create_replica(task)
    objective = Objective(task, replica.network, 1, torch.ones(1))
    (forward_pass,) = objective.create_passes(create_validation_batch(task, None))
    np.testing.assert_allclose(forward_pass.prediction_error[0], losses, atol=1e-4)
