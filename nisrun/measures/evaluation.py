"""One fitted model on held-out pairs: the quantities that its measures share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nisrun.core.memoization import Memoizing
from nisrun.core.types import Array, Indices
from nisrun.data.folds import CHUNK_VALUES, Fold
from nisrun.data.pairs import LaggedPairs, select_evenly
from nisrun.measures.transitions import InformationTerms, Transitions, count_transitions
from nisrun.models.base import MacroModel
from nisrun.models.subspace import count_dimensions
from nisrun.stats.canonical import (
    NOISE_FLOOR,
    compute_information,
    compute_offset_weight,
    fit_canonical_axes,
    jackknife_products,
    remove_length_bias,
)
from nisrun.stats.effective_information import (
    Information,
    compute_curvature,
    count_jacobian_points,
    fit_axis_regressions,
)
from nisrun.stats.losses import compute_constant_loss, compute_losses, compute_skill

AXIS_PAIRS, AXIS_PAIRS_PER_DIMENSION = 1000, 50  # the larger count fits the canonical axes
ROLLOUT_STEPS, ROLLOUT_STARTS = 10, 3000


class MacroStates(NamedTuple):
    """y, y' and the mean macro step f(y), each [pair, q]."""

    current: Array
    next: Array
    predicted: Array


class CanonicalAxes(NamedTuple):
    """`matrix` [q, axis], and the training `means` [2, axis] of y' and f(y) along them."""

    matrix: Array
    means: Array


