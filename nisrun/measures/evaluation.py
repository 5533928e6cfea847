"""One fitted model on held-out pairs: the quantities that its measures share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nisrun.core.memoization import Memoizing
from nisrun.core.types import Array, Indices
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.transitions import Transitions, count_transitions
from nisrun.models.base import MacroModel
from nisrun.models.subspace import count_dimensions
from nisrun.stats.effective_information import Information, estimate_information
from nisrun.stats.losses import compute_constant_loss, compute_losses, compute_skill


class MacroStates(NamedTuple):
    """y, y' and the mean macro step f(y), each [pair, q]."""

    current: Array
    next: Array
    predicted: Array


class PredictionScores(NamedTuple):
    """One-step errors: `mae` in the data's units, `nmae` in standard deviations, and the loss."""

    mae: float
    nmae: float
    loss: float
    skill: float


def _compute_constant_loss(fold: Fold, pairs: LaggedPairs) -> float:
    return compute_constant_loss(pairs.get_frames(1), fold)


@dataclass(frozen=True, eq=False)
class Evaluation(Memoizing):
    """Each quantity is computed when it is first read.

    Attributes:
        all_pairs: The held-out pairs: the fold's test or validation set.
    """

    model: MacroModel
    fold: Fold
    all_pairs: LaggedPairs

    @cached_property
    def pairs(self) -> LaggedPairs:
        """A subsample of `all_pairs` that is small enough for any measure."""
        p, constants = self.fold.p, self.fold.constants
        count = min(constants.evaluation_pairs, constants.evaluation_values // p)
        return self.all_pairs.subsample(max(count, 5 * p))

    @cached_property
    def macro_history(self) -> Array:
        """[pair, history, q], the macro states at t, t − lag, ..."""
        return self.model.encode_history(self.pairs, self.model.history)

    @cached_property
    def macro_states(self) -> MacroStates:
        y, y_next = self.macro_history, self.model.encode(self.pairs.get_frames(1))
        return MacroStates(y[:, 0], y_next, self.model.predict_macro(y))

    def release_states(self) -> None:
        """Free the memory of the macro states. The scores that were computed from them stay."""
        for name in ("macro_history", "macro_states"):
            vars(self).pop(name, None)

    def replace_coordinates(self, model: MacroModel) -> "Evaluation":
        """The evaluation of `model`, which differs from this one only in its macro coordinates."""
        evaluation = Evaluation(model, self.fold, self.all_pairs)
        invariants = vars(self).keys() & {"information", "prediction", "rollout_errors"}
        vars(evaluation).update({name: vars(self)[name] for name in invariants})
        return evaluation

    @cached_property
    def transitions(self) -> Transitions | None:
        """The counted transitions, if the states are discrete and few."""
        return count_transitions(self.model, self.fold, self.all_pairs)

    def _estimate_information(self, has_degeneracy: bool) -> Information:
        model = self.model
        if self.transitions:
            return self.transitions.estimate_information(model.q)
        jacobians = None if model.is_step_linear else model.compute_step_jacobians
        dimensions = min(model.q, count_dimensions(self.fold))
        states = self.macro_states
        markov = model.step(states.current) if jacobians and model.history > 1 else None
        return estimate_information(
            *states, jacobians, dimensions, self.fold.constants, markov, has_degeneracy
        )

    @cached_property
    def information(self) -> Information:
        """J and its terms; exact, from the counted transitions, where there are any."""
        return self._estimate_information(has_degeneracy=True)

    @cached_property
    def j(self) -> float:
        """`information.j`, without the cost of the other terms."""
        return self._estimate_information(has_degeneracy=False).j

    @property
    def group_ids(self) -> Indices:
        """The subject or time block of each entry of `information.influence`."""
        return (self.transitions.pairs if self.transitions else self.pairs).group_ids

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """The one-step MAE [channel] in the data's units, and the loss [pair]."""
        predicted = self.model.decode(self.model.predict_macro(self.macro_history, "first"))
        actual = self.pairs.get_frames(1)
        return np.abs(predicted - actual).mean(0), compute_losses(predicted, actual, self.fold)

    @property
    def losses(self) -> Array:
        """[pair], the one-step prediction loss."""
        return self._errors[1]

    @cached_property
    def prediction(self) -> PredictionScores:
        errors, loss = self._errors[0], float(self.losses.mean())
        nmae = float((errors / self.fold.normalization.scale).mean())
        return PredictionScores(float(errors.mean()), nmae, loss, self.compute_skill(loss))

    def compute_skill(self, loss: float) -> float:
        """The skill of a mean `loss` on these pairs."""
        return compute_skill(loss, self.fold.derive(_compute_constant_loss, self.pairs))

    @cached_property
    def rollout_errors(self) -> Array:
        """[step], the MAE at each of ten steps, or of as many as the trajectories allow."""
        pairs, constants = self.all_pairs, self.fold.constants
        steps = min(constants.rollout_steps, int(pairs.steps_after.max()))
        count = min(constants.rollout_starts, constants.evaluation_values // 10 // self.fold.p)
        starts = pairs.select(pairs.steps_after >= steps)
        starts = starts.subsample(count if self.fold.kind == "continuous" else count // 8)
        frames = np.stack([starts.get_frames(-k) for k in range(self.model.history)], axis=1)
        rollout = zip(range(1, steps + 1), self.model.rollout(frames), strict=False)
        return np.array([np.abs(x - starts.get_frames(t)).mean() for t, x in rollout])
