"""Scores of a task's network, with one replica, on the task's validation pairs."""

import numpy as np
import torch
from torch import Tensor

from nisrun.core.types import Array, Indices
from nisrun.data.pairs import LaggedPairs
from nisrun.models.base import CHUNK_ROWS
from nisrun.models.linear import get_linear_fit
from nisrun.models.network import Network
from nisrun.stats.density import compute_paper_weights, compute_tempered_weights
from nisrun.stats.effective_information import estimate_predictive_j
from nisrun.stats.losses import compute_constant_loss, compute_losses, compute_skill
from nisrun.stats.mutual_information import estimate_gaussian_information
from nisrun.training.objective import Objective
from nisrun.training.task import Task


def select_validation_pairs(task: Task) -> LaggedPairs:
    fold = task.fold
    count = fold.constants.validation_pairs / task.pair_weight / fold.site_count**0.25
    return fold.validation.subsample(int(count))


def _get_validation_inputs(task: Task) -> list[Tensor]:
    return task.get_pair_inputs(select_validation_pairs(task))


def _to_macro_array(task: Task, y: Tensor) -> Array:
    return y[0, :, : task.scales[-1]].double().numpy()


def compute_density_weights(
    task: Task, network: Network, rows: Indices, rng: np.random.Generator
) -> Array:
    """[row], the inverse density of the macro states of the frames `rows`."""
    z = network.project(task.get_inputs(task.fold.train, rows[None]))
    states = torch.cat([network.encode(chunk)[-1] for chunk in z.split(CHUNK_ROWS, 1)], 1)
    y = np.nan_to_num(_to_macro_array(task, states).reshape(len(rows), -1))
    compute_weights = compute_tempered_weights if task.train.warm else compute_paper_weights
    return compute_weights(y, rng, task.fold.constants)


def validate_network(task: Task, network: Network) -> tuple[Array, float]:
    """The error [pair], averaged over the levels, and the last level's J in nats."""
    x, x_next = _get_validation_inputs(task)
    states = network.encode(network.project(x))
    steps = [level.dynamics(y) for level, y in zip(network.levels, states, strict=True)]
    errors = [
        network.compute_error(network.decode(y, depth), x_next) for depth, y in enumerate(steps, 1)
    ]
    pair_errors = torch.stack(errors).reshape(len(errors), -1, task.fold.site_count).mean((0, 2))
    y_next = _to_macro_array(task, network.encode(network.project(x_next))[-1])
    predicted = _to_macro_array(task, steps[-1])
    j = estimate_predictive_j(y_next, predicted, task.fold.constants)
    if task.fold.kind != "continuous" and np.isfinite(j):  # here f(y) only codes the mean of y'
        j = estimate_gaussian_information(y_next, predicted) / task.scales[-1]
    return pair_errors.double().numpy(), j


def validate_objective(
    task: Task, network: Network, pair_weights: list[float], loss_scale: float
) -> float:
    """The second stage's objective under `pair_weights`, with the same noise in every call."""
    (x, x_next), noise_level = _get_validation_inputs(task), task.fold.constants.bottleneck_noise
    objective = Objective(network, task.train, True, torch.tensor([[loss_scale]]), noise_level)
    weights = torch.tensor(pair_weights).repeat_interleave(task.fold.site_count)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(x.shape, generator=generator) if objective.uses_noise else None
    return float(objective(x, x_next, weights[None], noise))


def compute_skills(task: Task, error: float) -> tuple[float, float]:
    """The skill of the mean validation `error`, and that of the linear micro model."""
    fold, pairs = task.fold, select_validation_pairs(task)
    (mean, scale), x_next = fold.normalization, pairs.get_frames(1)
    predicted = fold.normalization.apply(pairs.get_frames()) @ get_linear_fit(fold).step
    micro_loss = float(compute_losses(predicted * scale + mean, x_next, fold).mean())
    constant_loss = compute_constant_loss(x_next, fold)
    return compute_skill(error, constant_loss), compute_skill(micro_loss, constant_loss)
