"""J of one recording or window, along canonical axes that were fitted on other data.

For a linear Gaussian system, 2q · J = −Σₖ ln(1 − ρₖ²) over the canonical correlations ρ. With the
axes fixed, each ρ is an ordinary correlation. Its bias is then of order 1 / n whatever q is.
That of a log-determinant is of order q / n, and cannot be corrected once n is near q.
"""

from dataclasses import dataclass

import numpy as np

from nisrun.core.types import Array
from nisrun.stats.effective_information import COLLINEAR_VARIANCE
from nisrun.stats.intervals import Estimate


@dataclass(frozen=True)
class Jackknifed:
    """A value, and the same with each block of pairs deleted in turn, as [block]."""

    value: float
    deleted: Array

    def __sub__(self, other: "Jackknifed") -> "Jackknifed":
        return Jackknifed(self.value - other.value, self.deleted - other.deleted)

    def create_estimate(self) -> Estimate:
        degrees = len(self.deleted) - 1
        return Estimate(self.value, float(np.sqrt(degrees * self.deleted.var())), degrees)


def fit_canonical_axes(y_next: Array, predicted: Array) -> Array:
    """[q, rank], along which both the states [n, q] and their residuals are uncorrelated."""
    y_next, residual = (each - each.mean(0) for each in (y_next, y_next - predicted))
    scale = y_next.std(0)
    scale[scale == 0] = np.inf
    variances, axes = np.linalg.eigh(y_next.T @ y_next / np.outer(scale, scale) / len(y_next))
    is_varying = variances > COLLINEAR_VARIANCE
    whitening = axes[:, is_varying] / np.sqrt(variances[is_varying]) / scale[:, None]
    return whitening @ np.linalg.eigh(whitening.T @ (residual.T @ residual) @ whitening)[1]


def _sum_information(sums: Array, floor: float) -> Array:
    """−Σₖ ln(1 − ρₖ²) / 2 as [subset], from the sums [6, subset, axis] of 1, u, v, u², v², uv."""
    u, v, uu, vv, uv = sums[1:] / sums[0]
    product = (uu - u * u) * (vv - v * v)
    squared = np.square(uv - u * v) / np.where(product > 0, product, np.inf)
    return -np.log(np.maximum(1 - squared, floor**2)).sum(1) / 2


def estimate_canonical_information(
    observed: Array, predicted: Array, block_count: int, floor: float
) -> Jackknifed:
    """I = −Σₖ ln(1 − ρₖ²) / 2 in nats, without its bias of order 1 / n.

    The estimate is 2 · I(all) − (I(first half) + I(second half)) / 2. This split-half jackknife
    removes that bias for dependent samples too (Dhaene and Jochmans, 2015).

    Args:
        observed, predicted: [n, axis] in time order. ρₖ is the correlation of their columns k.
        block_count: Even, and at most n.
        floor: The least √(1 − ρ²).
    """
    u, v = observed - observed.mean(0), predicted - predicted.mean(0)
    starts = np.arange(block_count) * len(u) // block_count
    terms = (np.ones_like(u), u, v, u * u, v * v, u * v)
    sums = np.stack([np.add.reduceat(term, starts) for term in terms])
    subsets = np.vstack([np.ones(block_count), 1 - np.eye(block_count)])
    is_first = np.arange(block_count) < block_count // 2
    whole, first, second = (
        _sum_information((subsets * mask) @ sums, floor) for mask in (1, is_first, ~is_first)
    )
    corrected = 2 * whole - (first + second) / 2
    return Jackknifed(float(corrected[0]), corrected[1:])
