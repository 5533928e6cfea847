"""Regressions on past frames, with the order chosen on the data, and the spectra of models."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.errors import DataError
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS, MeasureConstants
from nisrun.core.types import Array, Indices
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.series import (
    compute_covariance,
    compute_principal_axes,
    compute_scales,
    convert_to_matrix,
    convert_to_pairs,
    split_rows,
)
from nisrun.stats.canonical import NOISE_FLOOR

MAX_SPECTRAL_RADIUS = 1.01  # a fitted random walk may exceed 1 by its sampling error


def _check_stability(transition: Array) -> None:
    if (radius := np.abs(np.linalg.eigvals(transition)).max()) > MAX_SPECTRAL_RADIUS:
        raise DataError(f"The linear model is unstable: its spectral radius is {radius:.3f}.")


def _check_covariance(covariance: ArrayLike, channel_count: int) -> None:
    matrix = convert_to_matrix(covariance, "covariance")
    is_valid = len(matrix) == channel_count and np.allclose(matrix, matrix.T)
    if not is_valid or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise DataError(f"covariance must be positive definite, of size {channel_count}.")


@dataclass(frozen=True)
class VarModel:
    """The stable model xₜ = Σ Aₖ xₜ₋ₖ + eₜ.

    Attributes:
        coefficients: [order, n, n], A₁ first.
        covariance: [n, n], that of e.
    """

    coefficients: ArrayLike
    covariance: ArrayLike

    def __post_init__(self) -> None:
        a = np.asarray(self.coefficients, dtype=float)
        if a.ndim != 3 or a.shape[1] != a.shape[2] or not a.size or not np.isfinite(a).all():
            raise DataError(f"coefficients must be finite and [order, n, n], not {a.shape}.")
        order, n = a.shape[:2]
        _check_covariance(self.covariance, n)
        _check_stability(np.vstack([np.hstack(list(a)), np.eye((order - 1) * n, order * n)]))

    @property
    def order(self) -> int:
        return len(np.asarray(self.coefficients))

    def compute_transfer(self, frequencies: Array) -> NDArray:
        """H(ω) = (I − Σ Aₖ e^{−iωk})⁻¹ as [frequency, n, n], for ω in radians for each step."""
        a = np.asarray(self.coefficients, dtype=float)
        phases = np.exp(-1j * np.outer(frequencies, np.arange(1, len(a) + 1)))
        return np.linalg.inv(np.eye(a.shape[1]) - np.tensordot(phases, a, 1))


@dataclass(frozen=True)
class StateSpaceModel:
    """The stable innovations model z' = A z + K e, x = C z + e.

    Attributes:
        a, c, k: [state, state], [n, state] and [state, n].
        covariance: [n, n], that of e.
    """

    a: ArrayLike
    c: ArrayLike
    k: ArrayLike
    covariance: ArrayLike

    def __post_init__(self) -> None:
        a, shapes = convert_to_matrix(self.a, "a"), (np.shape(self.c), np.shape(self.k))
        if shapes[0][1:] != (len(a),) or shapes[1] != shapes[0][::-1]:
            raise DataError(f"c and k must be [n, {len(a)}] and [{len(a)}, n], not {shapes}.")
        _check_covariance(self.covariance, shapes[0][0])
        _check_stability(a)

    def compute_transfer(self, frequencies: Array) -> NDArray:
        """H(ω) = I + C (e^{iω} I − A)⁻¹ K as [frequency, n, n]."""
        a, c, k = (np.asarray(each, dtype=float) for each in (self.a, self.c, self.k))
        resolvents = np.exp(1j * frequencies)[:, None, None] * np.eye(len(a)) - a
        return np.eye(len(c)) + c @ np.linalg.solve(resolvents, k)


type LinearProcess = VarModel | StateSpaceModel


def limit_order(pairs: LaggedPairs, width: int, constants: MeasureConstants) -> int:
    """The highest order that half of `pairs` have the history for, and that they can estimate."""
    available = int(np.median(pairs.steps_before)) + 1
    max_regressors = min(len(pairs) // constants.pairs_per_regressor, constants.max_regressors)
    return max(min(constants.max_var_order, available, max_regressors // width), 1)


def select_windows(pairs: LaggedPairs, order: int) -> Indices:
    """[pair, order + 1]: the rows of `order` past frames, the latest first, then of the target."""
    return pairs.rows[pairs.steps_before >= order - 1, None] + pairs.lag * np.r_[0:-order:-1, 1]


def eliminate_regressors(covariance: Array, count: int) -> tuple[Array, int]:
    """The covariance of the later variables given the first `count`, and the rank of those."""
    variances, axes = compute_principal_axes(covariance[:count, :count], NOISE_FLOOR**2)
    loadings = covariance[count:, :count] @ (axes / np.sqrt(variances))
    return covariance[count:, count:] - loadings @ loadings.T, len(variances)


@dataclass(frozen=True)
class Residual:
    """The error of a regression of standardised targets on `rank` regressors and a constant."""

    covariance: Array
    rank: int
    pair_count: int

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.linalg.eigvalsh(self.covariance).clip(min=NOISE_FLOOR**2)).sum())

    @property
    def hannan_quinn(self) -> float:
        """Hannan and Quinn's criterion: the order with the lowest value is chosen."""
        parameter_count, n = self.rank * len(self.covariance), self.pair_count
        return float(self.log_determinant + 2 * parameter_count * np.log(np.log(n)) / n)

    def estimate_log_determinant(self) -> float:
        """ln det of the true error covariance, without the Wishart bias of the fitted one."""
        from scipy.special import digamma  # scipy is slow to import

        degrees = self.pair_count - 1 - self.rank - np.arange(len(self.covariance))
        bias = (digamma(degrees / 2) + np.log(2 / self.pair_count)).sum()
        return float(self.log_determinant - bias)


