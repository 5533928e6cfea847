"""The predictive information of held-out states, along canonical axes from the training data.

For a linear Gaussian system, I(y; y') = −Σₖ ln(1 − ρₖ²) / 2 over the canonical correlations ρ.
With the axes fixed, each ρ is an ordinary correlation between a state u and its prediction v. Its
bias is then of order 1 / n whatever q is, where that of a log-determinant is of order q / n. The
sums of u², v² and uv are all that it needs, so groups and folds can be pooled by adding them.
"""

import numpy as np

from nisrun.core.types import Array
from nisrun.stats.intervals import Estimate

COLLINEAR_VARIANCE = 1e-11  # eigenvalues of the correlation matrix below this are rounding
NOISE_FLOOR = 1e-5  # the minimum residual deviation, relative to the states'
MAX_J = -np.log(NOISE_FLOOR)
JACKKNIFE_BLOCKS = 10  # of one recording or window


def solve_canonical_axes(total: Array, noise: Array) -> Array:
    """[q, rank], along which both the states and their residuals are uncorrelated.

    The states have variance 1 along each axis, and the most predictable axis comes first.

    Args:
        total, noise: [q, q], the covariances of y' and of y' − f(y).
    """
    scale = np.sqrt(np.diag(total).clip(0))
    scale[scale == 0] = np.inf
    variances, axes = np.linalg.eigh(total / np.outer(scale, scale))
    is_varying = variances > COLLINEAR_VARIANCE
    whitening = axes[:, is_varying] / np.sqrt(variances[is_varying]) / scale[:, None]
    return whitening @ np.linalg.eigh(whitening.T @ noise @ whitening).eigenvectors


def fit_canonical_axes(y_next: Array, predicted: Array) -> Array:
    """`solve_canonical_axes` from samples [n, q]. With n < q it works in their span."""
    n, q = y_next.shape
    samples = [each - each.mean(0) for each in (y_next, y_next - predicted)]
    if n < q:
        span = np.linalg.qr(samples[0].T).Q[:, :-1]
        return span @ fit_canonical_axes(y_next @ span, predicted @ span)
    return solve_canonical_axes(*(each.T @ each / n for each in samples))


def compute_information(products: Array) -> Array:
    """[...], −Σₖ ln(1 − ρₖ²) / 2 in nats. A negative ρ counts as 0.

    Args:
        products: [..., 3, axis], the sums of u², v² and uv of centred u and v.
    """
    uu, vv, uv = np.moveaxis(products, -2, 0)
    squared = np.square(uv.clip(0)) / np.where(uu * vv > 0, uu * vv, np.inf)
    return -np.log(np.maximum(1 - squared, NOISE_FLOOR**2)).sum(-1) / 2


def compute_offset_weight(train_count: int, held_out_count: int, p: int) -> float:
    """The weight of (held-out mean − training mean)² in an unbiased held-out variance.

    About its own mean a slow state varies too little, and about the training mean too much. For
    given variables, the weight is the training set's fraction of the pairs. Variables that were
    fitted to p channels also follow the error of the training mean, which lowers it.
    """
    return train_count / (train_count + held_out_count + p * max(p / train_count, 1))


def jackknife_products(u: Array, v: Array) -> Array:
    """[3, 1 + block, 3, axis], the mean u², v² and uv of one recording about its own means.

    Along the first axis are the whole recording and its two halves. Along the second are all of
    its JACKKNIFE_BLOCKS blocks, and then all but each one in turn.

    Args:
        u, v: [n, axis] in time order, with n ≥ JACKKNIFE_BLOCKS.
    """
    u, v, indices = u - u.mean(0), v - v.mean(0), np.arange(JACKKNIFE_BLOCKS)
    terms = (np.ones_like(u), u, v, u * u, v * v, u * v)
    sums = np.stack([np.add.reduceat(t, indices * len(u) // len(indices)) for t in terms])
    is_first = indices < len(indices) // 2
    subsets = np.vstack([np.ones(len(indices)), 1 - np.eye(len(indices))])
    totals = (subsets * np.array([is_first | True, is_first, ~is_first])[:, None])[:, None] @ sums
    a, b, aa, bb, ab = np.moveaxis(totals[:, 1:] / totals[:, :1], 1, 0)
    return np.stack([aa - a * a, bb - b * b, ab - a * b], axis=-2)


def remove_length_bias(values: Array) -> Array:
    """2 · whole − (first half + second half) / 2, from `values` [3, ...].

    This split-half jackknife removes a bias of order 1 / n, for dependent samples too (Dhaene and
    Jochmans, "Split-panel jackknife estimation of fixed-effect models", 2015).
    """
    return 2 * values[0] - (values[1] + values[2]) / 2


def create_block_estimate(values: Array) -> Estimate:
    """From `values` [1 + block]: that of all blocks, and those without each one."""
    degrees = len(values) - 2
    return Estimate(float(values[0]), float(np.sqrt(degrees * values[1:].var())), degrees)
