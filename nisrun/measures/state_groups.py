"""The groups of discrete states that a model tells apart, and their transition counts."""

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Indices
from nisrun.data.folds import StateKind
from nisrun.stats.losses import MIN_PROBABILITY


def group_states(
    predicted: NDArray, visits: NDArray, on_counts: NDArray, kind: StateKind
) -> Indices:
    """Label the states alike whose macro values mean the same, without being told how many.

    Ward's linkage of the model's predictions gives the order in which states merge. The groups
    are the cut with the best Bayesian information criterion, when each state is given its
    group's mean prediction. States that the model confuses can therefore never be told apart.

    Args:
        predicted: [state, p], the probability of each channel being on next.
        visits: [state], how often each state was a cause in the training data.
        on_counts: [state, p], how often each channel was then on.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage

    if len(predicted) < 2:
        return np.zeros(len(predicted), dtype=np.int64)

    def compute_bic(labels: Indices) -> float:
        weights = (labels == np.arange(labels.max() + 1)[:, None]) * (visits + 1e-9)
        pooled = (weights @ predicted / weights.sum(1, keepdims=True))[labels]
        pooled = pooled.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        likelihood = on_counts * np.log(pooled)
        if kind == "binary":
            likelihood += (visits[:, None] - on_counts) * np.log1p(-pooled)
        return likelihood.sum() - len(weights) * on_counts.shape[1] / 2 * np.log(visits.sum())

    return max(cut_tree(linkage(np.sqrt(predicted), "ward")).T, key=compute_bic)
