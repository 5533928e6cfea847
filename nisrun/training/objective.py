"""The training loss of each model, as a sum of named terms.

With y = φ(x), the macro dynamics f, the backward dynamics g and the decoder φ†:

    NIS, NN     L = ⟨ w · error(φ†(f(y)), x') ⟩ / e₀
    VAE         L = ⟨ w · (error(φ†(f(ỹ)), x') + error(φ†(ỹ), x)) ⟩ / e₀ + β ⟨ w · KL ⟩ / p
    "plus"      adds λ ⟨ w · |g(y') − y| / s ⟩

⟨·⟩ is the mean over pairs, and w their inverse density: 1 until the second stage. e₀ is the error
of the linear start, or 1 without one. ỹ is a draw from the VAE's posterior, and s the size of the
corrections that g makes. β is `train.kl_weight`, and λ is `train.backward_weight`.

References: Zhang and Liu, Entropy 25:26 (2022); Yang et al., arXiv:2308.09952.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nisrun.core.config import TrainConfig
from nisrun.models.network import Network
from nisrun.models.process_state import fix_evaluation_noise
from nisrun.training.forward_pass import Batch, ForwardPass
from nisrun.training.task import Task
from nisrun.training.user_batch import TrainingBatch, compute_user_term

type Term = Callable[[ForwardPass, TrainConfig], Tensor]  # [replica]


def compute_prediction_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """⟨ w · error(φ†(f(y)), x') ⟩ / e₀"""
    return s.average_rows(s.prediction_error) / s.initial_error


def compute_reconstruction_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """⟨ w · error(φ†(ỹ), x) ⟩ / e₀"""
    return s.average_rows(s.compute_error(s.decode(s.cause), s.x)) / s.initial_error


def compute_kl_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """β ⟨ w · KL(N(μ, σ²) ‖ N(0, I)) ⟩ / p"""
    return train.kl_weight / s.x.shape[-1] * s.average_rows(s.posterior.divergence)


def _average_backward_residual(s: ForwardPass, y: Tensor, y_next: Tensor) -> Tensor:
    """⟨ w · |g(y') − y| / s ⟩"""
    residual = (s.step_backward(y_next) - y).abs()
    return s.average_rows(s.average_coordinates(residual, s.backward_scale))


def compute_backward_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """λ ⟨ w · |g(y') − y| / s ⟩"""
    return train.backward_weight * _average_backward_residual(s, s.y, s.y_next)


def compute_detached_backward_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """The same without a gradient for φ. The papers' first stage trains g with it."""
    return train.backward_weight * _average_backward_residual(s, s.y.detach(), s.y_next.detach())


def compute_decoded_backward_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """λ ⟨ w · error(φ†(g(y')), x) ⟩"""
    previous = s.decode(s.step_backward(s.y_next))
    return train.backward_weight * s.average_rows(s.compute_error(previous, s.x))


def compute_anchor_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """a ⟨ (y − z)² ⟩, for the linear macro state z and a = `train.anchor`."""
    return train.anchor * s.average_coordinates((s.y - s.linear_state).square()).mean(1)


def compute_bottleneck_term(s: ForwardPass, train: TrainConfig) -> Tensor:
    """a ⟨ y² ⟩. With noise on y, it gives equivalent discrete states one macro value."""
    return train.anchor * s.average_coordinates(s.y.square()).mean(1)


def _select_backward_term(train: TrainConfig, stage: int) -> Term | None:
    if train.decoded_backward:
        return compute_decoded_backward_term if stage == 2 else None
    if stage == 2:
        return compute_backward_term
    return None if train.warm else compute_detached_backward_term


def select_terms(task: Task, stage: int) -> dict[str, Term]:
    """The built-in terms of the task's loss in `stage`, by their names in the table `curves`."""
    terms: dict[str, Term] = {"prediction": compute_prediction_term}
    if task.samples_posterior:
        terms |= {"reconstruction": compute_reconstruction_term, "kl": compute_kl_term}
    if task.model.plus and (backward := _select_backward_term(task.train, stage)):
        terms["backward"] = backward
    if task.train.anchor:
        has_bottleneck = task.architecture.has_bottleneck
        terms["anchor"] = compute_bottleneck_term if has_bottleneck else compute_anchor_term
    return terms


@dataclass(frozen=True)
class Objective:
    """The loss of the replicas in `network`. A stack's terms are means over its levels.

    Attributes:
        task: That of any replica; they differ only in their data, seed and q.
        initial_error: [replica], e₀.
    """

    task: Task
    network: Network
    stage: int
    initial_error: Tensor

    def create_passes(self, batch: Batch) -> list[ForwardPass]:
        """The pass of `batch` through each level, finest first."""
        passes: list[ForwardPass] = []
        for _ in self.network.levels:
            passes.append(
                ForwardPass(self.task, self.network, batch, self.initial_error, passes[:])
            )
        return passes

    def compute_terms(self, passes: list[ForwardPass]) -> dict[str, Tensor]:
        """Each term [replica], with a user's term as `user`. The loss is their sum."""
        terms = {}
        for name, term in select_terms(self.task, self.stage).items():
            values = [term(level_pass, self.task.train) for level_pass in passes]
            terms[name] = values[0] if len(values) == 1 else torch.stack(values).mean(0)
        if self.network.user_term:
            batch = TrainingBatch(self.task, self.network, passes[0].batch, self.stage)
            with fix_evaluation_noise(self.network):
                terms["user"] = compute_user_term(self.network.user_term, batch)
        return terms

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        return self.compute_terms(self.create_passes(batch))
