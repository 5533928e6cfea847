"""What every training loop needs for a round of steps: its batches and its learning rates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nisrun.core.types import Array, Indices
from nisrun.training.forward_pass import Batch
from nisrun.training.replica import Replica

CHUNK_VALUES = 1_000_000  # the maximum values of one replica that are drawn ahead


class RoundResult(NamedTuple):
    """One replica after a round, on the CPU.

    Attributes:
        optimizer_state: [3, weight]: the last weights, and Adam's two moments.
        mean_weights: [weight], over the round's steps.
        terms: The mean of each term of the loss over those steps.
    """

    optimizer_state: Tensor
    mean_weights: Tensor
    terms: dict[str, float]


def compute_rates(replica: Replica, step_count: int) -> Array:
    """[step], the learning rate. A warm start's rises linearly after each reset of Adam."""
    train, state = replica.task.train, replica.state
    updates = state.update_count + 1.0 + np.arange(step_count)
    warmup = np.minimum(updates / replica.constants.warmup_steps, 1) ** train.warm
    return train.lr * state.rate_factor * warmup


def _draw_pool(replica: Replica) -> tuple[Indices, Array | None]:
    """The training pairs that this round draws from, and their inverse-density weights."""
    task, rows = replica.task, replica.task.fold.train.rows
    if replica.stage.number == 1:
        return rows, None
    rng, limit = replica.create_rng(0), replica.constants.density_pool_values // task.fold.p
    size = min(task.batch_size * task.train.refresh, limit, len(rows))
    rows = rng.choice(rows, size, replace=False)
    return rows, replica.compute_weights(rows, rng)


def _draw_chunks(
    replica: Replica, pool: Indices, pool_weights: Array | None, step_count: int
) -> Iterator[Batch]:
    """A replica's inputs for a round, in chunks with a leading step axis."""
    task, fold, rng = replica.task, replica.task.fold, replica.create_rng(1)
    chunk = max(CHUNK_VALUES // (task.batch_size * fold.p), 1)
    for start in range(0, step_count, chunk):
        indices = rng.integers(len(pool), size=(min(chunk, step_count - start), task.batch_size))
        x, x_next = (task.get_inputs(fold.train, pool[indices] + t) for t in (0, fold.lag))
        weights = noise = None
        if pool_weights is not None:
            weights = torch.from_numpy(pool_weights[indices].repeat(fold.site_count, 1)).float()
        if task.uses_noise:
            noise = torch.from_numpy(rng.standard_normal(tuple(x.shape), dtype=np.float32))
        yield Batch(x, x_next, weights, noise)


def _stack_chunks(chunks: tuple[Tensor, ...]) -> Tensor:
    """[step, replica, row, ...], with contiguous rows."""
    return torch.stack([chunk.transpose(1, -1) for chunk in chunks], 1).transpose(2, -1)


def _iterate_steps(streams: list[Iterator[Batch]], device: str) -> Iterator[Batch]:
    for chunks in zip(*streams, strict=True):
        stacked = [
            [None] * len(chunks[0].x) if field[0] is None else _stack_chunks(field).to(device)
            for field in zip(*chunks, strict=True)
        ]
        yield from map(Batch._make, zip(*stacked, strict=True))


def draw_batches(replicas: list[Replica], step_count: int, device: str) -> Iterator[Batch]:
    """The inputs of each step of a round, with a leading replica axis.

    The density weights are computed by this call. The iterator alone uses `device`.
    """
    streams = [_draw_chunks(replica, *_draw_pool(replica), step_count) for replica in replicas]
    return _iterate_steps(streams, device)