def compute_macro_states(model: MacroModel, pairs: LaggedPairs) -> tuple[Array, Array]:
    """The macro states [pair, history, q] at t, t − lag, ..., and those [pair, q] at t + lag."""
    windows = pairs.get_window_rows(model.history)
    rows, indices = np.unique(windows, return_inverse=True)
    y = model.encode(pairs.source.frames[rows])  # each frame is encoded once
    return y[indices[:, 1:]], y[indices[:, 0]]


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
        reference: An evaluation of the same model and fold, whose axes this one shares.
        channel_count: The p that the variables were derived from, if the fold holds only them.
    """

    model: MacroModel
    fold: Fold
    all_pairs: LaggedPairs
    reference: "Evaluation | None" = None
    channel_count: int | None = None

    @cached_property
    def pairs(self) -> LaggedPairs:
        """A subsample of `all_pairs` that is small enough for any measure."""
        return self.all_pairs.limit_size()

    @cached_property
    def _states(self) -> tuple[Array, Array]:
        return compute_macro_states(self.model, self.pairs)

    @property
    def macro_history(self) -> Array:
        """[pair, history, q], the macro states at t, t − lag, ..."""
        return self._states[0]

    @cached_property
    def macro_states(self) -> MacroStates:
        y, y_next = self._states
        return MacroStates(y[:, 0], y_next, self.model.predict_macro(y))

    def measure_scores(self, has_terms: bool = True) -> None:
        """Compute the scores that every row has, and then free the states."""
        _ = self.information, has_terms and self.terms, self.prediction
        self.release_states()

    def release_states(self) -> None:
        """Free the memory of the macro states. The scores that were computed from them stay."""
        for name in ("_states", "macro_states"):
            vars(self).pop(name, None)

    def _replace_model(self, model: MacroModel, *invariants: str) -> "Evaluation":
        evaluation = Evaluation(model, self.fold, self.all_pairs)
        names = vars(self).keys() & {"information", "terms", "prediction", *invariants}
        vars(evaluation).update({name: vars(self)[name] for name in names})
        return evaluation

    def replace_coordinates(self, model: MacroModel) -> "Evaluation":
        """The evaluation of `model`, which differs from this one only in its macro coordinates."""
        return self._replace_model(model, "rollout_errors")

    def replace_rollout(self, model: MacroModel) -> "Evaluation":
        """The evaluation of `model`, which differs from this one only in its later steps."""
        return self._replace_model(model, "transitions")

    @cached_property
    def transitions(self) -> Transitions | None:
        """The counted transitions, if the states are discrete and few."""
        return count_transitions(self.model, self.fold, self.all_pairs)

    @cached_property
    def axes(self) -> CanonicalAxes:
        if self.reference:
            return self.reference.axes
        count = max(AXIS_PAIRS, AXIS_PAIRS_PER_DIMENSION * self.model.q)
        y, y_next = compute_macro_states(self.model, self.fold.train.limit_size().subsample(count))
        matrix = fit_canonical_axes(y_next, predicted := self.model.predict_macro(y))
        return CanonicalAxes(matrix, np.array([y_next.mean(0), predicted.mean(0)]) @ matrix)

    @cached_property
    def dimensions(self) -> int:
        """q, or fewer if the channels or the training pairs span fewer."""
        return min(self.model.q, count_dimensions(self.fold), len(self.fold.train) - 1)

    def _project_states(self) -> tuple[Array, Array]:
        """y' and f(y) along the axes, as [pair, axis], about the centre of J.

        That is between the training mean and their own, so that folds can be pooled. Separate test
        trajectories may come from another region, and are centred on their own mean.
        """
        train, (matrix, means) = self.fold.train, self.axes
        weight = compute_offset_weight(
            len(train), len(self.all_pairs), self.channel_count or self.fold.p
        )
        factor = weight**0.5 * (self.pairs.source is train.source)
        u, v = (each @ matrix for each in self.macro_states[1:])
        return (
            u - u.mean(0) + factor * (u.mean(0) - means[0]),
            v - v.mean(0) + factor * (v.mean(0) - means[1]),
        )

    @cached_property
    def _jacobians(self) -> Array:
        """[point, axis, q], of f at some of the states."""
        y = self.macro_states.current
        points = y[select_evenly(np.arange(len(y)), count_jacobian_points(self.model.q))]
        return self.axes.matrix.T @ self.model.compute_step_jacobians(points)

    @cached_property
    def curvature(self) -> float:
        """The Jacobian's term of J, in nats per dimension. A linear term in history has none."""
        if self.model.is_step_linear:
            return 0.0
        y, (slopes, noise) = (
            self.macro_states.current,
            fit_axis_regressions(*self._project_states()),
        )
        predicted = self.model.step(y) @ self.axes.matrix * slopes
        jacobians = slopes[:, None] * self._jacobians
        return compute_curvature(y, predicted, jacobians, noise) / self.dimensions

    @cached_property
    def information(self) -> Information:
        """J on `pairs`; exact, from the counted transitions, where there are any."""
        if self.transitions:
            return self.transitions.estimate_information(self.model.q)[0]
        u, v = self._project_states()
        return Information.from_pairs(self.pairs.group_ids, u, v, self.curvature, self.dimensions)

    @property
    def j(self) -> float:
        return self.information.j

    @cached_property
    def terms(self) -> InformationTerms:
        """The determinism ln(det C / det Σ) / 2q, and the degeneracy −E ln |det D| / q."""
        if self.transitions:
            return self.transitions.estimate_information(self.model.q)[1]
        (u, v), matrix = self._project_states(), self.axes.matrix
        slopes, noise = fit_axis_regressions(u, v)
        y = self.macro_states.current - self.macro_states.current.mean(0)
        variances = (y @ matrix).var(0) + NOISE_FLOOR**2
        if self.model.is_step_linear:
            steps = np.linalg.lstsq(y @ matrix, v - v.mean(0))[0].T[None]
        else:
            steps = self._jacobians @ np.linalg.pinv(matrix).T
        gains = np.linalg.svd(slopes.clip(max=1)[:, None] * steps, compute_uv=False)[
            :, : len(y) - 1
        ]
        return InformationTerms(
            float(np.log(variances / noise).sum() / (2 * self.dimensions)),
            float(-np.log(gains.clip(NOISE_FLOOR)).sum(1).mean() / self.dimensions),
            bool((noise < 10 * NOISE_FLOOR**2 * u.var(0)).any()),
        )

    def estimate_within_j(self, pairs: LaggedPairs, is_corrected: bool = True) -> Array:
        """J within one recording or window, about its own mean.

        The result is [1 + block]: J on all of `pairs`, and without each of their blocks in turn.

        Args:
            is_corrected: Whether the bias from their count is removed, which adds variance.
        """
        y, y_next = compute_macro_states(self.model, pairs)
        u, v = (each @ self.axes.matrix for each in (y_next, self.model.predict_macro(y)))
        values = compute_information(jackknife_products(u, v))
        information = remove_length_bias(values) if is_corrected else values[0]
        return information / self.dimensions + self.curvature

    @property
    def group_ids(self) -> Indices:
        """The subject or time block of each pair that `information` reads."""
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
        pairs = self.all_pairs
        steps = min(ROLLOUT_STEPS, int(pairs.steps_after.max()))
        count = min(ROLLOUT_STARTS, CHUNK_VALUES // 4 // self.fold.p)
        starts = pairs.select(pairs.steps_after >= steps)
        starts = starts.subsample(count if self.fold.kind == "continuous" else count // 8)
        frames = np.stack([starts.get_frames(-k) for k in range(self.model.history)], axis=1)
        rollout = zip(range(1, steps + 1), self.model.rollout(frames), strict=False)
        return np.array([np.abs(x - starts.get_frames(t)).mean() for t, x in rollout])
