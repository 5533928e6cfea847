"""How much of a series' predictable change its equations explain, on held-out segments.

The past of a window predicts its slope. If the equations are complete, it predicts nothing of what
they leave. Noise is unpredictable, so it counts neither for nor against them.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nisrun.core.equation_constants import EquationConstants
from nisrun.core.types import Array
from nisrun.stats.polynomials import evaluate_monomials, evaluate_unbiased_monomials, list_monomials
from nisrun.stats.rate_regression import Design, Segments, average_windows
from nisrun.stats.sparse_dynamics import SparseDynamics

TEST_BLOCKS = 20


class EquationSkill(NamedTuple):
    """Each attribute is [q].

    Attributes:
        predictable: The share of the squared slopes that the past predicts.
        z_scores: The robust t statistic of that prediction.
        skill_kept: 1 − (the residuals' predictable part) / (the slopes'), at most 1.
    """

    predictable: Array
    z_scores: Array
    skill_kept: Array


def _forecast_held_out(
    features: Array, targets: Array, train_count: int, linear_count: int, ridges: tuple[float, ...]
) -> Array:
    """Forecasts of the rows after `train_count`, each half fitted on all the other rows.

    Each target's ridge, and whether it reads more than the first `linear_count` features, are
    chosen by two-fold cross-validation on the training rows.
    """
    edges = [train_count // 2, train_count, (train_count + len(features)) // 2]
    parts = list(zip(np.split(features, edges), np.split(targets, edges), strict=True))
    grams = np.stack([x.T @ x for x, _ in parts])
    crosses = np.stack([x.T @ target for x, target in parts])

    def solve_candidates(indices: list[int]) -> Array:
        gram, cross = grams[indices].sum(0), crosses[indices].sum(0)
        solutions = [np.zeros_like(cross)]
        for count in (linear_count, len(gram)):
            for ridge in ridges:
                penalized = gram[:count, :count] + ridge * gram[0, 0] * np.eye(count)
                solution = np.linalg.solve(penalized, cross[:count])
                solutions.append(np.pad(solution, ((0, len(gram) - count), (0, 0))))
        return np.stack(solutions)

    errors = np.zeros(1)
    for fitted, scored in ((0, 1), (1, 0)):
        solutions = solve_candidates([fitted])
        errors = errors + (solutions * (grams[scored] @ solutions - 2 * crosses[scored])).sum(1)
    selected = errors.argmin(0), slice(None), np.arange(targets.shape[1])
    return np.vstack([parts[k][0] @ solve_candidates([0, 1, 5 - k])[selected].T for k in (2, 3)])


def _score_forecasts(targets: Array, forecasts: Array) -> EquationSkill:
    """Both are [n, 2 q]: the slopes, and then the residual slopes."""
    (slopes, residuals), (predicted, residual_forecasts) = (
        np.hsplit(each, 2) for each in (targets, forecasts)
    )
    products = (slopes * predicted).sum(0).clip(0)
    norms = np.square(predicted).sum(0).clip(1e-300)

    def estimate_product_error(values: Array) -> Array:
        scores = (values - (values * predicted).sum(0) / norms * predicted) * predicted
        return np.linalg.norm([b.sum(0) for b in np.array_split(scores, TEST_BLOCKS)], axis=0)

    # Equations that amplify noise would hide their misfit in it, so their residuals count too.
    errors = np.maximum(estimate_product_error(slopes), estimate_product_error(residuals))
    gains = products**2 / norms
    missed = (np.square(residuals) - np.square(residuals - residual_forecasts)).sum(0).clip(0)
    return EquationSkill(
        gains / np.square(slopes).sum(0).clip(1e-300),
        products / errors.clip(1e-100),
        1 - missed / np.where(gains > 0, gains, np.nan),
    )


def measure_equation_skill(
    dynamics: SparseDynamics, train: Segments, test: Segments, constants: EquationConstants
) -> EquationSkill | None:
    """The skill on `test`; None if its segments are too short.

    The forecast is a ridge regression on the means of the last 1, 2, 4, ... states beyond the
    noise's memory, and on monomials and random Fourier features of one of them.
    """
    system, q, gap = dynamics.system, train.y.shape[1], dynamics.design.gap
    available = min(train.typical_length, test.typical_length) - gap + 1
    depth = min(constants.forecast_frames, max(available // 3, 1))
    design = Design(min(dynamics.design.window, available - depth), gap, depth, system.is_map)
    both = Segments(np.vstack([train.y, test.y]), np.r_[train.lengths, test.lengths])
    starts = design.list_starts(both)
    train_count = int(np.searchsorted(starts, len(train.y)))
    if design.window < 2 or min(train_count, len(starts) - train_count) < TEST_BLOCKS:
        return None
    slopes = design.compute_slopes(both.y, starts)
    terms = evaluate_unbiased_monomials(system.monomials, both.y, dynamics.noise)
    targets = np.c_[slopes, slopes - design.average_rates(terms @ system.coefficients, starts)]
    past = (both.y - train.y.mean(0)) / train.y.std(0).clip(1e-300)
    means = {
        count: average_windows(past, starts - gap - count + 1, count)
        for count in {min(2**k, depth) for k in range(depth.bit_length() + 1)}
    }
    latest = means[max(count for count in means if count <= dynamics.design.depth)]
    changes = [means[first] - means[second] for first, second in pairwise(sorted(means))]
    rng = np.random.default_rng(0)
    frequencies = rng.normal(0, 2 / q**0.5, (q, constants.forecast_features))
    waves = np.cos(latest @ frequencies + rng.uniform(0, 2 * np.pi, constants.forecast_features))
    polynomials = evaluate_monomials(list_monomials(q, len(system.monomials[-1])), latest)
    features = np.hstack([polynomials[:, : 1 + q], *changes, polynomials[:, 1 + q :], waves])
    features /= np.sqrt(np.square(features[:train_count]).mean(0)).clip(1e-12)
    forecasts = _forecast_held_out(
        features, targets, train_count, 1 + q * len(means), constants.forecast_ridges
    )
    return _score_forecasts(targets[train_count:], forecasts)
