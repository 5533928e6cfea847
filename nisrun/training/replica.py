"""One start of one task: its weights, its optimiser's state, and its early stopping."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from nisrun.core.types import Array, Indices, Row
from nisrun.models.network import Network
from nisrun.training.acceptance import (
    accepts_second_stage,
    has_clear_gain,
    is_below_noise_floor,
    is_degenerate_embedding,
)
from nisrun.training.screening import estimate_possible_gain, is_training_needed, supports_screening
from nisrun.training.task import Task
from nisrun.training.validation import (
    compute_density_weights,
    compute_skills,
    select_validation_pairs,
    validate_network,
    validate_objective,
)

ALIGNMENT = 64  # with equal alignment in memory, a replica rounds alike anywhere in a batch


@dataclass
class TrainingState:
    """The scalars that say how far training has come.

    Attributes:
        update_count: Steps since the optimiser was last reset.
        is_codec_frozen: Whether f alone is trained, which costs a fifth as much.
        unfrozen_round: The round after which the codec was unfrozen.
        stale_rounds: Rounds since the last progress.
        rate_factor: The learning rate, as a share of train.lr.
        progress_error: The validation error at the last progress.
        best_stage: The stage that gave the best weights; 0 while they are the initial ones.
        first_stage_error: The first stage's validation error under `validation_weights`.
        best_objective: The second stage's objective on validation data, at the best weights.
        validation_weights: Each validation pair's inverse density after the first stage.
        curve: The step, stage, validation error and validation J after each round.
        metrics: What the task's callback measured after each round, on each level.
    """

    step: int = 0
    update_count: int = 0
    stage: int = 1
    is_codec_frozen: bool = False
    unfrozen_round: int = 0
    stale_rounds: int = 0
    rate_factor: float = 1.0
    progress_error: float = np.inf
    best_error: float = np.inf
    best_j: float = 0.0
    best_stage: int = 0
    first_stage_error: float = np.inf
    best_objective: float = np.inf
    validation_weights: list[float] = field(default_factory=list)
    is_done: bool = False
    failure: str = ""
    curve: list[Row] = field(default_factory=list)
    metrics: list[Row] = field(default_factory=list)


def _count_frozen_steps(task: Task) -> float:
    """The most steps of f alone; 0 unless they allow a test of convergence, and of the residual."""
    train, is_single_flow = task.train, task.model.codec == "flow" and len(task.scales) == 1
    first_stage = min(train.first_stage, train.steps) if task.model.plus else train.steps
    count = task.fold.constants.max_frozen_share * first_stage
    has_window = count > train.refresh * train.patience
    return count if is_single_flow and has_window and supports_screening(task) else 0


class Replica:
    """Its random numbers depend on its seed and step alone, not on the batch it trains in.

    Attributes:
        optimizer_state: [3, weight]: the current weights, and Adam's two moments.
        initial_weights, best_weights: [weight].
    """

    def __init__(self, task: Task, index: int, network: Network) -> None:
        self.task, self.index, self.network = task, index, network
        self.constants = task.fold.constants
        flat = parameters_to_vector(network.parameters())
        self.initial_weights = self.best_weights = functional.pad(flat, (0, -len(flat) % ALIGNMENT))
        self.optimizer_state = functional.pad(self.initial_weights[None], (0, 0, 0, 2))
        self.state = TrainingState(is_codec_frozen=_count_frozen_steps(task) > 0)
        self.state.is_done = not is_training_needed(task, self.load_weights(self.initial_weights))
        if task.model.plus and not (task.train.warm or task.train.first_stage):
            self.state.stage = 2
        if not task.train.steps:  # a scan makes hundreds of these, and reads no score of theirs
            return
        self.initial_errors, j = self._validate_weights(self.initial_weights)
        error = float(self.initial_errors.mean())
        self.state.best_error, self.state.best_j = error, j
        self._record_scores(error, j)

    @property
    def loss_scale(self) -> float:
        """What the prediction error is divided by in the loss."""
        return float(self.initial_errors.mean()) + 1e-7 if self.task.train.warm else 1.0

    def load_weights(self, flat: Tensor) -> Network:
        """This replica's network, with the weights `flat` [weight]."""
        self.network.bind_parameters(flat[None])
        self.network.levels[0].codec.is_frozen = self.state.is_codec_frozen
        return self.network

    def create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.task.seed, 4, self.index, self.state.step, stream])

    def draw_pool(self, weighted: bool) -> tuple[Indices, Array | None]:
        """The training pairs that this round draws from, and their inverse-density weights."""
        task, rows = self.task, self.task.fold.train.rows
        if not weighted:
            return rows, None
        rng = self.create_rng(0)
        limit = self.constants.density_pool_values // task.fold.p
        size = min(task.batch_size * task.train.refresh, limit, len(rows))
        rows = rng.choice(rows, size, replace=False)
        network = self.load_weights(self.optimizer_state[0])
        return rows, compute_density_weights(task, network, rows, rng)

    def _validate_weights(self, flat: Tensor) -> tuple[Array, float]:
        return validate_network(self.task, self.load_weights(flat))

    def _validate_objective(self, flat: Tensor) -> float:
        network, pair_weights = self.load_weights(flat), self.state.validation_weights
        return validate_objective(self.task, network, pair_weights, self.loss_scale)

    def _record_scores(self, error: float, j: float) -> None:
        s = self.state
        s.curve.append({"step": s.step, "stage": s.stage, "error": error, "j_validation": j})

    def finish_round(self, mean_weights: Tensor) -> Tensor:
        """Validate a round whose weights averaged `mean_weights`. Returns the weights scored."""
        s, train = self.state, self.task.train
        weights = mean_weights if train.warm else self.optimizer_state[0]
        errors, j = self._validate_weights(weights)
        error = float(errors.mean())
        if not np.isfinite(error):
            s.is_done, s.failure = True, f"Training diverged by step {s.step}; lower train.lr."
            return weights
        self._record_scores(error, j)
        ends_first_stage = self.task.model.plus and s.step >= train.first_stage
        if not train.warm:
            self._set_best(weights, error, j, s.stage)
            s.stage = 2 if ends_first_stage else 1
        elif s.stage == 1:
            self._update_first_stage(weights, error, j, ends_first_stage or s.step >= train.steps)
        else:
            self._update_second_stage(weights, errors, j)
        s.is_done |= s.step >= train.steps
        return weights

    def _set_best(self, weights: Tensor, error: float, j: float, stage: int) -> None:
        s = self.state
        self.best_weights, s.best_error, s.best_j, s.best_stage = weights.clone(), error, j, stage

    def _update_first_stage(self, weights: Tensor, error: float, j: float, is_last: bool) -> None:
        """Keep the weights that predict best, if they are clearly better than the linear start."""
        s, constants = self.state, self.constants
        allows_fallback = self.task.train.fallback
        if error < s.best_error or not (allows_fallback or s.best_stage):
            self._set_best(weights, error, j, 1)
        s.stale_rounds += 1
        if error < s.progress_error * (1 - constants.min_error_progress):
            s.progress_error, s.stale_rounds = error, 0
        if s.stale_rounds:
            s.rate_factor *= constants.rate_decay ** (3 / self._window_rounds)
        else:
            s.rate_factor = min(s.rate_factor * constants.rate_growth, 1.0)
        is_exact = is_below_noise_floor(s.best_error, self.task.fold)
        is_improving = self._compute_window_gain() >= constants.min_window_gain
        if s.is_codec_frozen and not is_exact and self._needs_codec(is_improving):
            s.unfrozen_round = len(s.curve) - 1
            self._restart_optimizer(1.0)
            return
        if is_improving and not (is_last or is_exact):
            return
        has_progress = s.best_error < s.curve[0]["error"] * (1 - constants.min_error_progress)
        self._fall_back_unless_accepted()
        s.is_done = not self.task.model.plus or (allows_fallback and (is_exact or not has_progress))
        if not s.is_done and s.step < self.task.train.steps:
            self._start_second_stage()

    def _needs_codec(self, is_improving: bool) -> bool:
        """Whether f alone has used up its steps, or has converged with a predictable residual."""
        if is_improving:
            return self.state.step >= _count_frozen_steps(self.task)
        gain = estimate_possible_gain(self.task, self.load_weights(self.best_weights))
        return gain >= self.constants.min_window_gain

    def _fall_back_unless_accepted(self) -> None:
        """Return to the linear start unless the first stage's network clearly beats it."""
        s = self.state
        can_fall_back = self.task.train.fallback and s.best_stage
        if can_fall_back and not self._accepts_network(self._get_best_errors(), s.best_j):
            self._set_best(self.initial_weights, s.curve[0]["error"], s.curve[0]["j_validation"], 0)

    @property
    def _window_rounds(self) -> int:
        """The rounds over which progress is judged: more on a lattice, whose batch is smaller."""
        rounds = round(self.constants.patience_share * len(self.state.curve))
        return max(round(self.task.train.patience * self.task.fold.site_count**0.25), rounds)

    def _compute_window_gain(self) -> float:
        """The relative fall in the least validation error over the last rounds; 1 at the start."""
        errors = [row["error"] for row in self.state.curve[self.state.unfrozen_round :]]
        earlier = errors[: -self._window_rounds]
        return 1 - min(errors) / (min(earlier) + 1e-30) if earlier else 1.0

    def _restart_optimizer(self, rate_factor: float) -> None:
        """Train the whole network from the best weights, with new moments."""
        s = self.state
        s.is_codec_frozen, s.stale_rounds, s.update_count, s.rate_factor = False, 0, 0, rate_factor
        self.optimizer_state[0], self.optimizer_state[1:] = self.best_weights, 0

    def _start_second_stage(self) -> None:
        s, rows = self.state, select_validation_pairs(self.task).rows
        s.stage = 2
        self._restart_optimizer(self.constants.second_stage_rate)
        network = self.load_weights(self.best_weights)
        density_weights = compute_density_weights(self.task, network, rows, self.create_rng(2))
        s.validation_weights = density_weights.tolist()
        s.first_stage_error = float(np.mean(self._get_best_errors() * density_weights))
        s.progress_error = s.first_stage_error
        s.best_objective = self._validate_objective(self.best_weights)

    def _get_best_errors(self) -> Array:
        if not self.state.best_stage:
            return self.initial_errors
        return self._validate_weights(self.best_weights)[0]

    def _accepts_network(self, errors: Array, j: float, pair_weights: Array | float = 1.0) -> bool:
        """Whether a network with these validation errors and this J replaces the linear start."""
        linear_errors = self.initial_errors * pair_weights
        if not has_clear_gain(linear_errors, errors * pair_weights, self.constants):
            return False
        if self.task.fold.kind != "continuous":
            return True
        j_change = j - self.state.curve[0]["j_validation"]
        skills = compute_skills(self.task, float(errors.mean()))
        return not is_degenerate_embedding(j_change, *skills, self.constants)

    def _update_second_stage(self, weights: Tensor, errors: Array, j: float) -> None:
        """Keep the weights with the lowest objective, and go on while J or the error improves."""
        s, constants = self.state, self.constants
        pair_weights, objective = np.array(s.validation_weights), self._validate_objective(weights)
        error = float(np.mean(errors * pair_weights))
        error_ratio = error / (s.first_stage_error + 1e-30)
        is_required = not self.task.train.fallback and s.best_stage < 2
        is_better = accepts_second_stage(objective, s.best_objective, error_ratio, constants)
        if is_better and not s.best_stage:  # the linear model gives way only to one with its J
            is_better = j >= s.best_j and self._accepts_network(errors, j, pair_weights)
        if is_required or is_better:
            self._set_best(weights, float(errors.mean()), j, 2)
            s.best_objective = objective
        has_j_progress = j > max(r["j_validation"] for r in s.curve[:-1]) + constants.min_j_progress
        # Under a bottleneck, this J rises without bound as equivalent states merge.
        has_j_progress &= not self.task.architecture.has_bottleneck
        if has_j_progress or error < s.progress_error * (1 - constants.min_window_gain):
            s.progress_error, s.stale_rounds = min(error, s.progress_error), 0
        else:
            s.stale_rounds += 1
            s.rate_factor *= constants.rate_decay
        s.is_done = s.stale_rounds >= max(self.task.train.patience - 1, 1)

    def stop_if_behind(self, rival: TrainingState) -> None:
        """End a first stage that has less J than `rival`, and would not reach its error soon."""
        s = self.state
        if s.is_done or s.stage != 1 or s.is_codec_frozen:
            return
        if s.best_j > rival.best_j + self.constants.min_j_gain:
            return
        if s.best_error * (1 - self._compute_window_gain()) > rival.best_error:
            self._fall_back_unless_accepted()
            s.is_done = True
