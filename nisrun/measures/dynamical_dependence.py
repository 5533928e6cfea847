"""Dynamical dependence (DD): the Granger causality from the micro state to macro variables y.

    DD = ln det Cov(y' | past of y) − ln det Cov(y' | past of x)

It is twice the transfer entropy in nats, and 0 if y follows its own dynamics. White noise also
has DD = 0, so it comes with the predictability ln det Cov(y') − ln det Cov(y' | past of y).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nisrun.core.columns import Column
from nisrun.core.errors import DataError, SettingError
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS, MeasureConstants
from nisrun.core.types import Array, Indices
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.autoregression import (
    LinearProcess,
    fit_var_to_pairs,
    limit_order,
    regress_in_blocks,
    select_windows,
)
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    combine_measures,
    convert_errors_to_notes,
    register_measure,
)
from nisrun.measures.series import (
    check_channel_count,
    compute_covariance,
    compute_principal_axes,
    compute_scales,
    convert_macro_to_pairs,
    convert_to_pairs,
    get_lagged_covariance,
    split_rows,
)
from nisrun.measures.subspaces import (
    SpectralObjective,
    compute_noise_factor,
    integrate_dependence,
    minimize_in_batch,
    orthonormalize_bases,
)
from nisrun.stats.canonical import NOISE_FLOOR
from nisrun.stats.mutual_information import standardize_columns

GRID_REFINEMENT = 4  # the minima are compared on this many times the frequencies


def compute_dynamical_dependence(
    model: LinearProcess, basis: ArrayLike, *, frequency_count: int = 1024
) -> float:
    """DD of y = Lᵀx: (1/π) ∫₀^π ln det(LᵀS(ω)L) dω − ln det(LᵀVL), in nats.

    Args:
        model: A `VarModel` or a `StateSpaceModel`, with spectrum S and innovation covariance V.
        basis: L, [n] or [n, m]. Only its span matters.
        frequency_count: The points of the integral.
    """
    factor, columns = compute_noise_factor(model), np.asarray(basis, dtype=float)
    if columns.ndim not in (1, 2) or len(columns) != len(factor) or not np.isfinite(columns).all():
        raise DataError(f"basis must be finite and [{len(factor)}, m], not {columns.shape}.")
    whitened = columns.reshape(len(factor), -1).T @ factor
    if np.linalg.matrix_rank(whitened) < len(whitened):
        raise DataError(f"The {len(whitened)} columns of basis are linearly dependent.")
    return max(float(integrate_dependence(model, whitened[None], frequency_count)[0]), 0.0)


def _compute_channel_shares(basis: Array) -> Array:
    return np.square(np.linalg.qr(basis).Q).sum(1)


@dataclass(frozen=True)
class DependenceMinima:
    """The local minimum from each start, the lowest first.

    Attributes:
        values: [start], DD in nats.
        bases: [start, n, m], orthonormal in the model's own coordinates.
    """

    values: Array
    bases: Array

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def basis(self) -> Array:
        return self.bases[0]

    @property
    def shares(self) -> Array:
        """[n], each channel's squared length in the best subspace. They sum to m."""
        return _compute_channel_shares(self.basis)


def minimize_dynamical_dependence(
    model: LinearProcess,
    dimension: int,
    *,
    start_count: int = 100,
    frequency_count: int = 128,
    max_evaluations: int = 2000,
    tolerance: float = 1e-8,
    seed: int = 0,
) -> DependenceMinima:
    """The subspaces of `dimension` with the least DD, by L-BFGS from random starts.

    Args:
        model: A `VarModel` or a `StateSpaceModel` of n channels.
        dimension: m, from 1 to n − 1.
        frequency_count: The points of the integral. The minima are ranked on four times as many.
        max_evaluations: The limit for each start.
        tolerance: A start has converged when its next step would lower DD by less, in nats.
    """
    factor = compute_noise_factor(model)
    if not 1 <= dimension < len(factor):
        raise SettingError(f"dimension must be from 1 to {len(factor) - 1}, not {dimension}.")
    if min(start_count, frequency_count) < 1:
        raise SettingError(f"{start_count=} and {frequency_count=} must both be at least 1.")
    starts = np.random.default_rng(seed).standard_normal((start_count, dimension, len(factor)))
    objective = SpectralObjective.from_model(model, frequency_count)
    bases = minimize_in_batch(
        objective.evaluate, orthonormalize_bases(starts), max_evaluations, tolerance
    )
    values = integrate_dependence(model, bases, GRID_REFINEMENT * frequency_count)
    order = np.argsort(values, kind="stable")
    original = orthonormalize_bases(bases[order] @ np.linalg.inv(factor))
    return DependenceMinima(values[order].clip(min=0), original.mT)


@dataclass(frozen=True)
class MacroDependence:
    """DD and the predictability of macro variables, in nats, and the past steps that were read.

    The estimates are free of the regressions' bias, so DD can be slightly below 0.
    """

    dependence: float
    predictability: float
    macro_order: int
    micro_order: int


