"""A closed-form test of whether any network could improve on the linear model."""

import numpy as np
import torch

from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.models.base import MacroModel
from nisrun.models.linear import get_linear_fit
from nisrun.training.calibration import fit_ridge_heads, select_refit_pairs
from nisrun.training.task import Task

FREQUENCY_RANGE = 0.5, 4.0  # of the features, in radians per standard deviation of the state


def _compute_features(z: Array, count: int) -> Array:
    """[n, 1 + rank + count]: 1, the whitened states z [n, rank], and random Fourier features."""
    rng, rank = np.random.default_rng(0), z.shape[1]
    frequencies = rng.normal(0, rank**-0.5, (rank, count)) * np.geomspace(*FREQUENCY_RANGE, count)
    inputs = np.c_[np.ones(len(z)), z]
    weights = np.c_[np.eye(1 + rank), np.vstack([rng.uniform(0, 2 * np.pi, count), frequencies])]
    features = inputs @ weights
    torch.from_numpy(features)[:, 1 + rank :].cos_()
    return features


def _create_regression(model: MacroModel, fold: Fold, pairs: LaggedPairs) -> tuple[Array, Array]:
    """The features of each pair's state, and the standardised residual [n, p] of its prediction."""
    x, linear = pairs.get_frames(), get_linear_fit(fold)
    states = fold.normalization.apply(x) @ linear.basis[:, : linear.rank]
    residual = (pairs.get_frames(1) - next(model.rollout(x))) / fold.normalization.scale
    return _compute_features(states, fold.constants.screening_features), residual


def estimate_possible_gain(model: MacroModel, fold: Fold) -> float:
    """The fraction of the model's validation loss that a function of the state could remove.

    The absolute and the squared loss are convex in the prediction. So if their gradients, sign(r)
    and r for the residual r, cannot be predicted from the state, no model is better. The result is
    the larger held-out R² of the two, with the channels weighted by their losses.
    """
    constants = fold.constants
    train, validation = select_refit_pairs(fold)
    train = train.subsample(constants.screening_pairs)
    features, residual = _create_regression(model, fold, train)
    held_features, held_residual = _create_regression(model, fold, validation)
    gradients, held_gradients = (np.c_[r, np.sign(r)] for r in (residual, held_residual))
    losses = np.stack([np.square(held_residual).mean(0), np.abs(held_residual).mean(0)]) + 1e-30
    linear_count = features.shape[1] - constants.screening_features
    gains = []
    for head in fit_ridge_heads(features, gradients, linear_count, constants.screening_ridges):
        errors = np.square(held_gradients - held_features @ head).mean(0)
        explained = 1 - errors / (np.square(held_gradients).mean(0) + 1e-30)
        gains.append(np.average(explained.reshape(2, -1), axis=1, weights=losses).max())
    return float(max(gains))


def can_network_gain(linear: MacroModel, task: Task) -> bool:
    """False only if the possible gain over the `linear` model is below `min_error_progress`.

    The test applies where the features can span the functions of the state. A training whose
    optional measures were asked for always runs.
    """
    fold, constants = task.fold, task.fold.constants
    if task.callback and task.callback.has_optional_measures:
        return True
    if fold.kind != "continuous" or fold.loss == "poisson" or fold.lattice:
        return True
    if get_linear_fit(fold).rank > constants.max_screening_rank:
        return True
    return estimate_possible_gain(linear, fold) >= constants.min_error_progress
