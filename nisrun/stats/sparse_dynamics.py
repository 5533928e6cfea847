"""Sparse polynomial dynamics of a noisy series, with standard errors."""

from dataclasses import dataclass
from math import comb
from statistics import NormalDist

import numpy as np

from nisrun.core.equation_constants import EquationConstants
from nisrun.core.types import Array
from nisrun.stats.polynomials import (
    PolynomialSystem,
    evaluate_monomials,
    evaluate_unbiased_monomials,
    list_monomials,
)
from nisrun.stats.rate_regression import (
    RANK_TOLERANCE,
    Design,
    Library,
    RateRegression,
    Segments,
)
from nisrun.stats.shooting import ShootingEstimate, fit_solutions
from nisrun.stats.subset_selection import select_subset

MIN_SPAN = 8  # frames that a design may span, however short the blocks


@dataclass(frozen=True)
class SparseDynamics:
    """A fitted system.

    Attributes:
        standard_errors: [monomial, q], given the selected terms; 0 for the others.
        noise: [q, q], the covariance of the observation noise.
        design: That of the instrumental estimate. Its gap is beyond the memory of the noise.
    """

    system: PolynomialSystem
    standard_errors: Array
    noise: Array
    design: Design
    uses_shooting: bool


def create_library(segments: Segments, constants: EquationConstants) -> Library | None:
    """The library of the highest degree that the data support; None if they support none."""
    (frame_count, q), deviations = segments.y.shape, segments.y.std(0)
    standardized = (segments.y - segments.y.mean(0)) / np.where(deviations > 0, deviations, 1)
    block_length = max(round(constants.block_scale * frame_count**0.5), 1)
    limit = min(constants.max_monomials, frame_count / block_length / constants.blocks_per_monomial)
    degree = sum(comb(q + d, d) <= limit for d in range(1, constants.max_degree + 1))
    if not degree:
        return None
    return Library(
        Segments(standardized, segments.lengths), list_monomials(q, degree), block_length
    )


