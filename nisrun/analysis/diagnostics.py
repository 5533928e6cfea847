"""Properties of the macro variables that a scan reports or checks."""

from itertools import combinations

import numpy as np

from nisrun.analysis.search import ScaleSearch
from nisrun.data.folds import Fold
from nisrun.models.base import MacroModel
from nisrun.stats.losses import compute_best_constant, compute_channel_errors
from nisrun.stats.mutual_information import compute_whitening, standardize_columns

SAMPLE_PAIRS = 4000
REVERSAL_SEGMENTS, REVERSAL_DRAWS = 20, 1999


def compute_agreement(search: ScaleSearch, q: int) -> float:
    """The mean canonical correlation between the macro states of every two folds' models."""
    frames = search.folds[0].train.subsample(max(SAMPLE_PAIRS, 5 * q)).get_frames()
    whitened = []
    for model in search.fitted[q].models:
        y = standardize_columns(model.encode(frames))
        whitened.append(y @ compute_whitening(y.T @ y / len(y)))
    correlations = [
        np.linalg.svd(a.T @ b / len(a), compute_uv=False).mean()
        for a, b in combinations(whitened, 2)
    ]
    return float(np.mean(correlations)) if correlations else np.nan


def only_selects_channels(search: ScaleSearch, q: int) -> bool:
    """Whether q of the continuous channels hold all of the macro model's skill, on validation data.

    A single ramp or sawtooth among noise beats its phase surrogates, which smooth its shape, yet
    it shares nothing with any other channel.
    """
    if search.folds[0].kind != "continuous":
        return False
    gains = np.zeros(search.p)
    for model, fold in zip(search.fitted[q].models, search.folds, strict=True):
        x, x_next = (fold.validation.subsample(SAMPLE_PAIRS).get_frames(t) for t in (0, 1))
        gains += compute_channel_errors(compute_best_constant(x_next, fold), x_next, fold).mean(0)
        gains -= compute_channel_errors(next(model.rollout(x)), x_next, fold).mean(0)
    gains = np.sort(gains.clip(0))
    return bool(gains[-q:].sum() > search.constants.channel_selection_share * gains.sum())


def compute_chance_agreement(q: int, rank: int) -> float:
    """The mean canonical correlation of two random q-dimensional subspaces of `rank` dimensions."""
    if q >= rank:
        return 1.0
    samples = np.random.default_rng(0).standard_normal((max(256 // q, 2), rank, q))
    return float(np.linalg.svd(np.linalg.qr(samples).Q[:, :q], compute_uv=False).mean())


def is_reversible(model: MacroModel, fold: Fold, alpha: float) -> bool:
    """Whether the macro states' lagged covariance is symmetric, as any mixture of sources has it.

    Reversing time changes the sign of its antisymmetric part. So that part is summed over segments
    of the held-out pairs, and compared with sums in which the segments have random signs.
    """
    terms = []
    for pairs in (fold.validation, fold.test):
        y, y_next = (model.encode(pairs.subsample(4 * SAMPLE_PAIRS).get_frames(t)) for t in (0, 1))
        mean = y.mean(0)
        for rows in np.array_split(np.arange(len(y)), REVERSAL_SEGMENTS // 2):
            cross = (y[rows] - mean).T @ (y_next[rows] - mean)
            terms.append((cross - cross.T).ravel())
    gram = np.array(terms) @ np.array(terms).T
    signs = np.random.default_rng(0).choice([-1, 1], (REVERSAL_DRAWS, len(gram)))
    exceedances = (((signs @ gram) * signs).sum(1) >= gram.sum()).sum()
    return bool((1 + exceedances) / (1 + REVERSAL_DRAWS) > alpha)