def _estimate_dependence(
    pairs: LaggedPairs, get_macro: Callable[[Indices], Array], q: int, constants: MeasureConstants
) -> MacroDependence:
    """`get_macro` gives the [row, q] macro states of rows of the source."""
    p = pairs.source.frames.shape[1]
    macro_order = limit_order(pairs, q, constants)
    max_order = min(limit_order(pairs, p, constants), macro_order)
    rows, windows = np.unique(select_windows(pairs, macro_order), return_inverse=True)
    x, y = standardize_columns(pairs.source.frames[rows]), standardize_columns(get_macro(rows))
    variances, axes = compute_principal_axes(y.T @ y / len(y), NOISE_FLOOR**2)
    if not len(variances):
        raise DataError("The macro variables are constant.")
    y = y @ (axes / np.sqrt(variances))
    sizes = [macro_order * len(variances), *[p] * max_order]

    def gather_variables(chunk: Indices) -> Array:
        blocks = y[chunk[:, :-1]], x[chunk[:, :max_order]], y[chunk[:, -1]]
        return np.hstack([block.reshape(len(chunk), -1) for block in blocks])

    covariance = compute_covariance(map(gather_variables, split_rows(windows, sum(sizes))))
    total, own, *full = regress_in_blocks(covariance, sizes, len(windows))
    index = min(range(max_order), key=lambda k: full[k].hannan_quinn)
    total_error, own_error, full_error = (
        residual.estimate_log_determinant() for residual in (total, own, full[index])
    )
    return MacroDependence(own_error - full_error, total_error - own_error, macro_order, index + 1)


def estimate_dynamical_dependence(
    x: ArrayLike,
    macro: ArrayLike,
    *,
    lag: int = 1,
    constants: MeasureConstants = DEFAULT_MEASURE_CONSTANTS,
) -> MacroDependence:
    """DD of any macro variables, from two nested linear regressions.

    The first reads up to 8 past macro states. The second adds past micro states, as many as
    Hannan and Quinn's criterion chooses.

    Args:
        x: [time, p] or [trajectory, time, p].
        macro: On the same frames: [time], [time, q] or [trajectory, time, q].
        lag: The frames in one step.
        constants: `max_var_order` and the fields after it limit the orders.
    """
    pairs = convert_to_pairs(x, lag)
    states = convert_macro_to_pairs(macro, pairs).source.frames
    return _estimate_dependence(pairs, lambda rows: states[rows], states.shape[1], constants)


def _check_inputs(inputs: MeasureInput) -> None:
    if (kind := inputs.macro.fold.kind) != "continuous":
        raise DataError(f"Needs continuous channels for a Gaussian model; these are {kind}.")
    check_channel_count(inputs)


@convert_errors_to_notes
def evaluate_learned_dependence(inputs: MeasureInput) -> MeasureResult:
    _check_inputs(inputs)
    model, frames = inputs.model, inputs.pairs.source.frames
    if model.q == model.p:
        raise DataError(f"At q = p = {model.p} there is no coarse-graining to depend on.")
    result = _estimate_dependence(
        inputs.pairs, lambda rows: model.encode(frames[rows]), model.q, inputs.constants
    )
    return MeasureResult(
        {"dynamical_dependence": result.dependence, "macro_predictability": result.predictability},
        note=f"Macro order {result.macro_order}, micro order {result.micro_order}.",
    )


@convert_errors_to_notes
def evaluate_minimal_dependence(inputs: MeasureInput) -> MeasureResult:
    _check_inputs(inputs)
    p, constants = inputs.model.p, inputs.constants
    covariance = get_lagged_covariance(inputs)[:p, :p]
    fitted = fit_var_to_pairs(
        inputs.macro.all_pairs, covariance, constants.subspace_components, constants
    )
    if (n := fitted.projection.shape[1]) < 2:
        raise DataError("The channels span 1 dimension, which has no proper subspace.")
    dimension = min(inputs.model.q, constants.subspace_dimensions, n - 1)
    minima = minimize_dynamical_dependence(
        fitted.model,
        dimension,
        start_count=constants.subspace_starts,
        frequency_count=constants.subspace_frequencies,
        max_evaluations=constants.subspace_iterations,
        seed=inputs.config.seed,
    )
    basis = fitted.projection @ minima.basis
    shares = _compute_channel_shares(basis * compute_scales(covariance)[:, None])
    return MeasureResult(
        {"dynamical_dependence_min": minima.value},
        arrays={"dynamical_dependence_basis": basis, "dynamical_dependence_shares": shares},
        note=f"Subspace of dimension {dimension} in a VAR({fitted.model.order}) of {n} components.",
    )


_LEARNED = Measure(
    "dynamical_dependence",
    evaluate_learned_dependence,
    [
        Column("dynamical_dependence", "Dynamical dependence", "nats"),
        Column("macro_predictability", "Macro predictability", "nats", in_report=False),
    ],
    interpretations={
        "dynamical_dependence": Interpretation(
            "What the channels' past adds to the macro variables' own past in predicting them; 0 "
            "if they follow their own dynamics.",
            "less",
        ),
        "macro_predictability": Interpretation(
            "What their own past predicts of them. Without it, a low dependence only means noise.",
            "greater",
        ),
    },
)
_MINIMAL = Measure(
    "dynamical_dependence",
    evaluate_minimal_dependence,
    [Column("dynamical_dependence_min", "Least dynamical dependence", "nats", in_report=False)],
    interpretations={
        "dynamical_dependence_min": Interpretation(
            "The least dependence of any linear macro variables. An uncoupled channel is already "
            "independent, so the null is near 0.",
            "less",
        )
    },
    is_model_free=True,
)
register_measure(combine_measures("dynamical_dependence", _LEARNED, _MINIMAL))
