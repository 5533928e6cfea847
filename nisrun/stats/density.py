"""Inverse-density weights, which make a sample of macro states count as if it were uniform."""

import numpy as np
import torch
from numpy.typing import NDArray

from nisrun.core.constants import DEFAULT_CONSTANTS, Constants
from nisrun.core.types import Array, Indices

CHUNK_VALUES = 250_000


def estimate_log_density(y: NDArray, centers: Indices, bandwidth: float) -> Array:
    """[n], ln of the Gaussian kernel density at each y [n, q], up to a constant.

    The kernels are centred on the rows `centers`, and a row's own kernel is left out. The cost is
    n · centers · q.
    """
    points = torch.as_tensor((y - y.mean(0)) / bandwidth, dtype=torch.float32)
    half_square = points.square().sum(1) / 2
    index = torch.as_tensor(centers)
    kernels, bias = points[index].T.contiguous(), -half_square[index]
    log_sums = torch.empty(len(points))
    chunk = CHUNK_VALUES // len(centers)
    for start in range(0, len(points), chunk):
        exponents = torch.addmm(bias, points[start : start + chunk], kernels)
        inside = torch.nonzero((index >= start) & (index < start + chunk))[:, 0]
        exponents[index[inside] - start, inside] = -torch.inf
        largest = exponents.amax(1, keepdim=True)
        total = exponents.sub_(largest).clamp_(min=-60).exp_().sum(1)  # clamping avoids subnormals
        log_sums[start : start + chunk] = largest[:, 0] + total.log()
    return (log_sums - half_square).double().numpy()


def _normalize_weights(log_weights: Array, max_weight: float) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return np.minimum(weights / weights.mean(), max_weight)


def compute_paper_weights(
    y: NDArray, rng: np.random.Generator, constants: Constants = DEFAULT_CONSTANTS
) -> Array:
    """[n], 1 / density of y [n, q] at a fixed bandwidth, scaled to mean 1 and then clipped."""
    centers = rng.choice(len(y), min(len(y), constants.paper_density_centers), replace=False)
    log_density = estimate_log_density(y, centers, constants.paper_bandwidth)
    own_kernel = np.log(len(centers) / len(y))
    return _normalize_weights(-np.logaddexp(log_density, own_kernel), constants.max_weight)


def compute_tempered_weights(
    y: NDArray, rng: np.random.Generator, constants: Constants = DEFAULT_CONSTANTS
) -> Array:
    """[n], density^(−β) with mean 1, for y [n, q] of any scale and dimension.

    The bandwidth follows Scott's rule. β ≤ 1 is lowered until the effective sample size
    (Σw)² / Σw² is large enough; at β = 1 in many dimensions one point would take all the weight.
    """
    centers = rng.choice(len(y), min(len(y), constants.density_centers), replace=False)
    scale = y.std(0)
    bandwidth = len(centers) ** (-1 / (y.shape[1] + 4))
    log_weights = -estimate_log_density(y / np.where(scale > 0, scale, 1), centers, bandwidth)
    log_weights = np.minimum(log_weights, np.quantile(log_weights, 0.99))
    while True:
        weights = _normalize_weights(log_weights, constants.max_weight)
        weights /= weights.mean()
        if not np.square(weights).mean() > 1 / constants.min_effective_share:
            return weights
        log_weights *= 0.8
