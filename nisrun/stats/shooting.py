"""Multiple shooting: fit the solutions of a polynomial flow to pieces of a noisy series.

Each piece has its own initial state. Without process noise, this is the least-squares estimate.
It reads every frame, and is more precise than instruments, above all for coloured noise.
"""

from typing import NamedTuple

import numpy as np

from nisrun.core.equation_constants import EquationConstants
from nisrun.core.types import Array
from nisrun.stats.polynomials import PolynomialSystem
from nisrun.stats.rate_regression import RANK_TOLERANCE, Library

MAX_STATE = 20  # in standard deviations; solutions are clipped, so that none overflows
MAX_SENSITIVITY = 1e15  # above it, the solutions have diverged
DIFFERENCE_STEP = 1e-6


class ShootingEstimate(NamedTuple):
    """The coefficients of all basis functions.

    Attributes:
        coefficients, influence: [basis, q], and each block's part of their error [block, basis, q].
        covariance: [q · basis, q · basis], of the coefficients if the noise were white.
    """

    coefficients: Array
    influence: Array
    covariance: Array


def _solve_pieces(system: PolynomialSystem, initial: Array, length: int) -> Array:
    """[piece, length, q], the solutions from `initial` [piece, q]."""
    states = [initial.clip(-MAX_STATE, MAX_STATE)]
    for _ in range(length - 1):
        states.append(np.nan_to_num(system.advance_states(states[-1])).clip(-MAX_STATE, MAX_STATE))
    return np.stack(states, axis=1)


def _compute_sensitivities(system: PolynomialSystem, states: Array, basis: Array) -> Array:
    """∂ states / ∂(initial state, coefficients) as [piece, length, q, q + q · k].

    Args:
        states, basis: [piece, length, q], and the k basis functions of f at those states.
    """
    (count, length, q), size = states.shape, basis.shape[-1]
    identity, midpoints = np.eye(q), ((states[:, 1:] + states[:, :-1]) / 2).reshape(-1, q)
    shifted = [system.compute_rates(midpoints + DIFFERENCE_STEP * axis) for axis in identity]
    differences = np.stack(shifted, axis=-1) - system.compute_rates(midpoints)[..., None]
    half = differences.reshape(count, length - 1, q, q) / (2 * DIFFERENCE_STEP)
    half = identity + half + half @ half / 2  # the propagator of half a frame
    sensitivities = np.zeros((count, length, q, q + q * size))
    sensitivities[:, 0, :, :q] = identity
    for t in range(length - 1):
        current = half[:, t] @ sensitivities[:, t]
        for k in range(q):
            current[:, k, q + k * size : q + (k + 1) * size] += (basis[:, t] + basis[:, t + 1]) / 2
        sensitivities[:, t + 1] = half[:, t] @ current
    return sensitivities


def _linearize_pieces(
    library: Library, coefficients: Array, initial: Array, observed: Array, fits_flow: bool
) -> tuple[Array, Array]:
    """The whitened Jacobians [piece, length · q, unknown] and residuals [piece, length · q, 1]."""
    (count, length, q), system = observed.shape, library.create_flow(coefficients)
    states = _solve_pieces(system, initial, length)
    basis = library.evaluate_basis(states.reshape(-1, q)) if fits_flow else states[..., :0]
    basis = basis.reshape(count, length, basis.shape[-1])
    residuals = observed - states
    # A piece whose solution is in a wrong minimum must not dominate.
    losses = np.square(residuals).sum((1, 2)).clip(1e-100)
    weights = np.minimum(4 * np.median(losses) / losses, 1)[:, None, None]
    flat = (weights * residuals).reshape(-1, q)
    covariance = flat.T @ flat / len(flat)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + RANK_TOLERANCE * np.eye(q)))
    jacobians = whitening @ _compute_sensitivities(system, states, basis)
    residuals = (residuals @ whitening.T).reshape(count, -1, 1)
    return weights * jacobians.reshape(count, length * q, -1), weights * residuals


def fit_solutions(
    library: Library, coefficients: Array, constants: EquationConstants
) -> ShootingEstimate | None:
    """Gauss–Newton from `coefficients` [basis, q]; None if that is too costly or diverges."""
    segments, (size, q) = library.segments, coefficients.shape
    rate = np.linalg.norm(coefficients, axis=0).max()  # in deviations per frame
    max_length = min(constants.piece_deviations / max(rate, 1e-9), library.block_length)
    length = segments.typical_length // int(np.ceil(segments.typical_length / max(max_length, 1)))
    starts = segments.list_starts(length, max(length, 1))
    if length < 3 or len(starts) * length * q * q * size > constants.max_shooting_values:
        return None
    observed = segments.y[starts[:, None] + np.arange(length)]
    initial, estimate = observed[:, 0], coefficients
    # The initial states are first fitted alone, to ever longer parts of their pieces.
    stages = [(max(length // divisor, 2), False) for divisor in (4, 2, 1)]
    for used, fits_flow in stages + [(length, True)] * constants.shooting_iterations:
        with np.errstate(all="ignore"):
            jacobians, residuals = _linearize_pieces(
                library, estimate, initial, observed[:, :used], fits_flow
            )
        if not (np.abs(jacobians) < MAX_SENSITIVITY).all():
            return None
        own, shared = jacobians[..., :q], jacobians[..., q:]
        solver = np.linalg.pinv(own.mT @ own, hermitian=True) @ own.mT
        if not fits_flow:
            initial = initial + (solver @ residuals)[..., 0].clip(-1, 1)
            continue
        coupling = solver @ shared
        shared = shared - own @ coupling  # the initial states are eliminated
        rows = shared.reshape(-1, q * size)
        inverse = np.linalg.pinv(rows.T @ rows, hermitian=True)
        step = inverse @ (rows.T @ residuals.ravel())
        initial = initial + ((solver @ residuals)[..., 0] - coupling @ step).clip(-1, 1)
        estimate = estimate + step.reshape(q, size).T
        scores = (shared.mT @ (residuals - shared @ step[:, None]))[..., 0] @ inverse
        if np.linalg.norm(step) < max(np.linalg.norm(scores) / 2, 1e-6 * rate):
            influence = np.stack([each.sum(0) for each in library.split_blocks(scores, starts)])
            return ShootingEstimate(estimate, influence.reshape(-1, q, size).mT, inverse)
    return None