def regress_in_blocks(covariance: Array, sizes: list[int], pair_count: int) -> list[Residual]:
    """The residuals with 0, 1, … of the leading blocks of `sizes` as regressors.

    The variables after those blocks are the targets.
    """
    target_count = len(covariance) - sum(sizes)
    if pair_count <= len(covariance) + 2:
        raise DataError(
            f"{pair_count:,} pairs are too few to regress {target_count} variables on {sum(sizes)}."
        )
    residuals = [Residual(covariance[-target_count:, -target_count:], 0, pair_count)]
    for size in sizes:
        covariance, rank = eliminate_regressors(covariance, size)
        error = covariance[-target_count:, -target_count:]
        residuals.append(Residual(error, residuals[-1].rank + rank, pair_count))
    return residuals


@dataclass(frozen=True)
class FittedVar:
    """A VAR of uncorrelated components z = Pᵀ (x − mean) of the channels.

    Attributes:
        projection: P, [p, component]. A basis L of the model is the basis P L of the channels.
    """

    model: VarModel
    projection: Array


def fit_var_to_pairs(
    pairs: LaggedPairs, covariance: Array, max_components: int | None, constants: MeasureConstants
) -> FittedVar:
    """`fit_var`, given the [p, p] covariance of the frames."""
    scales = compute_scales(covariance)
    correlation = covariance / np.outer(scales, scales)
    variances, axes = compute_principal_axes(correlation, constants.rank_tolerance)
    projection = (axes / np.sqrt(variances) / scales[:, None])[:, :max_components]
    if not (n := projection.shape[1]):
        raise DataError("Every channel is constant.")
    max_order = limit_order(pairs, n, constants)
    windows = select_windows(pairs, max_order)
    start, frames = windows.min(), pairs.source.frames
    components = frames[start : windows.max() + 1] @ projection
    moments = compute_covariance(
        components[rows - start].reshape(len(rows), -1)
        for rows in split_rows(windows, n * (max_order + 1))
    )
    residuals = regress_in_blocks(moments, [n] * max_order, len(windows))
    order = min(range(min(2, max_order), max_order + 1), key=lambda k: residuals[k].hannan_quinn)
    past = moments[: order * n, : order * n] + NOISE_FLOOR**2 * np.eye(order * n)
    coefficients = np.linalg.solve(past, moments[: order * n, -n:]).reshape(order, n, n).mT
    noise, noise_axes = np.linalg.eigh(residuals[order].covariance)
    innovations = noise_axes * noise.clip(min=NOISE_FLOOR**2) @ noise_axes.T
    return FittedVar(VarModel(coefficients, innovations), projection)


def fit_var(
    x: ArrayLike,
    *,
    lag: int = 1,
    max_components: int | None = None,
    constants: MeasureConstants = DEFAULT_MEASURE_CONSTANTS,
) -> FittedVar:
    """A least-squares VAR of the principal components of the standardised channels.

    Linearly dependent channels give fewer components. The order minimises Hannan and Quinn's
    criterion. It is at least 2 where the data allow, because every VAR(1) has dynamically
    independent subspaces.

    Args:
        x: [time, p] or [trajectory, time, p].
        lag: The frames in one step of the model.
        max_components: The most leading components to keep; all if None.
        constants: `max_var_order` and the fields after it limit the order.
    """
    pairs = convert_to_pairs(x, lag)
    covariance = compute_covariance([pairs.source.frames])
    return fit_var_to_pairs(pairs, covariance, max_components, constants)
