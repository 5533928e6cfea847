"""One start of one task in one stage: its weights, its optimiser's state and its early stopping."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nisrun.core.types import Array, Indices, Row
from nisrun.models.network import Network
from nisrun.stats.canonical import NOISE_FLOOR
from nisrun.training.objective import Objective
from nisrun.training.stages import Stage
from nisrun.training.task import Task
from nisrun.training.validation import (
    Scores,
    compute_density_weights,
    create_validation_batch,
    score_network,
)

ALIGNMENT = 64  # with equal alignment in memory, a replica rounds alike anywhere in a batch


@dataclass
class TrainingState:
    """The scalars that say how far training has come.

    Attributes:
        step: Counted over all stages.
        update_count: Steps since the optimiser was last reset.
        rate_factor: The learning rate, as a fraction of train.lr.
        losses: The forward loss on validation data at the start, and after each round since the
            objective last changed.
        progress_objective: The validation objective at the last progress.
        best_step: The step that gave the best weights; 0 while they are the initial ones.
        best_scores: Their `Scores`; empty until a round of this stage is accepted.
        curve: A row for each round of every stage: its losses and validation error.
        metrics: What the task's callback measured after each round, on each level.
    """

    step: int = 0
    update_count: int = 0
    rate_factor: float = 1.0
    losses: list[float] = field(default_factory=list)
    progress_objective: float = np.inf
    best_step: int = 0
    best_scores: list[float] = field(default_factory=list)
    is_done: bool = False
    failure: str = ""
    curve: list[Row] = field(default_factory=list)
    metrics: list[Row] = field(default_factory=list)


class Replica:
    """Its random numbers depend on its seed and step alone, not on the batch it trains in.

    Args:
        index: Which of the task's starts it is.
        previous: The same start in the stage before, whose best weights it continues from.

    Attributes:
        optimizer_state: [3, weight]: the current weights, and Adam's two moments.
        start_weights, best_weights: [weight].
        initial_error: e₀ of the `Objective`.
    """

    def __init__(
        self,
        task: Task,
        index: int,
        network: Network,
        stage: Stage,
        previous: "Replica | None" = None,
    ) -> None:
        self.task, self.index, self.network, self.stage = task, index, network, stage
        self.constants = task.fold.constants
        flat = previous.best_weights if previous else network.flatten_weights()
        self.start_weights = functional.pad(flat, (0, -len(flat) % ALIGNMENT))
        self.best_weights: Tensor = self.start_weights
        self.optimizer_state = functional.pad(self.start_weights[None], (0, 0, 0, 2))
        self.initial_error: float = previous.initial_error if previous else 1.0
        self.state = self._continue_state(previous) if previous else TrainingState()
        self.state.is_done = bool(self.state.failure) or self.state.step >= stage.last_step
        pair_weights = None
        if stage.number == 2:
            pair_weights = self.compute_weights(task.validation_pairs.rows, self.create_rng(2))
        self._validation_batch = create_validation_batch(task, pair_weights)
        self.start_scores = self._score_weights(self.start_weights)
        if task.train.warm and not previous:
            self.initial_error = self.start_scores.error + 1e-7
            self.start_scores = self._score_weights(self.start_weights)
        self.state.losses = self.state.losses or [self.start_scores.forward]
        if not previous:
            self._record_round({}, self.start_scores)

    def _continue_state(self, previous: "Replica") -> TrainingState:
        """A warm stage starts a new optimiser. The papers' recipe keeps one throughout."""
        old = previous.state
        state = TrainingState(old.step, best_step=old.best_step, failure=old.failure)
        state.curve, state.metrics = copy.copy(old.curve), copy.copy(old.metrics)
        if self.stage.number == previous.stage.number:
            state.losses = copy.copy(old.losses)
        if not self.task.train.warm:
            self.optimizer_state, state.update_count = previous.optimizer_state, old.update_count
        elif self.stage.number == 2:
            state.rate_factor = self.constants.second_stage_rate
        return state

    @property
    def best_scores(self) -> Scores:
        return Scores(*self.state.best_scores) if self.state.best_scores else self.start_scores

    def load_weights(self, flat: Tensor) -> Network:
        """This replica's network, with the weights `flat` [weight]."""
        self.network.bind_weights(flat[None])
        self.network.levels[0].codec.is_frozen = self.stage.is_codec_frozen
        return self.network

    def create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.task.seed, 4, self.index, self.state.step, stream])

    def compute_weights(self, rows: Indices, rng: np.random.Generator) -> Array:
        """[row], the inverse density of the frames `rows` under the current weights."""
        network = self.load_weights(self.optimizer_state[0])
        return compute_density_weights(self.task, network, rows, rng)

    def _score_weights(self, flat: Tensor) -> Scores:
        initial_error = torch.tensor([self.initial_error])
        objective = Objective(self.task, self.load_weights(flat), self.stage.number, initial_error)
        return score_network(objective, self._validation_batch)

    def _record_round(self, terms: dict[str, float], scores: Scores) -> None:
        self.state.curve.append(
            {"step": self.state.step, "stage": self.stage.number}
            | {"loss": sum(terms.values()) if terms else np.nan}
            | {f"loss_{name}": value for name, value in terms.items()}
            | {"validation_loss": scores.objective, "error": scores.error}
        )

    def finish_round(
        self, step_count: int, mean_weights: Tensor, terms: dict[str, float]
    ) -> Tensor:
        """Validate a round, and decide whether the stage goes on. Returns the weights scored.

        Args:
            mean_weights: [weight], the mean over the round's steps. A warm start is scored by it.
            terms: The mean of each term of the loss over those steps.
        """
        state, is_warm = self.state, self.task.train.warm
        state.step, state.update_count = state.step + step_count, state.update_count + step_count
        weights = mean_weights if is_warm else self.optimizer_state[0].clone()
        scores = self._score_weights(weights)
        if not np.isfinite(scores).all():
            state.is_done, state.failure = True, self._describe_divergence()
            return weights
        self._record_round(terms, scores)
        state.is_done = state.step >= self.stage.last_step
        if is_warm:
            self._update_early_stopping(weights, scores)
        else:
            self._keep_weights(weights, scores)
        return weights

    def _describe_divergence(self) -> str:
        parts = " and ".join(f"model.{part}" for part in self.task.user_parts)
        advice = f", or check {parts} for NaN and infinite values" if parts else ""
        return f"Training diverged by step {self.state.step}; lower train.lr{advice}."

    def _keep_weights(self, weights: Tensor, scores: Scores) -> None:
        self.best_weights = weights
        self.state.best_step, self.state.best_scores = self.state.step, list(scores)

    def _is_exact(self, scores: Scores) -> bool:
        """Whether the error is below the residual that caps J."""
        fold = self.task.fold
        power = 1 if fold.loss == "absolute" else 2
        return fold.kind == "continuous" and scores.error < NOISE_FLOOR**power

    def _update_early_stopping(self, weights: Tensor, scores: Scores) -> None:
        """Keep the weights with the lowest objective, adapt the rate, and test for convergence.

        A round is admissible unless it predicts worse than the start of the stage. Until one is,
        the stage begins again at a lower rate, so that overfitting cannot lower J. The final
        stage keeps trained weights even if its start was better.
        """
        state, start, constants = self.state, self.start_scores, self.constants
        state.losses.append(scores.forward)
        limit = start.forward + constants.error_allowance * start.prediction
        is_admissible = scores.forward <= limit or self._is_exact(scores)
        needs_weights = self.stage.is_final and not state.best_scores
        is_better = needs_weights or scores.objective < self.best_scores.objective
        if (is_admissible and is_better) or (needs_weights and state.is_done):
            self._keep_weights(weights, scores)
        if is_admissible or state.best_scores:
            self._adapt_rate(scores)
            state.is_done |= self._is_exact(self.best_scores) or self._has_converged()
        else:
            self.optimizer_state[0], self.optimizer_state[1:] = self.start_weights, 0
            state.update_count, state.rate_factor = 0, state.rate_factor * constants.restart_rate

    def _adapt_rate(self, scores: Scores) -> None:
        state, constants = self.state, self.constants
        gain = state.progress_objective - scores.objective
        if gain > constants.min_error_progress * scores.prediction:
            state.progress_objective = scores.objective
            limit = constants.second_stage_rate if self.stage.number == 2 else 1.0
            state.rate_factor = min(state.rate_factor * constants.rate_growth, limit)
        else:
            state.rate_factor *= constants.rate_decay ** (3 / max(self._window_rounds, 3))

    @property
    def _window_rounds(self) -> int:
        """The rounds over which progress is judged: more on a lattice, whose batch is smaller."""
        patience = self.task.train.patience
        if self.stage.number == 2:
            return max(patience - 1, 1)
        rounds = round(self.constants.patience_share * len(self.state.curve))
        return max(round(patience * self.task.fold.site_count**0.25), rounds)

    def _has_converged(self) -> bool:
        """Whether the last rounds lowered the forward loss by under `min_window_gain`."""
        losses, earlier = self.state.losses, self.state.losses[: -self._window_rounds]
        min_gain = self.constants.min_window_gain * self.best_scores.prediction
        return bool(earlier) and min(earlier) - min(losses) <= min_gain
