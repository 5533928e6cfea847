"""Effective information per dimension, J, of continuous macro dynamics y' = f(y) + noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.core.constants import DEFAULT_CONSTANTS, Constants
from nisrun.core.types import Array
from nisrun.data.pairs import select_evenly
from nisrun.stats.logdet_bias import estimate_logdet_bias

type Jacobians = Callable[[Array], Array]  # points [n, q] → ∂fᵢ/∂yⱼ as [n, i, j]

MIN_CHUNK_SIZE = 256
COLLINEAR_VARIANCE = 1e-11  # eigenvalues of the correlation matrix below this are rounding


@dataclass(frozen=True)
class Information:
    """J and its terms, in nats per dimension.

    Attributes:
        at_floor: Whether some direction is deterministic, so that J is a lower bound.
        influence: [pair], with mean 0: to first order, J over a subset of the pairs is j plus
            the subset's mean.
    """

    j: float
    determinism: float
    degeneracy: float
    at_floor: bool
    influence: Array


def _count_jacobian_points(q: int, constants: Constants) -> int:
    return int(np.clip(constants.jacobian_entries // q**2, 2, constants.jacobian_points))


def _compute_logdet(matrix: Array) -> Array:
    return np.linalg.slogdet(matrix).logabsdet


def _compute_block_whitening(y: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
    """W [q, rank] that whitens each block of centred y, its left inverse, and the block mask."""
    block = y.shape[1] if len(y) >= 1.5 * y.shape[1] else max(len(y) // 4, 1)
    scale = y.std(0)
    varying_columns = np.flatnonzero(scale > 0)
    forward, backward, labels = [np.zeros((y.shape[1], 0))], [np.zeros((0, y.shape[1]))], []
    for start in range(0, len(varying_columns), block):
        columns = varying_columns[start : start + block]
        standardized = y[:, columns] / scale[columns]
        variances, axes = np.linalg.eigh(standardized.T @ standardized / len(y))
        varying = variances > COLLINEAR_VARIANCE
        embedded = np.zeros((y.shape[1], varying.sum()))
        embedded[columns] = axes[:, varying]
        size = np.sqrt(variances[varying]) * np.where(scale > 0, scale, 1)[:, None]
        forward.append(embedded / size)
        backward.append((embedded * size).T)
        labels += [start] * varying.sum()
    return np.hstack(forward), np.vstack(backward), np.equal.outer(labels, labels)


def estimate_predictive_j(
    y_next: Array, predicted: Array, constants: Constants = DEFAULT_CONSTANTS
) -> float:
    """ln(det Cov y' / det Σ) / 2q in nats, a quick lower estimate of J from pairs [n, q].

    Σ is the covariance of y' − predicted. The result is NaN if a value is not finite.
    """
    if not np.isfinite(predicted).all() or not np.isfinite(y_next).all():
        return np.nan
    n, q = y_next.shape
    whitening, _, mask = _compute_block_whitening(y_next - y_next.mean(0))
    residual = (y_next - predicted) @ whitening
    residual -= residual.mean(0)
    noise = residual.T @ residual / n * mask + constants.noise_floor**2 * np.eye(len(mask))
    return float(-_compute_logdet(noise) / (2 * q))


def _estimate_shrinkage(total: Array, cross: Array, predicted: Array) -> float:
    """The factor a ≤ 1 that minimises det Cov(y' − a · f(y)), by reweighted least squares.

    It is 1 for the true conditional mean. A model of many channels is overconfident on a new
    subject, which would otherwise lower the micro J more than the macro one, and inflate ΔJ.
    """
    factor = 1.0
    for _ in range(3):
        precision = np.linalg.inv(total - factor * (cross + cross.T) + factor**2 * predicted)
        ratio = (precision * cross).sum() / ((precision * predicted).sum() + 1e-30)
        factor = float(np.clip(ratio, 0, 1))
    return factor


def _whiten_states(states: Array, covariance: Array) -> Array:
    return states @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def _get_chunk_size(pair_count: int) -> int:
    """Coordinates that are estimated together: whole blocks, and too many for a full covariance."""
    block = max(pair_count // 4, 1)
    return block * max(MIN_CHUNK_SIZE // block, 4)


def _add_information(parts: list[Information], weight: float) -> Information:
    """The terms of independent chunks of coordinates, each multiplied by `weight`."""
    return Information(
        weight * sum(part.j for part in parts),
        weight * sum(part.determinism for part in parts),
        weight * sum(part.degeneracy for part in parts),
        any(part.at_floor for part in parts),
        weight * np.sum([part.influence for part in parts], axis=0),
    )


def estimate_information(
    y: Array,
    y_next: Array,
    predicted: Array,
    jacobians: Jacobians | None,
    dimensions: int | None = None,
    constants: Constants = DEFAULT_CONSTANTS,
    markov_predicted: Array | None = None,
    has_degeneracy: bool = True,
) -> Information:
    """Estimate J = E ln[det(Σ + D C Dᵀ) / det Σ] / 2q from held-out pairs.

    C is the covariance of y, Σ that of the residual y' − f(y), and D the Jacobian of f. For the
    true conditional mean, Cov y' = Σ + Cov f(y). An overfitted f breaks that identity and
    inflates J, so the estimate removes the excess:

        2q · J = ln det Cov y' − ln det Σ + E ln det(Σ + D C Dᵀ) − ln det(Σ + Cov f(y))

    The first two terms are the held-out information, corrected for the sample's size. With fewer
    than 1.5 pairs for each dimension, only covariances within blocks of neighbouring coordinates
    are used.

    Args:
        y, y_next, predicted: [n, q], the states, their successors and f(y), in time order.
        jacobians: D at given points. None declares f linear, so the last two terms cancel.
        dimensions: Takes the place of q in the division, if the data span fewer.
        markov_predicted: f(y), if `predicted` also has a linear term in earlier states.
        has_degeneracy: False leaves that term NaN, which saves most of the time at a large q.
    """
    n, q = y.shape
    if n < 1.5 * q and jacobians is None and q > 2 * (size := _get_chunk_size(n)):
        chunks = [slice(start, start + size) for start in range(0, q, size)]
        states = ([each[:, chunk] for each in (y, y_next, predicted)] for chunk in chunks)
        parts = [estimate_information(a, b, c, None, size, constants) for a, b, c in states]
        return _add_information(parts, size / (dimensions or q))
    points = y[select_evenly(np.arange(n), _count_jacobian_points(q, constants))]
    q, floor = dimensions or q, constants.noise_floor
    y, y_next, predicted = (states - states.mean(0) for states in (y, y_next, predicted))
    whitening, inverse_whitening, mask = _compute_block_whitening(y)
    y, y_next, predicted = y @ whitening, y_next @ whitening, predicted @ whitening

    def compute_covariance(states: Array) -> Array:
        return states.T @ states / n * mask

    ridge = floor**2 * np.eye(len(mask))
    total = compute_covariance(y_next) + ridge
    cross = y_next.T @ predicted / n * mask
    shrinkage = _estimate_shrinkage(total, cross, compute_covariance(predicted))
    predicted *= shrinkage
    residual = y_next - predicted
    noise = compute_covariance(residual) + ridge
    white_next, white_residual = _whiten_states(y_next, total), _whiten_states(residual, noise)
    twice_ei = _compute_logdet(total) - _compute_logdet(noise)
    if len(mask):
        block_starts = np.unique(mask.argmax(1))
        twice_ei += estimate_logdet_bias(white_next, block_starts, constants)
        twice_ei -= estimate_logdet_bias(white_residual, block_starts, constants)
    if jacobians is None or not (has_degeneracy or mask.all()):
        slopes = (predicted.T @ y / n * mask)[None]
    else:
        slopes = shrinkage * whitening.T @ jacobians(points) @ inverse_whitening.T
        if mask.all():
            twice_ei += _compute_logdet(noise + slopes @ slopes.transpose(0, 2, 1)).mean()
            if markov_predicted is not None:
                predicted = shrinkage * (markov_predicted - markov_predicted.mean(0)) @ whitening
            twice_ei -= _compute_logdet(noise + compute_covariance(predicted))
    degeneracy = np.nan
    if has_degeneracy:
        singular_values = np.maximum(np.linalg.svd(slopes, compute_uv=False), floor)
        degeneracy = float(-np.log(singular_values).sum(1).mean() / q)
    influence = (np.square(white_next) - np.square(white_residual)).sum(1) / (2 * q)
    return Information(
        j=float(np.clip(twice_ei / (2 * q), 0, -np.log(floor))),
        determinism=float(-_compute_logdet(noise) / (2 * q)),
        degeneracy=degeneracy,
        at_floor=bool((np.linalg.eigvalsh(noise) < 10 * floor**2).any()),
        influence=influence - influence.mean(),
    )


def estimate_paper_j(
    errors: Array,
    log_volume: Callable[[Array], float],
    box: float,
    rng: np.random.Generator,
    constants: Constants = DEFAULT_CONSTANTS,
) -> float:
    """J in the convention of the published figures, in nats and clamped at 0:

        ln 2L − (1 + ln 2π) / 2 − Σ ln eᵢ / 2q + E ln |det D(y)| / q,   y uniform on [−L, L]^q

    Args:
        errors: [q], the typical macro residuals e. The result depends on the scale of y.
        log_volume: The mean of ln |det D| over given points [n, q].
        box: L.
    """
    q = len(errors)
    points = rng.uniform(-box, box, (_count_jacobian_points(q, constants), q))
    volume = log_volume(points) / q
    noise = np.log(np.maximum(errors, 1e-30)).mean() / 2
    return float(max(np.log(2 * box) - (1 + np.log(2 * np.pi)) / 2 - noise + volume, 0))
