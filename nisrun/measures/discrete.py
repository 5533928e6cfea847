"""Exact effective information of a transition matrix, in bits, under a uniform intervention.

A matrix is [cause, effect] and need not be square. Its rows are scaled to sum to 1, so counts
serve as well as probabilities. Leave out the causes that were never observed.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _normalize_rows(matrix: ArrayLike) -> NDArray:
    rows = np.asarray(matrix, float)
    if rows.ndim != 2 or rows.size == 0 or not np.isfinite(rows).all() or (rows < 0).any():
        raise ValueError("A transition matrix needs rows of finite, non-negative numbers.")
    totals = rows.sum(axis=1, keepdims=True)
    if (totals == 0).any():
        raise ValueError(f"Row {totals.argmin()} of the transition matrix has no transitions.")
    return rows / totals


def _compute_entropy(probabilities: NDArray) -> NDArray:
    """−Σ p log₂ p over the last axis."""
    return -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(axis=-1)


def determinism(matrix: ArrayLike) -> float:
    """log₂ m − mean H(row) of an [n, m] matrix, in bits: how well a cause predicts its effect."""
    rows = _normalize_rows(matrix)
    return max(float(np.log2(rows.shape[1]) - _compute_entropy(rows).mean()), 0.0)


def degeneracy(matrix: ArrayLike) -> float:
    """log₂ m − H(mean row) of an [n, m] matrix, in bits: how much the causes share effects."""
    rows = _normalize_rows(matrix)
    return max(float(np.log2(rows.shape[1]) - _compute_entropy(rows.mean(axis=0))), 0.0)


def effective_information(matrix: ArrayLike) -> float:
    """I(uniform cause; effect) = determinism − degeneracy of an [n, m] matrix, in bits."""
    return max(determinism(matrix) - degeneracy(matrix), 0.0)


def _build_membership(groups: ArrayLike, state_count: int) -> NDArray:
    """[state, group] indicators, with the groups in the order of their sorted labels."""
    labels = np.asarray(groups)
    if labels.shape != (state_count,):
        raise ValueError(
            f"Expected one group label for each of {state_count} states: {labels.shape}."
        )
    return (labels[:, None] == np.unique(labels)).astype(float)


def macro_matrix(
    matrix: ArrayLike, groups: ArrayLike, effect_groups: ArrayLike | None = None
) -> NDArray:
    """P(H | G) = mean over i in G of Σ over j in H of P(j | i), as [cause group, effect group].

    Args:
        matrix: [n, m] micro transitions.
        groups: [n] labels of the causes. The result follows their sorted order.
        effect_groups: [m] labels of the effects, where these are not the same states.
    """
    rows = _normalize_rows(matrix)
    causes = _build_membership(groups, rows.shape[0])
    effects = _build_membership(groups if effect_groups is None else effect_groups, rows.shape[1])
    return (causes / causes.sum(axis=0)).T @ rows @ effects
