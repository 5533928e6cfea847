"""Properties of the macro variables that a scan reports or checks."""

from itertools import combinations

import numpy as np

from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.data.pairs import MAX_SAMPLE_VALUES, select_evenly
from nisrun.data.trajectories import Trajectories
from nisrun.models.base import MacroModel
from nisrun.preprocessing.baselines import get_frame_runs
from nisrun.stats.mutual_information import compute_whitening, standardize_columns

REVERSAL_SEGMENTS, REVERSAL_DRAWS = 20, 1999


def compute_agreement(models: list[MacroModel], fold: Fold) -> float:
    """The mean canonical correlation between the macro states of every two folds' models."""
    frames = fold.train.limit_size(0.1).get_frames()
    whitened = []
    for model in models:
        y = standardize_columns(model.encode(frames))
        whitened.append(y @ compute_whitening(y.T @ y / len(y)))
    correlations = [
        np.linalg.svd(a.T @ b / len(a), compute_uv=False).mean()
        for a, b in combinations(whitened, 2)
    ]
    return float(np.mean(correlations)) if correlations else np.nan


def compute_chance_agreement(q: int, rank: int) -> float:
    """The mean canonical correlation of two random q-dimensional subspaces of `rank` dimensions."""
    if q >= rank:
        return 1.0
    samples = np.random.default_rng(0).standard_normal((max(256 // q, 2), rank, q))
    return float(np.linalg.svd(np.linalg.qr(samples).Q[:, :q], compute_uv=False).mean())


def _test_symmetry(first: Array, second: Array) -> float:
    """The p-value of a symmetric covariance between `first` and `second`, each [n, q].

    Reversing time changes the sign of its antisymmetric part. So that part is summed over segments
    of the rows, and compared with sums in which the segments have random signs.
    """
    first, second = (each - each.mean(0) for each in (first, second))
    segments = np.array_split(np.arange(len(first)), REVERSAL_SEGMENTS)
    crosses = np.array([first[rows].T @ second[rows] for rows in segments])
    terms = (crosses - crosses.mT).reshape(len(crosses), -1)
    gram, signs = (
        terms @ terms.T,
        np.random.default_rng(0).choice([-1, 1], (REVERSAL_DRAWS, len(terms))),
    )
    exceedances = (((signs @ gram) * signs).sum(1) >= gram.sum() * (1 - 1e-9)).sum()
    return float((1 + exceedances) / (1 + REVERSAL_DRAWS))


def is_reversible(model: MacroModel, fold: Fold, alpha: float) -> bool:
    """Whether the macro states' lagged covariance is symmetric, as in any mixture of sources."""
    sets = fold.validation.limit_size(), fold.test.limit_size()
    y, y_next = (np.vstack([model.encode(s.get_frames(t)) for s in sets]) for t in (0, 1))
    return _test_symmetry(y, y_next) > alpha


def do_offsets_evolve(model: MacroModel, data: Trajectories, alpha: float) -> bool:
    """Whether one macro variable's level in a run predicts how another one changes in it.

    That is so for runs of a dynamical system from different initial states. Fixed offsets do not
    change, and drift only relaxes toward them, so their covariance across runs is symmetric.
    """
    starts = np.flatnonzero(np.diff(get_frame_runs(data), prepend=-1))
    lasts = np.r_[starts[1:], len(data.frames)] - 1
    rows = np.linspace(starts, lasts, 2 * REVERSAL_SEGMENTS).round().astype(int).T
    rows = rows[select_evenly(np.arange(len(rows)), MAX_SAMPLE_VALUES // (rows.shape[1] * model.p))]
    y = model.encode(data.frames[rows.ravel()]).reshape(len(rows), 2, -1, model.q).mean(2)
    return _test_symmetry(y[:, 0], y[:, 1]) <= alpha
