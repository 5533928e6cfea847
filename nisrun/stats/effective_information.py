"""Effective information per dimension, J, of continuous macro dynamics y' = f(y) + noise.

    J = E ln[det(Σ + D C Dᵀ) / det Σ] / 2q        nats per dimension

C is the covariance of y, Σ that of the residual y' − f(y), and D the Jacobian of f. An overfitted
f would inflate that formula, so the estimate is the held-out predictive information, plus the
amount by which the formula exceeds it, which is 0 for a linear f:

    2q · J = −Σₖ ln(1 − ρₖ²) + E ln det(Σ + D C Dᵀ) − ln det(Σ + Cov f(y))
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nisrun.core.types import Array, Indices
from nisrun.stats.canonical import MAX_J, NOISE_FLOOR, compute_information
from nisrun.stats.intervals import Estimate

MAX_JACOBIANS, MAX_JACOBIAN_ENTRIES = 1000, 100_000  # in one mean over states


@dataclass(frozen=True)
class Information:
    """What J follows from, on each held-out subject or time block of one or more folds.

    Attributes:
        group_ids, pair_counts, fold_indices: [group].
        products: [group, 3, axis], as `compute_information` takes them.
        offsets: [group], the term of J that is a mean over pairs, in nats per dimension. It is
            the Jacobian's term, or all of the J of counted transitions.
        dimensions: The divisor of the information.
    """

    group_ids: Indices
    pair_counts: Indices
    fold_indices: Indices
    products: Array
    offsets: Array
    dimensions: int

    @classmethod
    def from_pairs(
        cls, group_ids: Indices, u: Array, v: Array, offsets: Array | float, dimensions: int
    ) -> "Information":
        """From the centred states u and predictions v [pair, axis], and `offsets` [pair]."""
        order = np.argsort(group_ids, kind="stable")
        ids, starts, counts = np.unique(group_ids[order], return_index=True, return_counts=True)
        u, v = u[order], v[order]
        products = np.stack([np.add.reduceat(t, starts) for t in (u * u, v * v, u * v)], axis=1)
        means = np.add.reduceat(np.broadcast_to(offsets, len(u))[order], starts) / counts
        return cls(ids, counts, np.zeros_like(ids), products, means, dimensions)

    @classmethod
    def from_folds(cls, folds: Sequence["Information"]) -> "Information":
        """The k-th axes of all folds are pooled, as far as every fold has them."""
        rank = min(fold.products.shape[2] for fold in folds)
        return cls(
            np.concatenate([fold.group_ids for fold in folds]),
            np.concatenate([fold.pair_counts for fold in folds]),
            np.repeat(np.arange(len(folds)), [len(fold.group_ids) for fold in folds]),
            np.concatenate([fold.products[..., :rank] for fold in folds]),
            np.concatenate([fold.offsets for fold in folds]),
            min(fold.dimensions for fold in folds),
        )

    def _compute_j(self, products: Array, offsets: Array | float) -> Array:
        return np.clip(compute_information(products) / self.dimensions + offsets, 0, MAX_J)

    @property
    def j(self) -> float:
        """J on all groups together."""
        offset = np.average(self.offsets, weights=self.pair_counts)
        return float(self._compute_j(self.products.sum(0), offset))

    @property
    def j_by_group(self) -> Array:
        return self._compute_j(self.products, self.offsets)

    @property
    def pseudo_values(self) -> Array:
        """[group], the jackknife's, whose weighted mean varies as `j` does."""
        counts, sums = self.pair_counts, self.pair_counts * self.offsets
        others = counts.sum() - counts
        deleted = self._compute_j(
            self.products.sum(0) - self.products, (sums.sum() - sums) / others.clip(1)
        )
        return self.j + (self.j - deleted) * others / counts


def estimate_delta_j(macro: Information, micro: Information, confidence: float) -> Estimate:
    """J(macro) − J(micro) on the same pairs, with the jackknife's error over groups or folds.

    The jackknife misses the error of order 1 / n that remains at ρ = 0, so that is added.
    """
    values, counts = macro.pseudo_values - micro.pseudo_values, macro.pair_counts
    estimate = Estimate.from_folds(values, counts, macro.fold_indices, confidence)
    error = np.hypot(estimate.standard_error, (macro is not micro) / counts.sum())
    return replace(estimate, value=macro.j - micro.j, standard_error=float(error))


def count_jacobian_points(q: int) -> int:
    return int(np.clip(MAX_JACOBIAN_ENTRIES // q**2, 2, MAX_JACOBIANS))


def fit_axis_regressions(u: Array, v: Array) -> tuple[Array, Array]:
    """The slope a ≥ 0 of u ≈ a · v [n, axis] on each axis, and the variance of its residual."""
    u, v = u - u.mean(0), v - v.mean(0)
    slopes = (u * v).sum(0).clip(0) / ((v * v).sum(0) + 1e-300)
    return slopes, (u - slopes * v).var(0) + NOISE_FLOOR**2


def compute_curvature(y: Array, predicted: Array, jacobians: Array, noise: Array) -> float:
    """(E ln det(Σ + D C Dᵀ) − ln det(Σ + Cov f(y))) / 2 in nats.

    Args:
        y, predicted: [n, q] and [n, axis], the states and f(y) along the axes.
        jacobians: [point, axis, q], D at some of the states.
        noise: [axis], the diagonal of Σ.
    """
    covariance, explained = (np.atleast_2d(np.cov(each.T)) for each in (y, predicted))
    local, whole = (
        np.linalg.slogdet(np.diag(noise) + each).logabsdet.mean()
        for each in (jacobians @ covariance @ jacobians.mT, explained)
    )
    return float(local - whole) / 2


def estimate_paper_j(
    errors: Array, log_volume: Callable[[Array], float], box: float, rng: np.random.Generator
) -> float:
    """J in the convention of the published figures, in nats and clamped at 0:

        ln 2L − (1 + ln 2π) / 2 − Σ ln eᵢ / 2q + E ln |det D(y)| / q,   y uniform on [−L, L]^q

    Args:
        errors: [q], the typical macro residuals e. The result depends on the scale of y.
        log_volume: The mean of ln |det D| over given points [n, q].
        box: L.
    """
    q = len(errors)
    volume = log_volume(rng.uniform(-box, box, (count_jacobian_points(q), q))) / q
    noise = np.log(np.maximum(errors, 1e-30)).mean() / 2
    return float(max(np.log(2 * box) - (1 + np.log(2 * np.pi)) / 2 - noise + volume, 0))
