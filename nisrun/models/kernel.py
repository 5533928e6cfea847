"""A nonlinear encoder in closed form: the slowest functions of the leading linear coordinates.

Gradient descent cannot unfold a curved state from a linear start. Canonical correlation analysis of
Gaussian features at t and t + τ finds its coordinates directly.
"""

import numpy as np

from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.data.pairs import select_evenly
from nisrun.models.radial_basis import (
    MAX_RADIAL_INPUTS,
    RadialBasisNetwork,
    compute_gaussian_features,
    select_centers,
)
from nisrun.models.subspace import get_principal_axes

MAX_KERNEL_SCALE = 8  # the most features
KERNEL_PAIRS, KERNEL_CENTERS = 6000, 300
BANDWIDTH = 0.6  # of the units, relative to the root mean square length of their inputs
HARMONIC_SAMPLES, HARMONIC_NEIGHBORS = 1500, 10
MIN_HARMONIC_RESIDUAL = 0.35  # the fraction of a new feature's variance that slower ones leave


def _remove_harmonics(components: Array) -> list[int]:
    """The indices of the columns of `components` [n, k] that are no function of earlier ones.

    If u is slow, so is u², and it may be slower than a second variable.
    """
    from scipy.spatial import cKDTree  # scipy is slow to import

    sample = components[select_evenly(np.arange(len(components)), HARMONIC_SAMPLES)]
    selected, neighbors = [0], None
    for index in range(1, sample.shape[1]):
        if neighbors is None:
            points, count = sample[:, selected], min(HARMONIC_NEIGHBORS + 1, len(sample))
            neighbors = cKDTree(points).query(points, count)[1][:, 1:]
        column = sample[:, index]
        unexplained = np.var(column - column[neighbors].mean(1)) / (np.var(column) + 1e-30)
        if unexplained > MIN_HARMONIC_RESIDUAL:
            selected, neighbors = [*selected, index], None
        if len(selected) == MAX_KERNEL_SCALE:
            break
    return selected


def _fit_slow_features(fold: Fold) -> tuple[Array, ...]:
    """The arguments of a RadialBasisNetwork whose outputs are the slowest features, in order."""
    pairs = fold.train.subsample(KERNEL_PAIRS)
    axes = get_principal_axes(fold, MAX_RADIAL_INPUTS)
    z, z_next = (fold.normalization.apply(pairs.get_frames(t)) @ axes for t in (0, 1))
    bandwidth = BANDWIDTH * np.sqrt(z.var(0).sum()) + 1e-30
    projection, centers = (
        axes / bandwidth,
        select_centers(z / bandwidth, KERNEL_CENTERS)[0],
    )
    a, b = (
        np.c_[u, compute_gaussian_features(u, centers)] for u in (z / bandwidth, z_next / bandwidth)
    )
    mean = a.mean(0)
    a, b = a - mean, b - b.mean(0)
    variances, vectors = np.linalg.eigh((a.T @ a + b.T @ b) / (2 * len(a)))
    whitening = vectors / np.sqrt(variances.clip(0) + 1e-6 * variances[-1] + 1e-30)
    left = np.linalg.svd(whitening.T @ (a.T @ b / len(a)) @ whitening).U
    weights = whitening @ left[:, : 4 * MAX_KERNEL_SCALE]
    weights /= (a @ weights).std(0) + 1e-30
    weights = weights[:, _remove_harmonics(a @ weights)]
    linear, radial = np.split(weights, [axes.shape[1]])
    return projection @ linear, -mean @ weights, projection, centers, radial


def create_kernel_encoder(fold: Fold, q: int) -> RadialBasisNetwork | None:
    """From standardised frames [n, p] to the q slowest features; None if there are fewer."""
    matrix, offset, projection, centers, weights = fold.derive(_fit_slow_features)
    if q > len(offset):
        return None
    return RadialBasisNetwork(matrix[:, :q], offset[:q], projection, centers, weights[:, :q])
