"""Estimators of mutual information and entropy, in nats, from paired rows.

A variable is an [n, columns] array, or [n] for one column. Constant columns carry no information.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.errors import DataError
from nisrun.stats.canonical import NOISE_FLOOR

Estimator = Literal["discrete", "gaussian", "ksg"]

NEIGHBOURS = 4
JITTER = 1e-10  # breaks ties, relative to each column's spread


def convert_to_columns(*variables: ArrayLike) -> list[NDArray]:
    """Each variable as an [n, columns] array, after checking that all have the same n > 0."""
    arrays = [np.asarray(variable) for variable in variables]
    are_tables = all(array.ndim in (1, 2) and array.size > 0 for array in arrays)
    if not are_tables or len({len(array) for array in arrays}) > 1:
        raise ValueError(f"Expected paired rows, not shapes {[array.shape for array in arrays]}.")
    return [array.reshape(len(array), -1) for array in arrays]


def standardize_columns(states: NDArray) -> NDArray:
    """[n, columns] float64 states with mean 0 and variance 1; constant columns become 0."""
    centered = np.subtract(states, states[0], dtype=float)  # exactly 0 in a constant column
    centered -= centered.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(centered))
    centered /= np.where(scale > 0, scale, 1)
    return centered


def compute_whitening(correlation: NDArray) -> NDArray:
    """The [a, a] matrix W with Wᵀ (R + NOISE_FLOOR² I) W = I, for a correlation matrix R."""
    variances, axes = np.linalg.eigh(correlation)
    return axes / np.sqrt(variances.clip(min=0) + NOISE_FLOOR**2)


def convert_correlations(squared_correlations: NDArray) -> NDArray:
    """−½ ln(1 − ρ²) of each ρ², in nats, capped at −ln NOISE_FLOOR = 11.5."""
    return np.log(1 / np.maximum(1 - squared_correlations, NOISE_FLOOR**2)) / 2


def compute_canonical_information(
    correlation_a: NDArray, correlation_b: NDArray, cross: NDArray
) -> float:
    """Σ −½ ln(1 − ρ²), in nats, over the canonical correlations ρ of two Gaussian variables.

    The arguments are the [a, a], [b, b] and [a, b] blocks of their correlation matrix.
    """
    canonical = np.linalg.svd(
        compute_whitening(correlation_a).T @ cross @ compute_whitening(correlation_b),
        compute_uv=False,
    )
    return float(convert_correlations(canonical**2).sum())


def estimate_gaussian_information(a: ArrayLike, b: ArrayLike) -> float:
    """I = ½ ln(det C_A · det C_B / det C_AB), in nats, for [n, a] and [n, b] samples.

    It is finite for any finite input. Sampling raises it by about a·b / 2n.
    """
    a, b = map(standardize_columns, convert_to_columns(a, b))
    return compute_canonical_information(a.T @ a / len(a), b.T @ b / len(a), a.T @ b / len(a))


def _label_rows(states: NDArray) -> NDArray:
    """[n] integers below n that are equal where the rows are."""
    labels = np.zeros(len(states), np.intp)
    for column in states.T:
        values, codes = np.unique(column, return_inverse=True)
        labels = np.unique(labels * len(values) + codes, return_inverse=True)[1]
    return labels


def _compute_label_entropy(labels: NDArray) -> float:
    frequencies = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-frequencies @ np.log(frequencies))


def estimate_discrete_information(a: ArrayLike, b: ArrayLike) -> float:
    """The plug-in H(A) + H(B) − H(A, B), in nats. Each distinct row is one symbol."""
    a, b = map(_label_rows, convert_to_columns(a, b))
    return max(
        _compute_label_entropy(a)
        + _compute_label_entropy(b)
        - _compute_label_entropy(a * len(a) + b),
        0.0,
    )


def _add_jitter(states: NDArray, rng: np.random.Generator) -> NDArray:
    return standardize_columns(states) + JITTER * rng.standard_normal(states.shape)


def _find_neighbor_distances(points: NDArray, neighbours: int) -> NDArray:
    """The [n] distances from each point to its k-th nearest other point, in the maximum norm."""
    from scipy.spatial import cKDTree

    if not 0 < neighbours < len(points):
        raise DataError(f"Cannot find {neighbours} neighbours among {len(points)} samples.")
    return np.asarray(cKDTree(points).query(points, [neighbours + 1], p=np.inf)[0])[:, 0]


def estimate_ksg_information(
    a: ArrayLike, b: ArrayLike, *, neighbours: int = NEIGHBOURS, seed: int = 0
) -> float:
    """I = ψ(k) + ψ(n) − mean[ψ(n_A + 1) + ψ(n_B + 1)], in nats, for [n, a] and [n, b] samples.

    This is the first estimator of Kraskov, Stögbauer and Grassberger (2004). n_A and n_B count the
    points that are nearer, in one variable, than the k-th neighbour is in both. Columns are
    standardised, and `seed` fixes the jitter that breaks ties. The estimate cannot exceed about
    ln(n / k), and may fall slightly below 0.
    """
    from scipy.spatial import cKDTree
    from scipy.special import digamma

    rng = np.random.default_rng(seed).spawn(1)[0]  # not the stream that made the data
    a, b = (_add_jitter(states, rng) for states in convert_to_columns(a, b))
    radii = np.nextafter(_find_neighbor_distances(np.hstack([a, b]), neighbours), 0)
    information = digamma(neighbours) + digamma(len(a))
    for points in (a, b):
        counts = cKDTree(points).query_ball_point(points, radii, p=np.inf, return_length=True)
        information -= digamma(counts).mean()  # each count includes the point itself
    return float(information)


def estimate_knn_entropy(
    states: ArrayLike, *, neighbours: int = NEIGHBOURS, seed: int = 0
) -> float:
    """H = ψ(n) − ψ(k) + d · mean ln 2ε, in nats, for [n, d] samples in their own units.

    This is Kozachenko and Leonenko's differential entropy, with ε the distance to the k-th
    neighbour. Where ties or constant columns make the true value −∞, the estimate is finite.
    """
    from scipy.special import digamma

    (states,) = convert_to_columns(states)
    points = _add_jitter(states, np.random.default_rng(seed).spawn(1)[0])
    volume = points.shape[1] * np.log(2 * _find_neighbor_distances(points, neighbours)).mean()
    scale = np.subtract(states, states[0], dtype=float).std(axis=0)
    log_scale = np.log(np.where(scale > 0, scale, JITTER)).sum()
    return float(digamma(len(points)) - digamma(neighbours) + volume + log_scale)


def estimate_mutual_information(
    a: ArrayLike, b: ArrayLike, estimator: Estimator, *, seed: int = 0
) -> float:
    """I(A; B), in nats, for [n, a] and [n, b] samples, by the named estimator."""
    if estimator == "discrete":
        return estimate_discrete_information(a, b)
    if estimator == "gaussian":
        return estimate_gaussian_information(a, b)
    if estimator == "ksg":
        return estimate_ksg_information(a, b, seed=seed)
    raise ValueError(f"The estimator must be discrete, gaussian or ksg, not {estimator!r}.")
