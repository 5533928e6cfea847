"""One round of AdamW steps for replicas of one shape, each with its own data, rate and clipping."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nisrun.core.types import Array
from nisrun.models.network import Network
from nisrun.training.objective import Objective
from nisrun.training.replay import Step, record_step
from nisrun.training.replica import Replica

CHUNK_VALUES = 1_000_000  # the most values of one replica that are drawn ahead

type Batch = tuple[Tensor, Tensor, Tensor | None, Tensor | None]  # x, x', weights, noise


def create_objective(replicas: list[Replica], flat: Tensor) -> Objective:
    """The loss of the replicas as one network, whose weights are views of `flat` [replica, n]."""
    first, network = replicas[0], Network.stack([each.network for each in replicas]).to(flat.device)
    network.bind_parameters(flat)
    network.levels[0].codec.is_frozen = first.state.is_codec_frozen
    scales = torch.tensor([[each.loss_scale] for each in replicas], device=flat.device)
    is_second_stage, noise = first.state.stage == 2, first.constants.bottleneck_noise
    return Objective(network.requires_grad_(), first.task.train, is_second_stage, scales, noise)


def _draw_chunks(replica: Replica, objective: Objective, step_count: int) -> Iterator[Batch]:
    """A replica's inputs for a round, in chunks with a leading step axis."""
    task, fold = replica.task, replica.task.fold
    pool, pool_weights = replica.draw_pool(objective.is_second_stage)
    rng = replica.create_rng(1)
    chunk = max(CHUNK_VALUES // (task.batch_size * fold.p), 1)
    for start in range(0, step_count, chunk):
        indices = rng.integers(len(pool), size=(min(chunk, step_count - start), task.batch_size))
        x, x_next = (task.get_inputs(fold.train, pool[indices] + t) for t in (0, fold.lag))
        weights = noise = None
        if pool_weights is not None:
            weights = torch.from_numpy(pool_weights[indices].repeat(fold.site_count, 1)).float()
        if objective.uses_noise:
            noise = torch.from_numpy(rng.standard_normal(tuple(x.shape), dtype=np.float32))
        yield x, x_next, weights, noise


def _stack_chunks(chunks: tuple[Tensor, ...]) -> Tensor:
    """[step, replica, row, ...], with contiguous rows."""
    return torch.stack([chunk.transpose(1, -1) for chunk in chunks], 1).transpose(2, -1)


def draw_batches(
    replicas: list[Replica], objective: Objective, step_count: int, device: str
) -> Iterator[Batch]:
    """The inputs of each step of a round, with a leading replica axis."""
    for chunks in zip(*(_draw_chunks(r, objective, step_count) for r in replicas), strict=True):
        stacked = [
            [None] * len(chunks[0][0]) if each[0] is None else _stack_chunks(each).to(device)
            for each in zip(*chunks, strict=True)
        ]
        yield from zip(*stacked, strict=True)


def _compute_adam_factors(replica: Replica, step_count: int) -> Array:
    """[3, step]: the weights' decay, the step size, and the second moment's bias correction."""
    train, state, constants = replica.task.train, replica.state, replica.constants
    updates, (beta1, beta2) = state.update_count + 1.0 + np.arange(step_count), constants.adam_betas
    warmup = np.minimum(updates / constants.warmup_steps, 1) ** train.warm
    rate = train.lr * state.rate_factor * warmup
    correction = (1 - beta2**updates) ** -0.5
    return np.stack([1 - rate * train.weight_decay, rate / (1 - beta1**updates), correction])


class BatchOptimizer:
    """AdamW for batches of one size, architecture, config and stage.

    Its step is recorded once and replayed. Nothing in a step waits for the device.
    """

    def __init__(self, replicas: list[Replica], device: str) -> None:
        self.device, first = device, replicas[0]
        self._clip, self._betas = first.task.train.clip, first.constants.adam_betas
        self._state = torch.zeros(3, len(replicas), len(first.initial_weights), device=device)
        self._objective = create_objective(replicas, self._state[0])
        self._gradient, self._weight_sum = torch.zeros_like(self._state[:2])
        self._inputs: list[Any] = []
        self._replay_step: Step | None = None

    def _load_replicas(self, replicas: list[Replica]) -> None:
        self._state.copy_(torch.stack([replica.optimizer_state for replica in replicas], dim=1))
        self._objective.network.load_buffers([replica.network for replica in replicas])
        self._objective.initial_error.copy_(torch.tensor([[each.loss_scale] for each in replicas]))
        self._weight_sum.zero_()

    def _compute_gradient(self, batch: list[Any]) -> slice:
        """Fill `_gradient`. Returns the range of the weights on which the loss depends."""
        network = self._objective.network
        with torch.enable_grad():
            loss = self._objective(*batch).sum()
        gradients = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True)
        views = network.split_parameters(self._gradient)
        used = [index for index, each in enumerate(gradients) if each is not None]
        torch._foreach_copy_([views[i] for i in used], [gradients[i] for i in used])
        offsets = [0, *accumulate(view[0].numel() for view in views)]
        return slice(offsets[used[0]], offsets[used[-1] + 1])

    def _compute_step(self) -> None:
        (decay, step_size, correction), *batch = self._inputs
        trained_slice, (beta1, beta2) = self._compute_gradient(batch), self._betas
        flat, first_moment, second_moment = self._state[..., trained_slice]
        gradient = self._gradient[:, trained_slice]
        if self._clip:
            gradient.mul_((self._clip / gradient.norm(dim=1, keepdim=True)).clamp_(max=1))
        first_moment.lerp_(gradient, 1 - beta1)
        second_moment.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        direction = first_moment / second_moment.sqrt().mul_(correction).add_(1e-8)
        flat.mul_(decay).addcmul_(direction, step_size, value=-1)
        self._weight_sum.add_(self._state[0])

    def _run_step(self, inputs: tuple[Tensor | None, ...]) -> None:
        if not self._replay_step:
            self._inputs = [None if each is None else each.clone() for each in inputs]
            self._replay_step = record_step(self._compute_step, self.device)
            return
        for buffer, each in zip(self._inputs, inputs, strict=True):
            if each is not None:
                buffer.copy_(each)
        self._replay_step()

    def run_steps(self, replicas: list[Replica], step_count: int) -> tuple[Tensor, Tensor]:
        """The new weights and moments [3, replica, n], and the mean weights [replica, n]."""
        self._load_replicas(replicas)
        factors = np.stack([_compute_adam_factors(each, step_count) for each in replicas], axis=-1)
        schedule = torch.from_numpy(factors).float().to(self.device).transpose(0, 1)[..., None]
        batches = draw_batches(replicas, self._objective, step_count, self.device)
        for step_factors, batch in zip(schedule, batches, strict=True):
            self._run_step((step_factors, *batch))
        return self._state.clone(), self._weight_sum / step_count

    def run_round(self, replicas: list[Replica], step_count: int) -> list[Tensor]:
        """Train and validate the replicas. Returns the weights by which each was scored."""
        state, means = (tensor.cpu() for tensor in self.run_steps(replicas, step_count))
        for index, replica in enumerate(replicas):
            replica.optimizer_state[:] = state[:, index]
            replica.state.step += step_count
            replica.state.update_count += step_count
        return [replica.finish_round(mean) for replica, mean in zip(replicas, means, strict=True)]
