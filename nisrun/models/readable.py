"""Choose, among the affine mixtures of a model's macro variables, the one with simple structure.

Every step depends only on the span of the variables, so models with the same span get the same
variables, whatever their seed or fold.
"""

import numpy as np

from nisrun.core.constants import Constants
from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.models.affine_model import AffineModel
from nisrun.models.base import MacroModel

MAX_ROTATION_ITERATIONS, MAX_ROTATION_PRODUCTS = 500, 100_000_000  # the latter iterations · p · q²
MAX_ORIGIN_OFFSET = 0.25  # in standard deviations

RANK_TOLERANCE = 1e-10  # of a variance, relative to the largest
ROTATION_TOLERANCE = 1e-6
MIN_LOADING = 1e-6


def _orthogonalize(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _select_pivot_rows(basis: Array) -> list[int]:
    """The k rows of `basis` [p, k] that a pivoted QR decomposition selects."""
    residual, pivots = basis.copy(), []
    for _ in range(basis.shape[1]):
        pivots.append(int(np.einsum("ij,ij->i", residual, residual).argmax()))
        direction = residual[pivots[-1]] / np.linalg.norm(residual[pivots[-1]])
        residual -= np.outer(residual @ direction, direction)
    return pivots


def compute_varimax_rotation(basis: Array, max_iterations: int) -> Array:
    """The orthogonal R [k, k] that maximises Σ (basis · R)⁴, for orthonormal columns [p, k].

    The ascent starts with each axis on one row, so basis · R depends only on the columns' span.
    """
    rotation = _orthogonalize(basis[_select_pivot_rows(basis)].T)
    for _ in range(max_iterations):
        loadings, previous = basis @ rotation, rotation
        rotation = _orthogonalize(basis.T @ (loadings * loadings * loadings))
        if np.abs(rotation - previous).max() < ROTATION_TOLERANCE:
            break
    return rotation


def _compute_whitening(centered: Array) -> tuple[Array, Array]:
    """[q, k], which whitens the directions of [n, q] that vary, and [q, q − k], the others."""
    deviations = centered.std(0)
    deviations = np.where(deviations > 0, deviations, 1)
    standardized = centered / deviations
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(centered))
    varies, axes = variances > RANK_TOLERANCE * variances[-1], axes / deviations[:, None]
    return axes[:, varies] / np.sqrt(variances[varies]), axes[:, ~varies]


def _compute_simple_structure(covariance: Array, constants: Constants) -> tuple[Array, Array]:
    """The mixture [k, k] of whitened variables, and its orthonormal loadings [p, k].

    Args:
        covariance: [p, k], of the standardised channels with the whitened variables.
    """
    basis, strengths, axes = np.linalg.svd(covariance, full_matrices=False)
    affordable = MAX_ROTATION_PRODUCTS // (basis.size * len(axes))
    rotation = compute_varimax_rotation(basis, min(MAX_ROTATION_ITERATIONS, affordable))
    loadings, positions = basis @ rotation, np.linspace(0, 1, len(basis))
    # Earlier channels weigh more, which decides the sign of a difference of two channels.
    signs = np.where((2 - positions) @ loadings**3 < 0, -1, 1)
    order = np.argsort(positions @ loadings**8 / (loadings**8).sum(0))
    rotation = (rotation * signs)[:, order]
    return (axes.T * strengths.clip(MIN_LOADING)) @ rotation, basis @ rotation


def make_readable(model: MacroModel, fold: Fold) -> MacroModel:
    """The same model, with macro variables y that are an affine mixture of its own.

    The regression x ≈ A y + b on the fold's training frames defines the pattern A [p, q].

    - Rotation: the columns of A, in standard deviations of x, are orthogonal and varimax.
    - Order and sign: by the mean index of a variable's channels, and positive on the main ones.
    - Unit: the geometric mean of |A| over those channels is 1.
    - Origin: b is least, if that leaves b within MAX_ORIGIN_OFFSET; else mean y = 0.

    J and the predictions do not change; `j_paper` does, so measure it on `model`. A lattice, a
    discrete system, and a model with q over `constants.max_readable_scale` are returned unchanged.
    """
    constants, (mean, scale) = fold.constants, fold.normalization
    if fold.lattice or fold.kind != "continuous" or model.q > constants.max_readable_scale:
        return model
    count = len(fold.train.limit_size(0.4))
    x = fold.train.subsample(count).get_frames()
    u = model.encode(x)
    if not np.isfinite(u).all() or not np.ptp(u, axis=0).any():
        return model
    u_mean, standardized = u.mean(0), fold.normalization.apply(x)
    whitening, constant_axes = _compute_whitening(u - u_mean)
    covariance = standardized.T @ ((u - u_mean) @ whitening) / len(x)
    mixture, loadings = _compute_simple_structure(covariance, constants)
    weights = loadings**4 / (loadings**4).sum(0)
    log_patterns = np.log(np.abs(loadings).clip(MIN_LOADING) * scale[:, None])
    units = np.exp((weights * log_patterns).sum(0))
    x_mean = mean / scale + standardized.mean(0)
    y_mean = x_mean @ loadings
    if np.sqrt(np.square(x_mean - loadings @ y_mean).mean()) > MAX_ORIGIN_OFFSET:
        y_mean = np.zeros_like(y_mean)
    matrix = np.c_[whitening @ mixture * units, constant_axes]
    offset = np.pad(y_mean * units, (0, constant_axes.shape[1])) - u_mean @ matrix
    return AffineModel.from_model(model, matrix, offset)