def _get_max_span(library: Library) -> int:
    return min(library.segments.typical_length, max(library.block_length // 2, MIN_SPAN))


def _fit_most_precise(
    library: Library, gap: int, is_map: bool, constants: EquationConstants
) -> RateRegression | None:
    """Among the designs with this gap, the one with the least variance in the linear part of f."""
    length, max_span = library.segments.typical_length, _get_max_span(library)
    designs = [Design(window, gap, window // 2) for window in constants.windows]
    designs.append(Design(max(length - gap, 2), gap, 1))
    designs = [each for each in designs if each.span <= max_span]
    regressions = (
        RateRegression.from_library(library, each)
        for each in ([Design(2, gap, 1, True)] if is_map else designs)
        if each.span <= max_span
    )
    return min(
        regressions, key=lambda r: np.square(library.linear @ r.influence).sum(), default=None
    )


def _get_threshold(test_count: int, constants: EquationConstants) -> float:
    return -NormalDist().inv_cdf(constants.alpha / 2 / test_count)


def _is_shooting_valid(
    shooting: ShootingEstimate, regression: RateRegression, library: Library, c: EquationConstants
) -> bool:
    """Whether it is about as precise in the linear part of f, and passes Hausman's test there."""
    first, second = (library.linear @ each.influence for each in (shooting, regression))
    difference = np.abs(library.linear @ (shooting.coefficients - regression.coefficients))
    limits = np.maximum(
        _get_threshold(difference.size, c) * np.linalg.norm(first - second, axis=0),
        c.min_term_share * np.linalg.norm(shooting.coefficients, axis=0),
    )
    is_precise = np.linalg.norm(first) <= c.max_shooting_error * np.linalg.norm(second)
    return bool(is_precise and (difference <= limits).all())


def _has_noise_memory(regression: RateRegression, library: Library, c: EquationConstants) -> bool:
    """Whether the residuals' strongest memory beyond the gap is that of observation noise."""
    max_window = (library.segments.typical_length - regression.design.gap + 1) // 2
    if max_window < 2:
        return False
    windows = [w for w in c.windows if w <= min(max_window, _get_max_span(library))] or [2]
    scores = np.ravel([regression.measure_memory(library, window) for window in windows])
    return bool(-scores.min() > max(scores.max(), _get_threshold(len(scores), c)))


def select_regression(
    library: Library, is_map: bool, constants: EquationConstants
) -> RateRegression | None:
    """The regression at the least gap at which the residuals show no memory of noise.

    Coloured noise gets the next gap, which removes the bias that the test is too weak to see.
    """
    fits = filter(None, (_fit_most_precise(library, g, is_map, constants) for g in constants.gaps))
    if not (first := next(fits, None)):
        return None
    selected = first
    while _has_noise_memory(selected, library, constants) and (larger := next(fits, None)):
        selected = larger
    # Hidden variables that oscillate also leave a negative memory, but imply an implausible noise.
    noise_share = np.diag(selected.estimate_noise(library, selected.coefficients)).mean()
    if selected is not first and 0 < noise_share < constants.max_noise_share:
        return next(fits, selected)
    return first


def _compute_penalties(library: Library) -> Array:
    """[monomial], the extended BIC: ln(frames) + 2 ln(the monomials up to the term's degree).

    A cubic term pays ln(frames) twice: on a thin attractor it can stand in for several others.
    """
    frame_count, q = library.segments.y.shape
    degrees = map(len, library.monomials)
    return np.log([float(frame_count) ** max(d - 1, 1) * comb(q + d, q) ** 2 for d in degrees])


def _compute_floors(estimate: Array, penalties: Array, constants: EquationConstants) -> Array:
    """[q] variances that leave out a term that changes f by under `min_term_share` of its size."""
    return np.square(constants.min_term_share * estimate).sum(0) / penalties.mean()


def _solve_best_subset(
    matrix: Array, target: Array, covariance: Array, scores: Array, penalties: Array, width: int
) -> tuple[Array, Array]:
    """Sparse generalised least squares for matrix · c = target: c, and its standard errors.

    Args:
        covariance: Of `target`. It weighs the conditions.
        scores: [block, condition], the blocks' independent parts of the error of `target`.
        width: That of the beam search.
    """
    variances, axes = np.linalg.eigh(covariance)
    whitening = (axes / np.sqrt(variances.clip(RANK_TOLERANCE * variances[-1] + 1e-100))).T
    matrix = whitening @ matrix
    subset = select_subset(matrix, whitening @ target, penalties, width)
    norms, solver = np.linalg.norm(matrix[:, subset], axis=0), np.zeros(matrix.T.shape)
    solver[subset] = np.linalg.pinv(matrix[:, subset] / norms) @ whitening / norms[:, None]
    return solver @ target, np.linalg.norm(scores @ solver.T, axis=0)


def _select_instrumental_terms(
    regression: RateRegression,
    estimate: Array,
    terms: Array,
    penalties: Array,
    constants: EquationConstants,
) -> Array:
    """Coefficients and standard errors [2, monomial, q], by GMM for each variable in turn.

    Args:
        estimate: [basis, q], the preliminary β at which the conditions' covariance is estimated.
        terms: [basis, monomial], the coordinates of each monomial.
    """
    cross, scores = regression.cross.sum(0), regression.compute_scores(estimate)
    scores, floors = scores - scores.mean(0), _compute_floors(estimate, penalties, constants)
    # Weights from few blocks bias GMM, so they are shrunk toward those of two-stage least squares.
    shrinkage = 1 / (1 + len(scores) / (constants.weight_prior_blocks * len(cross)))
    inverse_gram = np.linalg.pinv(regression.gram, hermitian=True)
    fits = []
    for target, own, floor in zip(
        regression.targets.sum(0).T, scores.transpose(2, 0, 1), floors, strict=True
    ):
        prior = (own @ inverse_gram * own).sum() / len(cross) * regression.gram
        covariance = shrinkage * prior + (1 - shrinkage) * own.T @ own + floor * cross @ cross.T
        fits.append(
            _solve_best_subset(
                cross @ terms, target, covariance, own, penalties, constants.beam_width
            )
        )
    return np.transpose(fits, (1, 2, 0))


def _select_shooting_terms(
    estimate: ShootingEstimate, terms: Array, penalties: Array, constants: EquationConstants
) -> Array:
    """The same for all variables together, as each solution depends on every equation."""
    (size, q), influence = estimate.coefficients.shape, estimate.influence
    scores = influence.mT.reshape(len(influence), -1)
    # Coloured noise inflates the covariance by about this factor.
    inflation = np.mean(
        scores @ np.linalg.pinv(estimate.covariance, hermitian=True) * scores
    ) * len(scores)
    floors = np.repeat(_compute_floors(estimate.coefficients, penalties, constants), size)
    fit = _solve_best_subset(
        np.kron(np.eye(q), terms),
        estimate.coefficients.T.ravel(),
        inflation * estimate.covariance + np.diag(floors),
        scores,
        np.tile(penalties, q),
        constants.beam_width,
    )
    return np.reshape(fit, (2, q, -1)).mT


def fit_sparse_dynamics(
    segments: Segments, library: Library, is_map: bool, constants: EquationConstants
) -> SparseDynamics | None:
    """The system in the units of y; None if the segments are too short.

    The instrumental estimate allows for process noise. Shooting does not, so it takes that
    estimate's place only where the two agree.
    """
    if not (regression := select_regression(library, is_map, constants)):
        return None
    monomials, deviations, penalties = (
        library.monomials,
        segments.y.std(0),
        _compute_penalties(library),
    )
    plain = library.compute_coordinates(evaluate_monomials(monomials, segments.y))
    fit = _select_instrumental_terms(
        regression, regression.coefficients, plain, penalties, constants
    )
    variances, axes = np.linalg.eigh(regression.estimate_noise(library, plain @ fit[0]))
    noise = (axes * variances.clip(0, 1)) @ axes.T * np.outer(deviations, deviations)
    terms = library.compute_coordinates(evaluate_unbiased_monomials(monomials, segments.y, noise))
    fit = _select_instrumental_terms(regression, plain @ fit[0], terms, penalties, constants)
    refined = None if is_map else fit_solutions(library, plain @ fit[0], constants)
    uses_shooting = False
    if refined and _is_shooting_valid(refined, regression, library, constants):
        fit, uses_shooting = _select_shooting_terms(refined, plain, penalties, constants), True
    coefficients, errors = fit * deviations
    system = PolynomialSystem(monomials, coefficients, is_map)
    return SparseDynamics(system, errors, noise, regression.design, uses_shooting)
