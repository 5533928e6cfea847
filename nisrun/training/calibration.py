"""Closed-form refits of a network's macro step, on its frozen encoder.

Prediction loss alone lets f drift from the conditional mean of the next macro state, which biases
J. One-step training on noisy states also shrinks f toward the mean, which degrades long rollouts.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nisrun.core.types import Array
from nisrun.data.folds import CACHE_VALUES, Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.models.base import MacroModel
from nisrun.models.network_model import NetworkModel
from nisrun.models.radial_basis import REFIT_RIDGES
from nisrun.stats.canonical import NOISE_FLOOR, fit_canonical_axes
from nisrun.stats.losses import compute_losses

LINEAR_RIDGE = 1e-7
REFIT_FRACTION = 0.4  # of an estimate's budget of pairs
J_TOLERANCE = 0.005  # nats; the largest ridge this close to the best is kept, since it extrapolates
ROLLOUT_HORIZON = 8  # the steps over which a refit for rollouts is validated
MIN_RELATIVE_SCALE = 1e-3  # so that a regressor of pure float32 rounding is not amplified


def fit_ridge_heads(
    regressors: Array, residual: Array, linear_count: int, ridges: tuple[float, ...]
) -> Iterator[Array]:
    """Ridge regressions [regressor, k] of `residual` [n, k] on `regressors` [n, regressor].

    The first regressor is the constant 1. The first head reads only `linear_count` regressors,
    and each later one reads all, with one of `ridges` relative to each regressor's variance.
    """
    centered = regressors - (mean := regressors.mean(0))
    gram, cross = centered.T @ centered / len(centered), centered.T @ residual / len(centered)
    deviations, residual_mean = np.sqrt(np.diag(gram)), residual.mean(0)
    scale = np.maximum(deviations, MIN_RELATIVE_SCALE * deviations.max()) + 1e-9
    gram, cross = gram / np.outer(scale, scale), cross / scale[:, None]
    for count, ridge in [(linear_count, LINEAR_RIDGE), *((len(gram), ridge) for ridge in ridges)]:
        head = np.zeros_like(cross)
        head[:count] = np.linalg.solve(gram[:count, :count] + ridge * np.eye(count), cross[:count])
        head /= scale[:, None]
        head[0] = residual_mean - mean @ head
        yield head


def select_refit_pairs(fold: Fold) -> tuple[LaggedPairs, LaggedPairs]:
    """The training and validation pairs of a closed-form refit."""
    fraction = REFIT_FRACTION / fold.site_count**0.5
    return fold.train.limit_size(fraction), fold.validation.limit_size(fraction / 4)


def _fit_mean_head(model: NetworkModel, fold: Fold) -> NetworkModel:
    """The simplest refit that is about as good as the best. A weak ridge makes rollouts diverge."""
    width = model.q // fold.site_count
    y, y_next, held_y, held_next = (
        model.encode(pairs.get_frames(t)) for pairs in select_refit_pairs(fold) for t in (0, 1)
    )
    residual = (y_next - model.step(y)).reshape(-1, width)
    target, predicted = held_next.reshape(-1, width), model.step(held_y).reshape(-1, width)
    regressors, held_regressors = model.compute_regressors(y), model.compute_regressors(held_y)
    heads = list(fit_ridge_heads(regressors, residual, 1 + width, REFIT_RIDGES))
    states = y_next.reshape(-1, width)
    axes = fit_canonical_axes(states, states - residual)
    steps = [predicted, *(predicted + held_regressors @ head for head in heads)]
    costs = np.array([np.log(((target - s) @ axes).var(0) + NOISE_FLOOR**2).sum() for s in steps])
    index = int(np.argmax(costs <= np.nanmin(costs) + 2 * width * J_TOLERANCE))
    return model.replace_heads({"mean": heads[index - 1]}) if index else model


def compute_rollout_loss(model: MacroModel, fold: Fold, pairs: LaggedPairs, steps: int) -> float:
    """The mean prediction loss over `steps` lags from the first frames of `pairs`."""
    rollout = zip(range(1, steps + 1), model.rollout(pairs.get_frames()), strict=False)
    return float(np.mean([compute_losses(x, pairs.get_frames(t), fold) for t, x in rollout]))


def calibrate_step(model: NetworkModel, fold: Fold) -> NetworkModel:
    """The model with f refitted to the conditional mean, where that helps on validation data."""
    model = _fit_mean_head(model, fold)
    if fold.kind != "continuous" or "mean" not in model.heads:
        return model
    refitted = model.replace_heads({"first": model.heads["mean"], "later": model.heads["mean"]})
    pairs = select_refit_pairs(fold)[1]
    before, after = (compute_rollout_loss(each, fold, pairs, 1) for each in (model, refitted))
    return refitted if after < before * (1 - fold.constants.min_error_gain) else model


def calibrate_rollout(model: MacroModel, fold: Fold) -> MacroModel:
    """Refit the last layer of f, or a linear term added to it, for the steps after the first.

    A one-step model also removes observation noise, which pulls each state toward the training
    data. A predicted state has no fresh noise, so that pull would accumulate. The state two steps
    ahead is therefore regressed on the features of the predicted one. The most regularised fit
    whose validation rollouts are about as good as the best is kept.
    """
    is_cold = isinstance(model, NetworkModel) and not model.architecture.warm
    if is_cold or model.history > 1 or fold.kind != "continuous" or fold.is_wide:
        return model
    train, validation = select_refit_pairs(fold)
    horizon = int(min(ROLLOUT_HORIZON, np.quantile(validation.steps_after, 0.9)))
    train = train.select(train.steps_after >= 2)
    if horizon < 2 or len(train) < 10:
        return model
    validation = validation.select(validation.steps_after >= horizon)
    validation = validation.subsample(int(np.clip(CACHE_VALUES // fold.p, 256, 1024)))
    predicted = model.step(model.encode(train.get_frames()), "first")
    target = model.encode(train.get_frames(2))
    candidates: list[MacroModel]
    if isinstance(model, NetworkModel):
        regressors = model.compute_regressors(predicted)
        readout = model.compute_readout(regressors.shape[1])
        ridges = () if model.is_step_linear else REFIT_RIDGES
        heads = fit_ridge_heads(regressors, target, 1 + model.q, ridges)
        candidates = [model.replace_heads({"later": head - readout}) for head in heads]
    else:
        regressors = np.c_[np.ones(len(target)), predicted]
        heads = fit_ridge_heads(regressors, target - model.step(predicted), 1 + model.q, ())
        candidates = [replace(model, later_head=head) for head in heads]
    candidates.append(model)
    losses = np.array([compute_rollout_loss(m, fold, validation, horizon) for m in candidates])
    return candidates[
        np.argmax(losses <= np.nanmin(losses) * (1 + fold.constants.min_error_progress))
    ]
