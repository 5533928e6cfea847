"""The fast path: AdamW on replicas of one shape, each with its own data, rate and clipping."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nisrun.core.types import Array
from nisrun.models.network import Network
from nisrun.models.process_state import lock_device
from nisrun.training.forward_pass import Batch
from nisrun.training.objective import Objective, select_terms
from nisrun.training.replay import StepReplayer
from nisrun.training.replica import Replica
from nisrun.training.rounds import RoundResult, compute_rates, draw_batches


def _compute_adam_factors(replica: Replica, step_count: int) -> Array:
    """[3, step]: the weights' decay, the step size, and the second moment's bias correction."""
    updates = replica.state.update_count + 1.0 + np.arange(step_count)
    rates, (beta1, beta2) = compute_rates(replica, step_count), replica.constants.adam_betas
    decay = 1 - rates * replica.task.train.weight_decay
    return np.stack([decay, rates / (1 - beta1**updates), (1 - beta2**updates) ** -0.5])


class BatchOptimizer:
    """AdamW for batches of one size, architecture, config and stage.

    Its step is recorded once and replayed. Nothing in a step waits for the device. On a GPU, it
    must be created and deleted under `lock_device`.
    """

    def __init__(self, replicas: list[Replica], device: str) -> None:
        self.device, first, count = device, replicas[0], len(replicas)
        self._clip, self._betas = first.task.train.clip, first.constants.adam_betas
        self._term_names = list(select_terms(first.task, first.stage.number))
        self._state = torch.zeros(3, count, len(first.start_weights), device=device)
        self._gradient, self._weight_sum = torch.zeros_like(self._state[:2])
        self._term_sums = torch.zeros(len(self._term_names), count, device=device)
        network = Network.stack([replica.network for replica in replicas]).to(device)
        network.bind_weights(self._state[0])
        network.levels[0].codec.is_frozen = first.stage.is_codec_frozen
        initial_error = torch.ones(count, device=device)
        self._objective = Objective(
            first.task, network.requires_grad_(), first.stage.number, initial_error
        )
        self._inputs: list[Any] = []
        self._replayer = StepReplayer([*self._state, self._weight_sum, self._term_sums], device)

    def _load_replicas(self, replicas: list[Replica]) -> None:
        self._state.copy_(torch.stack([replica.optimizer_state for replica in replicas], dim=1))
        self._objective.network.load_buffers([replica.network for replica in replicas])
        self._objective.initial_error.copy_(torch.tensor([r.initial_error for r in replicas]))
        self._weight_sum.zero_()
        self._term_sums.zero_()

    def _compute_gradient(self, batch: Batch) -> slice:
        """Fill `_gradient`. Returns the range of the weights on which the loss depends."""
        network = self._objective.network
        with torch.enable_grad():
            terms = torch.stack(list(self._objective(batch).values()))
            loss = terms.sum()
        self._term_sums.add_(terms.detach())
        gradients = torch.autograd.grad(loss, network.list_trained_parameters(), allow_unused=True)
        views = network.split_weights(self._gradient)
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        for index in used:
            views[index].copy_(gradients[index])
        offsets = [0, *accumulate(view[0].numel() for view in views)]
        return slice(offsets[used[0]], offsets[used[-1] + 1])

    def _compute_step(self) -> None:
        (decay, step_size, correction), *batch = self._inputs
        trained_slice, (beta1, beta2) = self._compute_gradient(Batch(*batch)), self._betas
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
        if not self._inputs:
            self._inputs = [None if tensor is None else tensor.clone() for tensor in inputs]
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            if tensor is not None:
                buffer.copy_(tensor)
        self._replayer.run_step(self._compute_step)

    def run_steps(self, replicas: list[Replica], step_count: int) -> None:
        """Train from the replicas' optimiser states, which are left unchanged."""
        factors = np.stack([_compute_adam_factors(r, step_count) for r in replicas], axis=-1)
        batches = draw_batches(replicas, step_count, self.device)
        with lock_device(self.device):
            self._load_replicas(replicas)
            schedule = torch.from_numpy(factors).float().to(self.device).transpose(0, 1)[..., None]
            for step_factors, batch in zip(schedule, batches, strict=True):
                self._run_step((step_factors, *batch))

    def run_round(self, replicas: list[Replica], step_count: int) -> list[RoundResult]:
        self.run_steps(replicas, step_count)
        with lock_device(self.device):
            states = self._state.to("cpu", copy=True).unbind(1)
            weights, terms = (
                sums.cpu() / step_count for sums in (self._weight_sum, self._term_sums)
            )
        return [
            RoundResult(
                state.clone(), mean.clone(), dict(zip(self._term_names, values, strict=True))
            )
            for state, mean, values in zip(states, weights, terms.T.tolist(), strict=True)
        ]
