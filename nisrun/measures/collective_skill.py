"""Collective skill: what macro variables predict beyond each channel's own past.

    collective gain       = 1 − e_macro / e_own
    collective skill kept = (e_own − e_macro) / (e_own − e_micro)

Here e is the held-out squared error, with each channel weighted by its own-past error in training.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.core.constants import Constants
from nisrun.core.types import Array, Row
from nisrun.data.folds import CACHE_VALUES, Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.models.base import MacroModel
from nisrun.models.collective import CollectiveFit, CollectiveProblem
from nisrun.models.own_past import (
    Coefficients,
    NormalEquations,
    compute_channel_weights,
    list_part_members,
)


def get_windows(fold: Fold, pairs: LaggedPairs) -> NDArray:
    """[n, 1 + history, p], the frames x(t + τ), x(t), x(t − τ), ... of a subsample of the pairs."""
    rows = pairs.limit_size(1 / fold.history).get_window_rows(fold.history)
    return pairs.source.frames[rows]


def _create_regressors(fold: Fold, model: MacroModel | None, windows: NDArray) -> tuple[Array, ...]:
    """The own regressors [n, p, m], the shared ones [n, k] and the target [n, p].

    A model adds its prediction of the channel to the own regressors. Below q = p it also adds its
    reconstruction of the channel, and its last macro states as the shared regressors.
    """
    n, frames = len(windows), fold.normalization.apply(windows)
    own = frames[:, 1:, fold.derive(list_part_members)].transpose(0, 2, 1, 3).reshape(n, fold.p, -1)
    shared = np.zeros((n, 0))
    if model:
        y = model.encode(windows[:, 1:].reshape(-1, fold.p)).reshape(n, -1, model.q)
        states = [model.predict_macro(y, "first")]
        if model.q < fold.p:
            states, shared = [*states, y[:, 0]], y.reshape(n, -1)
        own = np.dstack([own, *(fold.normalization.apply(model.decode(each)) for each in states)])
    return own, shared, frames[:, 0]


@dataclass(frozen=True)
class ModelPredictor:
    """Each channel's regression on its own past and on any model's output, fitted on samples."""

    fold: Fold
    model: MacroModel | None
    coefficients: Coefficients
    means: tuple[Array, ...]
    training_errors: Array

    @classmethod
    def from_model(cls, fold: Fold, model: MacroModel | None) -> "ModelPredictor":
        windows = get_windows(fold, fold.train)
        regressors = _create_regressors(fold, model, windows)
        means = tuple(each.mean(0) for each in regressors)
        centered = (each - mean for each, mean in zip(regressors, means, strict=True))
        equations = NormalEquations.from_samples(*centered)
        coefficients = equations.solve()
        return cls(fold, model, coefficients, means, equations.compute_errors(coefficients))

    def compute_residuals(self, windows: NDArray) -> Array:
        """[n, p], in standard units."""
        regressors = _create_regressors(self.fold, self.model, windows)
        own, shared, target = (
            each - mean for each, mean in zip(regressors, self.means, strict=True)
        )
        predicted = np.einsum("npm,pm->np", own, self.coefficients.own)
        return target - predicted - shared @ self.coefficients.shared


@dataclass(frozen=True)
class LinearPredictor:
    """The same regression for linear macro variables, as a `CollectiveFit` has it."""

    problem: CollectiveProblem
    fit: CollectiveFit

    def compute_residuals(self, windows: NDArray) -> Array:
        """[n, p], in standard units."""
        problem, coefficients, (n, _, p) = self.problem, self.fit.coefficients, windows.shape
        frames = problem.fold.normalization.apply(windows)
        frames -= problem.train.mean
        y = (frames.reshape(-1, p) @ self.fit.basis).reshape(n, -1)[:, self.fit.q :]
        residuals = frames[:, 0] - y @ coefficients.shared
        own = coefficients.own.reshape(p, problem.train.history, -1)
        for tap, index in np.ndindex(own.shape[1:]):
            past = frames[:, 1 + tap]
            past = past if own.shape[2] == 1 else past[:, problem.members[:, index]]
            residuals -= past * own[:, tap, index].copy()
        return residuals


type Predictor = ModelPredictor | LinearPredictor


@dataclass(frozen=True)
class OwnPast:
    """Each channel's regression on its own past alone, and the channels' `weights` [p]."""

    predictor: ModelPredictor
    weights: Array

    @classmethod
    def from_fold(cls, fold: Fold) -> "OwnPast":
        predictor = ModelPredictor.from_model(fold, None)
        return cls(predictor, compute_channel_weights(predictor.training_errors, fold))


def compute_pair_errors(fold: Fold, predictor: Predictor | None, windows: NDArray) -> Array:
    """[n], the weighted squared error of each window's last frame; for None, of the own past."""
    own = fold.derive(OwnPast.from_fold)
    chunks = np.array_split(windows, min(1 + windows.size // (4 * CACHE_VALUES), len(windows)))
    residuals = map((predictor or own.predictor).compute_residuals, chunks)
    return np.concatenate([np.square(each) @ own.weights for each in residuals])


def create_skill_columns(gain: float, micro_gain: float, constants: Constants) -> Row:
    """The fraction kept is NaN where the micro model has no real gain to divide by."""
    kept = gain / micro_gain if micro_gain >= constants.min_collective_gain else np.nan
    return {"collective_gain": gain, "collective_skill_kept": kept}
