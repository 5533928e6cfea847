"""Closed forms for x' = A x + N(0, Σ), with A and Σ [n, n]. Results are in nats per dimension.

A coarse-graining is y = W x, with W [k, n] of rank k.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.data_gen.linear import stationary_covariance
from nisrun.stats.mutual_information import compute_canonical_information

REAL_TOLERANCE = 1e-7  # rounding gives a repeated real eigenvalue an imaginary part up to this


@dataclass(frozen=True)
class LinearEmergence:
    """Box J at both scales, and ΔJ = determinism + degeneracy, which the box does not affect.

    Attributes:
        determinism: ln det Σ / 2n − ln det Σ_M / 2k.
        degeneracy: ln |det A_M| / k − ln |det A| / n.
    """

    j_micro: float
    j_macro: float
    delta_j: float
    determinism: float
    degeneracy: float


def _compute_mean_log_det(matrix: ArrayLike) -> float:
    square = np.asarray(matrix, float)
    return float(np.linalg.slogdet(square).logabsdet / len(square))


def box_j(a: ArrayLike, covariance: ArrayLike, side: float = 1.0) -> float:
    """J = ln ℓ + ln |det A| / n − ln det Σ / 2n − ln(2πe) / 2, with x uniform on a box of side ℓ.

    It is a small-noise limit that depends on the units of x: −∞ for a singular A, +∞ for a
    singular Σ.

    Args:
        a, covariance: A and Σ, [n, n].
        side: ℓ, in the units of x.
    """
    constant = float(np.log(side) - np.log(2 * np.pi * np.e) / 2)
    return constant + _compute_mean_log_det(a) - _compute_mean_log_det(covariance) / 2


def coarse_grain(a: ArrayLike, covariance: ArrayLike, w: ArrayLike) -> tuple[NDArray, NDArray]:
    """The [k, k] macro system: A_M = W A W⁺ and Σ_M = W Σ Wᵀ.

    Args:
        a, covariance: A and Σ, [n, n].
        w: W, [k, n]; or [n] for k = 1.
    """
    w = np.atleast_2d(np.asarray(w, float))
    return w @ np.asarray(a) @ np.linalg.pinv(w), w @ np.asarray(covariance) @ w.T


def emergence(
    a: ArrayLike, covariance: ArrayLike, w: ArrayLike, side: float = 1.0
) -> LinearEmergence:
    """Compare the system with its coarse-graining by W, under boxes of the same side.

    The arguments are those of `coarse_grain` and `box_j`.
    """
    macro_a, macro_covariance = coarse_grain(a, covariance, w)
    j_micro, j_macro = box_j(a, covariance, side), box_j(macro_a, macro_covariance, side)
    return LinearEmergence(
        j_micro=j_micro,
        j_macro=j_macro,
        delta_j=j_macro - j_micro,
        determinism=(_compute_mean_log_det(covariance) - _compute_mean_log_det(macro_covariance))
        / 2,
        degeneracy=_compute_mean_log_det(macro_a) - _compute_mean_log_det(a),
    )


def _select_slowest_eigenvalues(a: NDArray, k: int) -> NDArray:
    """The k eigenvalues with the largest product that split no complex pair; a pair counts as 2.

    Each pair is listed once, and the real ones have no imaginary part.
    """
    values = np.linalg.eigvals(a)
    values = values[np.argsort(-np.abs(values))]
    tolerance = REAL_TOLERANCE * np.abs(values[0])
    reals, pairs = values[np.abs(values.imag) <= tolerance].real, values[values.imag > tolerance]
    candidates = [
        np.concatenate([reals[: k - 2 * pair_count], pairs[:pair_count]])
        for pair_count in range(len(pairs) + 1)
        if 0 <= k - 2 * pair_count <= len(reals)
    ]
    if not candidates:
        raise ValueError(f"Every mode of A is a rotation in a plane, so k must be even, not {k}.")
    return max(
        candidates, key=lambda candidate: np.prod(np.abs(candidate) ** (1 + (candidate.imag > 0)))
    )


def best_coarse_graining(a: ArrayLike, k: int) -> NDArray:
    """The [k, n] W whose orthonormal rows span the k slowest modes (left eigenvectors) of A.

    Among coarse-grainings with closed dynamics, W A = A_M W, it has the largest |det A_M|, and so
    the most degeneracy emergence. Box J itself has no maximum, since shrinking W shrinks Σ_M.
    With orthonormal rows and Σ = σ²I the determinism part is 0, and this W has the largest ΔJ too.

    Args:
        a: A, [n, n].
        k: The macro dimension, from 1 to n. It must be even if A has no real eigenvalue.
    """
    a = np.asarray(a, float)
    if not 1 <= k <= len(a):
        raise ValueError(f"k must be from 1 to {len(a)}, not {k}.")
    # Deflating one mode at a time also works where A is defective.
    modes, complement = [], np.eye(len(a))
    for target in _select_slowest_eigenvalues(a, k):
        values, vectors = np.linalg.eig(complement.T @ a.T @ complement)
        vector = vectors[:, np.abs(values - target).argmin()]
        span = [vector.real, vector.imag] if target.imag else [vector.real]
        basis = complement @ np.linalg.qr(np.transpose(span), mode="complete").Q
        modes.append(basis[:, : len(span)].T)
        complement = basis[:, len(span) :]
    w = np.vstack(modes)
    return w * np.sign(w[np.arange(k), np.abs(w).argmax(axis=1)])[:, None]


def stationary_j(a: ArrayLike, covariance: ArrayLike, w: ArrayLike | None = None) -> float:
    """The unit-free j of a stable system: the mean of −½ ln(1 − ρ²), that is I(y; y') / k.

    The ρ are the canonical correlations of y = W x and y' in the stationary state. Without W,
    y = x. An exactly deterministic direction counts as about 11 nats, and a constant one as 0.

    The arguments are those of `coarse_grain`.
    """
    a = np.asarray(a, float)
    w = np.eye(len(a)) if w is None else np.atleast_2d(np.asarray(w, float))
    state_covariance = stationary_covariance(a, covariance)
    variances = np.diag(w @ state_covariance @ w.T)
    w = w / np.sqrt(np.where(variances > 0, variances, 1))[:, None]
    correlation = w @ state_covariance @ w.T
    return compute_canonical_information(
        correlation, correlation, w @ a @ state_covariance @ w.T
    ) / len(w)
