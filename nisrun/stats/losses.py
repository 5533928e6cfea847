"""Prediction losses, and the skill that compares them with the best constant prediction."""

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array
from nisrun.data.folds import Fold

MIN_PROBABILITY = 1e-7


def compute_channel_errors(predicted: NDArray, actual: NDArray, fold: Fold) -> Array:
    """[n, p], the absolute or squared error of continuous states [n, p], in standard units.

    For counts it is the Poisson deviance times the channel's mean / variance, which is close to the
    squared error in standard units where the rate is close to its mean.
    """
    if fold.loss == "poisson":
        (mean, scale), rate = fold.normalization, predicted.clip(MIN_PROBABILITY)
        deviance = 2 * (actual * np.log(np.maximum(actual, MIN_PROBABILITY) / rate) - actual + rate)
        return deviance * mean / scale**2
    errors = np.abs(predicted - actual) / fold.normalization.scale
    return errors if fold.loss == "absolute" else errors**2


def compute_losses(predicted: NDArray, actual: NDArray, fold: Fold) -> Array:
    """[n], the mean error over the channels of each state [n, p], or its log-loss in nats.

    A binary state's log-loss is the mean over its channels.
    """
    if fold.kind == "continuous":
        return compute_channel_errors(predicted, actual, fold).mean(1)
    if fold.kind == "onehot":
        return -np.log((predicted * actual).sum(1).clip(MIN_PROBABILITY))
    return -np.log(np.where(actual > 0.5, predicted, 1 - predicted).clip(MIN_PROBABILITY)).mean(1)


def compute_best_constant(actual: NDArray, fold: Fold) -> NDArray:
    """[1, p]: each channel's median for the absolute error, and else its mean."""
    absolute = fold.kind == "continuous" and fold.loss == "absolute"
    return (np.median(actual, axis=0) if absolute else actual.mean(0, dtype=np.float64))[None]


def compute_constant_loss(actual: NDArray, fold: Fold) -> float:
    """The mean loss of the best constant prediction of the states [n, p]."""
    return float(compute_losses(compute_best_constant(actual, fold), actual, fold).mean())


def compute_skill(loss: float, constant_loss: float) -> float:
    """1 − loss / constant_loss; 0 where a constant is already perfect."""
    return 1 - loss / constant_loss if constant_loss > 0 else 0.0


def compute_skill_kept(macro_skill: float, micro_skill: float, min_skill: float) -> float:
    """macro_skill / micro_skill; NaN where the micro skill is below `min_skill`."""
    return macro_skill / micro_skill if micro_skill >= min_skill else np.nan
