"""Scores of a task's network, with one replica, on the task's validation pairs."""

from typing import NamedTuple

import numpy as np
import torch

from nisrun.core.types import Array, Indices
from nisrun.models.base import CHUNK_ROWS
from nisrun.models.network import Network
from nisrun.stats.density import compute_paper_weights, compute_tempered_weights
from nisrun.training.forward_pass import Batch
from nisrun.training.objective import Objective
from nisrun.training.task import Task


class Scores(NamedTuple):
    """A network on validation data.

    Attributes:
        error: The mean prediction error in standard units, without weights or noise.
        objective: The loss.
        prediction: Its prediction term, to which every change of the loss is relative.
        forward: The loss without its backward term.
    """

    error: float
    objective: float
    prediction: float
    forward: float


def compute_density_weights(
    task: Task, network: Network, rows: Indices, rng: np.random.Generator
) -> Array:
    """[row], the inverse density of the macro states of the frames `rows`."""
    z = network.project(task.get_inputs(task.fold.train, rows[None]))
    states = torch.cat([network.encode(chunk)[-1] for chunk in z.split(CHUNK_ROWS, 1)], 1)
    y = np.nan_to_num(states[0, :, : task.scales[-1]].double().numpy().reshape(len(rows), -1))
    compute_weights = compute_tempered_weights if task.train.warm else compute_paper_weights
    return compute_weights(y, rng, task.fold.constants)


def create_validation_batch(task: Task, pair_weights: Array | None) -> Batch:
    """The validation pairs with `pair_weights` [pair], and the same noise in every call."""
    (x, x_next), weights, noise = task.get_pair_inputs(task.validation_pairs), None, None
    if pair_weights is not None:
        weights = torch.from_numpy(pair_weights.repeat(task.fold.site_count)).float()[None]
    if task.uses_noise:
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    return Batch(x, x_next, weights, noise)


def score_network(objective: Objective, batch: Batch) -> Scores:
    passes = objective.create_passes(batch)
    terms = {name: value.item() for name, value in objective.compute_terms(passes).items()}
    if batch.noise is not None:
        passes = objective.create_passes(batch._replace(noise=None))
    error = np.mean([float(level.prediction_error.double().mean()) for level in passes])
    loss = sum(terms.values())
    return Scores(float(error), loss, terms["prediction"], loss - terms.get("backward", 0))
