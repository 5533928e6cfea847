"""Linear models of data with fewer training pairs than channels, fitted in the samples' span.

Time and memory grow with pairs² · channels, where the full matrices would take channels³.
"""

import numpy as np

from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.models.linear import RIDGE_FACTORS
from nisrun.models.low_rank import LowRankMap
from nisrun.models.network_model import LINEAR
from nisrun.models.radial_basis import RadialBasisNetwork
from nisrun.models.regression_model import RegressionModel


def _compute_span(fold: Fold) -> tuple[Array, Array]:
    """The variances [r] and the principal axes [p, r] of the standardised training frames."""
    x = fold.normalization.apply(fold.train.get_frames())
    variances, vectors = np.linalg.eigh(x @ x.T / len(x))
    is_varying = variances > 1e-10 * variances[-1]
    variances, vectors = variances[is_varying][::-1], vectors[:, is_varying][:, ::-1]
    return variances, x.T @ (vectors / np.sqrt(len(x) * variances))


def _fit_step(fold: Fold) -> LowRankMap:
    """Own coefficients plus a ridge regression on leading axes, both chosen on validation data."""
    variances, axes = fold.derive(_compute_span)
    x, x_next, held_x, held_next = (
        fold.normalization.apply(pairs.get_frames(t))
        for pairs in (fold.train, fold.validation)
        for t in (0, 1)
    )
    offset, z, held_z = x_next.mean(0), x @ axes, held_x @ axes
    own = (x * x_next).mean(0)
    counts = sorted({min(1 << k, len(variances)) for k in range(len(variances).bit_length() + 1)})
    best_error, best = np.inf, LowRankMap.create_identity(fold.p)
    for diagonal in (0 * own, own, np.full(fold.p, own.mean())):
        cross = z.T @ (x_next - offset - x * diagonal) / len(x)
        residual = held_next - offset - held_x * diagonal
        for ridge in fold.p / len(x) * np.array(RIDGE_FACTORS[::2]):
            right, remaining, used = cross / (variances + ridge)[:, None], residual.copy(), 0
            for count in (0, *counts):
                remaining -= held_z[:, used:count] @ right[used:count]
                error, used = np.log(np.square(remaining).mean(0) + 1e-12).mean(), count
                if error < best_error:
                    best_error = error
                    best = LowRankMap(diagonal, offset, axes[:, :count], right[:count])
    return best


def _compute_basis(fold: Fold) -> Array:
    """[p, r], whitened coordinates of the span, in order of how much of x' they predict."""
    (variances, axes), step = fold.derive(_compute_span), fold.derive(_fit_step)
    diagonal, left, right = (each.numpy() for each in (step.diagonal, step.left, step.right))
    patterns = (axes * np.sqrt(variances)).T
    # The small constant orders unpredictable directions by their variance.
    predicted = patterns * (diagonal + 1e-4) + patterns @ left @ right
    rotation = np.linalg.eigh(predicted @ predicted.T).eigenvectors[:, ::-1]
    return axes / np.sqrt(variances) @ rotation


def fit_wide_model(fold: Fold, q: int) -> RegressionModel:
    """The linear model at q. Macro variables beyond the rank of the samples are 0."""
    step, identity = fold.derive(_fit_step), LowRankMap.create_identity(fold.p)
    modules: tuple[RadialBasisNetwork | LowRankMap, ...] = identity, step, identity
    if q < fold.p:
        basis = fold.derive(_compute_basis)[:, :q]
        basis = np.pad(basis, ((0, 0), (0, q - basis.shape[1])))
        x, x_next = (fold.normalization.apply(fold.train.get_frames(t)) for t in (0, 1))
        y, y_next = x @ basis, x_next @ basis
        modules = (
            RadialBasisNetwork(basis, np.zeros(q)),
            RadialBasisNetwork(y.T @ y_next / len(y), y_next.mean(0)),
            RadialBasisNetwork(y.T @ x / len(y), np.zeros(fold.p)),
        )
    return RegressionModel(
        name=LINEAR,
        q=q,
        kind=fold.kind,
        is_count=fold.loss == "poisson",
        normalization=fold.normalization,
        encoder=modules[0],
        dynamics=modules[1],
        decoder=modules[2],
    )
