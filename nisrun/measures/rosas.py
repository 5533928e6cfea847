"""The emergence criteria of Rosas et al. (2020), in nats, for micro X and macro V:

    Ψ = I(V; V') − Σⱼ I(Xⱼ; V')
    Δ = maxⱼ [I(V; X'ⱼ) − Σᵢ I(Xᵢ; X'ⱼ)]
    Γ = maxⱼ I(V; X'ⱼ)

A prime marks the next step. Ψ > 0 is sufficient for emergence in their sense, and not necessary.
The sums also add up each term's sampling bias: with the Gaussian estimator and n independent
pairs, Ψ is low by about (p − q)·q / 2n, and each candidate for Δ by about (p − q) / 2n.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.errors import SettingError
from nisrun.data.pairs import MAX_SAMPLE_PAIRS
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import Measure, MeasureInput, MeasureResult, register_measure
from nisrun.stats.mutual_information import (
    Estimator,
    compute_whitening,
    convert_correlations,
    convert_to_columns,
    estimate_mutual_information,
    standardize_columns,
)

KSG_PAIRS = 2000  # that the nearest-neighbour estimate of Ψ reads
MAX_KSG_CHANNELS = 16  # for which it also gives Δ and Γ


@dataclass(frozen=True)
class RosasCriteria:
    """Ψ (emergence), Δ (downward causation) and Γ (0 under causal decoupling), in nats."""

    psi: float
    delta: float
    gamma: float


def _estimate_channel_information(
    x: NDArray, v: NDArray, estimator: Estimator, seed: int
) -> NDArray:
    """The [p] values I(Xⱼ; V), for x [n, p] and v [n, q]."""
    if estimator != "gaussian":
        return np.array(
            [estimate_mutual_information(column, v, estimator, seed=seed) for column in x.T]
        )
    x, v = standardize_columns(x), standardize_columns(v)
    correlations = x.T @ v / len(x) @ compute_whitening(v.T @ v / len(x))
    return convert_correlations((correlations**2).sum(axis=1))


def _estimate_pair_information(
    x: NDArray, x_next: NDArray, estimator: Estimator, seed: int
) -> NDArray:
    """The [i, j] values I(Xᵢ; X'ⱼ), for x and x_next [n, p]."""
    if estimator != "gaussian":
        return np.array(
            [_estimate_channel_information(x_next, column, estimator, seed) for column in x.T]
        )
    values = standardize_columns(x).T / len(x) @ standardize_columns(x_next)
    for rows in np.array_split(values, 1 + len(values) // 256):  # in place, as p² may be large
        rows[:] = convert_correlations(rows**2)
    return values


def sum_information(information: ArrayLike, order: int | None = 0) -> NDArray:
    """Σᵢ mᵢ over the first axis of [n, ...] values, less the redundancy that it counts repeatedly.

    With m₍₁₎ ≤ … ≤ m₍ₙ₎, the lattice correction of order k ≥ 1 under minimum-information
    redundancy gives m₍ₖ₎ + Σ_{i>k} (m₍ᵢ₎ − m₍ₖ₎). Order 0 is the plain sum. Order None, or any
    from n − 1, gives max mᵢ.
    """
    values = np.asarray(information, dtype=float)
    if order is not None and order < 0:
        raise SettingError(f"order must be at least 0, or None for the highest, not {order}.")
    if order == 0:
        return values.sum(axis=0)
    if order is None or order >= len(values) - 1:
        return values.max(axis=0)
    pivot = np.partition(values, order - 1, axis=0)[order - 1]
    return pivot + (values - pivot).clip(min=0).sum(axis=0)


@dataclass(frozen=True)
class InformationTerms:
    """The mutual informations in the criteria, in nats.

    Attributes:
        macro: I(V; V').
        to_macro: [p], I(Xⱼ; V').
        from_macro: [p], I(V; X'ⱼ).
        between_channels: [i, j], I(Xᵢ; X'ⱼ).
    """

    macro: float
    to_macro: NDArray
    from_macro: NDArray
    between_channels: NDArray

    def compute_criteria(self, order: int | None = 0) -> RosasCriteria:
        """Ψ, Δ and Γ, with the lattice correction of `order` as in `sum_information`."""
        return RosasCriteria(
            psi=float(self.macro - sum_information(self.to_macro, order)),
            delta=float((self.from_macro - sum_information(self.between_channels, order)).max()),
            gamma=float(self.from_macro.max()),
        )


def estimate_terms(
    x: ArrayLike,
    x_next: ArrayLike | None,
    v: ArrayLike,
    v_next: ArrayLike,
    estimator: Estimator,
    *,
    seed: int = 0,
) -> InformationTerms:
    """The terms from paired rows: x and x_next are [n, p]; v and v_next are [n, q].

    Without `x_next`, the terms that only Δ and Γ need are NaN.
    """
    x, v, v_next = convert_to_columns(x, v, v_next)
    macro = estimate_mutual_information(v, v_next, estimator, seed=seed)
    to_macro = _estimate_channel_information(x, v_next, estimator, seed)
    if x_next is None:
        return InformationTerms(macro, to_macro, np.full(1, np.nan), np.full((1, 1), np.nan))
    x, x_next = convert_to_columns(x, x_next)
    return InformationTerms(
        macro,
        to_macro,
        _estimate_channel_information(x_next, v, estimator, seed),
        _estimate_pair_information(x, x_next, estimator, seed),
    )


def estimate_psi(
    x: ArrayLike, v: ArrayLike, v_next: ArrayLike, estimator: Estimator, *, seed: int = 0
) -> float:
    """Ψ alone, from p + 1 estimates. Paired rows: x is [n, p]; v and v_next are [n, q]."""
    return estimate_terms(x, None, v, v_next, estimator, seed=seed).compute_criteria().psi


def estimate_criteria(
    x: ArrayLike,
    x_next: ArrayLike,
    v: ArrayLike,
    v_next: ArrayLike,
    estimator: Estimator,
    *,
    seed: int = 0,
) -> RosasCriteria:
    """Ψ, Δ and Γ. Paired rows: x and x_next are [n, p]; v and v_next are [n, q].

    Δ takes p² estimates. The Gaussian ones are read together from one correlation matrix, and are
    always finite; the others are made one by one. `seed` fixes how KSG breaks ties.
    """
    return estimate_terms(x, x_next, v, v_next, estimator, seed=seed).compute_criteria()


def estimate_model_terms(evaluation: Evaluation, estimator: Estimator) -> InformationTerms:
    """The terms of the learned macro variables. `discrete` needs `evaluation.transitions`.

    With KSG and many channels, those of Δ and Γ cost too much and are NaN.
    """
    pairs = evaluation.pairs
    if estimator == "discrete":
        transitions = evaluation.transitions
        assert transitions
        stride = 1 + len(transitions.causes) // MAX_SAMPLE_PAIRS
        indices = transitions.causes[::stride], transitions.effects[::stride]
        x, x_next = (transitions.states[each] for each in indices)
        group, next_group = (transitions.groups[each] for each in indices)
        return estimate_terms(x, x_next, group, next_group, "discrete")
    count = KSG_PAIRS if estimator == "ksg" else len(pairs)
    mask = np.random.default_rng(0).permutation(len(pairs)) < count
    x, x_next = (pairs.select(mask).get_frames(t) for t in (0, 1))
    y, y_next = (states[mask] for states in evaluation.macro_states[:2])
    is_psi_only = estimator == "ksg" and evaluation.fold.p > MAX_KSG_CHANNELS
    return estimate_terms(x, None if is_psi_only else x_next, y, y_next, estimator)


def evaluate_criteria(inputs: MeasureInput) -> MeasureResult:
    estimator: Estimator = "discrete" if inputs.macro.transitions else inputs.config.measures.rosas
    criteria = estimate_model_terms(inputs.macro, estimator).compute_criteria()
    return MeasureResult(
        {"psi": criteria.psi, "rosas_delta": criteria.delta, "rosas_gamma": criteria.gamma}
    )


register_measure(Measure("rosas", evaluate_criteria, scope="first_fold"))
