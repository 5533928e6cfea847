"""Reversibility (SVD) emergence: the gain in mean reversibility from keeping the leading modes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nisrun.core.columns import NATS_PER_DIMENSION, Column
from nisrun.core.errors import DataError, SettingError
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS
from nisrun.core.types import Array
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    convert_errors_to_notes,
    register_measure,
)
from nisrun.measures.series import (
    compute_lagged_covariance,
    compute_principal_axes,
    compute_scales,
    convert_to_matrix,
    convert_to_pairs,
    convert_to_transition_matrix,
    count_possible_states,
    count_state_transitions,
    get_lagged_covariance,
)
from nisrun.measures.transitions import MAX_COUNTED_STATES
from nisrun.stats.canonical import NOISE_FLOOR

ZERO_SINGULAR_VALUE = 1e-10


@dataclass(frozen=True)
class Reversibility:
    """The spectrum of a system, and the emergence at each number of modes that are kept.

    Attributes:
        singular_values: [n], descending: σ of P, or the eigenvalues s of AᵀΣ⁻¹A.
        gamma: The reversibility of the whole system: Γ = Σ σᵅ, or g(r, n).
        curve: [r], ΔΓ(k) for k = 1 to the rank r.
        kept_rank: The k that the threshold, or the largest spectral gap, selects.
    """

    singular_values: Array
    gamma: float
    curve: Array
    kept_rank: int

    @property
    def clear_emergence(self) -> float:
        """ΔΓ(r), which is 0 at full rank."""
        return float(self.curve[-1])

    @property
    def emergence(self) -> float:
        """Vague emergence, ΔΓ(kept_rank)."""
        return float(self.curve[self.kept_rank - 1])


def _check_alpha(alpha: float) -> None:
    if not 0 < alpha <= 2:
        raise SettingError(f"alpha must be above 0 and at most 2, not {alpha}.")


def _count_above(values: Array, threshold: float) -> int:
    if not (count := int((values > threshold).sum())):
        raise SettingError(f"threshold={threshold} is not below the largest value, {values[0]:g}.")
    return count


def compute_markov_reversibility(
    matrix: ArrayLike, *, alpha: float = 1.0, threshold: float = 0.0
) -> Reversibility:
    """ΔΓ(k) = (σ₁ᵅ + … + σₖᵅ) / k − Γ / N, for the singular values σ of a transition matrix.

    Args:
        matrix: [cause, effect] probabilities or counts.
        alpha: The exponent α.
        threshold: ε. The σ above it are kept; 0 gives clear emergence.
    """
    _check_alpha(alpha)
    values = np.linalg.svd(convert_to_transition_matrix(matrix), compute_uv=False)
    values[values < ZERO_SINGULAR_VALUE] = 0
    sums = np.cumsum(values[values > 0] ** alpha)
    curve = sums / np.arange(1, len(sums) + 1) - sums[-1] / len(values)
    return Reversibility(values, float(sums[-1]), curve, _count_above(values, max(threshold, 0)))


def estimate_markov_reversibility(
    counts: ArrayLike,
    *,
    alpha: float = 1.0,
    resample_count: int = DEFAULT_MEASURE_CONSTANTS.svd_resamples,
    seed: int = 0,
) -> Reversibility:
    """`compute_markov_reversibility` of [cause, effect] counts, with ε from resampling.

    Sampling error E moves no singular value by more than ‖E‖₂. ε is the largest ‖E‖₂ among
    `resample_count` multinomial resamples of the rows. The first mode is always kept.
    """
    matrix, array = convert_to_transition_matrix(counts), np.asarray(counts, dtype=float)
    if (array != array.round()).any():
        raise DataError(
            "counts must be integers; compute_markov_reversibility takes probabilities."
        )
    visits, rng = array.sum(1).astype(np.int64), np.random.default_rng(seed)
    resampled = rng.multinomial(visits, matrix, (resample_count, len(matrix))) / visits[:, None]
    error = np.linalg.norm(resampled - matrix, 2, axis=(1, 2)).max()
    threshold = min(error, 1 - ZERO_SINGULAR_VALUE)  # σ₁ ≥ 1
    return compute_markov_reversibility(matrix, alpha=alpha, threshold=threshold)


def compute_gaussian_reversibility(
    a: ArrayLike, covariance: ArrayLike, *, alpha: float = 1.0, threshold: float | None = None
) -> Reversibility:
    """ΔΓ(k) = g(k, k) / k − g(r, n) / n, in nats per dimension, for x' = A x + N(0, Σ).

    g(i, k) = (1/2 − α/4)(ln s₁ + … + ln sᵢ) + (α/4)(ln κ₁ + … + ln κₖ), with s the eigenvalues of
    AᵀΣ⁻¹A and κ those of Σ⁻¹. The result depends on the channels' units.

    Args:
        a, covariance: A and Σ, each [n, n].
        alpha: The exponent α.
        threshold: ε; k is the smaller count of the s and the κ above it. With None, k maximises
            (sₖ − sₖ₊₁) · sₖ / sₖ₊₁, which is the rank if that is below n.
    """
    _check_alpha(alpha)
    dynamics, noise = convert_to_matrix(a, "a"), convert_to_matrix(covariance, "covariance")
    variances, axes = np.linalg.eigh(noise)
    if noise.shape != dynamics.shape or variances[0] <= 0 or not np.allclose(noise, noise.T):
        raise DataError(f"covariance must be symmetric positive definite, and {dynamics.shape}.")
    roots = np.linalg.svd((axes / np.sqrt(variances)).T @ dynamics, compute_uv=False)
    s, precisions = np.where(roots > ZERO_SINGULAR_VALUE * roots[0], roots**2, 0), 1 / variances
    if not (rank := int(np.count_nonzero(s))):
        raise DataError("a is 0, so the system has no reversible mode.")
    dynamics_terms = (1 / 2 - alpha / 4) * np.log(s[:rank]).cumsum()
    noise_terms = alpha / 4 * np.log(precisions).cumsum()
    gamma = float(dynamics_terms[-1] + noise_terms[-1])
    curve = (dynamics_terms + noise_terms[:rank]) / np.arange(1, rank + 1) - gamma / len(s)
    if threshold is not None:
        kept_rank = min(_count_above(values, max(threshold, 0)) for values in (s, precisions))
    elif rank < len(s) or rank == 1:
        kept_rank = rank
    else:
        kept_rank = 1 + int(np.argmax((s[:-1] - s[1:]) * s[:-1] / s[1:]))
    return Reversibility(s, gamma, curve, kept_rank)


def _fit_gaussian_reversibility(
    covariance: Array, pair_count: int, alpha: float, tolerance: float
) -> Reversibility:
    """From the [2p, 2p] covariance of (x, x'), in an orthonormal basis of the standardised span."""
    p = len(covariance) // 2
    scales = np.tile(compute_scales(covariance)[:p], 2)
    standardized = covariance / np.outer(scales, scales)
    variances, axes = compute_principal_axes(standardized[:p, :p], tolerance)
    if len(variances) < 2 or pair_count <= 2 * len(variances):
        raise DataError(
            f"The Gaussian SVD needs at least 2 dimensions and over 2 pairs for each; there are "
            f"{len(variances)} dimensions and {pair_count:,} pairs."
        )
    cross = axes.T @ standardized[p:, :p] @ axes
    a = cross / variances
    noise, noise_axes = np.linalg.eigh(axes.T @ standardized[p:, p:] @ axes - a @ cross.T)
    return compute_gaussian_reversibility(
        noise_axes.T @ a @ noise_axes, np.diag(noise.clip(min=NOISE_FLOOR**2)), alpha=alpha
    )


def estimate_gaussian_reversibility(
    x: ArrayLike, *, lag: int = 1, alpha: float = 1.0
) -> Reversibility:
    """`compute_gaussian_reversibility` of the least-squares A and Σ of standardised channels.

    Args:
        x: [time, p] or [trajectory, time, p]. Linearly dependent channels lower n to their rank.
        lag: In frames.
    """
    pairs, tolerance = convert_to_pairs(x, lag), DEFAULT_MEASURE_CONSTANTS.rank_tolerance
    covariance = compute_lagged_covariance(pairs)
    return _fit_gaussian_reversibility(covariance, len(pairs), alpha, tolerance)


@convert_errors_to_notes
def evaluate_reversibility(inputs: MeasureInput) -> MeasureResult:
    fold, pairs, constants = inputs.macro.fold, inputs.macro.all_pairs, inputs.constants
    if count_possible_states(fold) <= MAX_COUNTED_STATES:
        name, method = "svd_markov", "Counted transition matrix"
        result = estimate_markov_reversibility(
            count_state_transitions(pairs)[0],
            alpha=constants.svd_alpha,
            resample_count=constants.svd_resamples,
            seed=inputs.config.seed,
        )
    else:
        name, method = "svd", "Gaussian model of the standardised channels"
        result = _fit_gaussian_reversibility(
            get_lagged_covariance(inputs), len(pairs), constants.svd_alpha, constants.rank_tolerance
        )
    return MeasureResult(
        {name: result.emergence},
        arrays={"svd_singular_values": result.singular_values, "svd_curve": result.curve},
        note=f"{method}; {result.kept_rank} of {len(result.singular_values)} modes kept.",
    )


_INTERPRETATION = Interpretation(
    "How much more reversible the leading modes of the dynamics are than the average mode. "
    "Channels of unequal predictability make it positive without any coupling.",
    "greater",
)
register_measure(
    Measure(
        "svd",
        evaluate_reversibility,
        [Column("svd", "ΔΓ Gaussian", NATS_PER_DIMENSION), Column("svd_markov", "ΔΓ Markov")],
        interpretations={"svd": _INTERPRETATION, "svd_markov": _INTERPRETATION},
        is_model_free=True,
    )
)
