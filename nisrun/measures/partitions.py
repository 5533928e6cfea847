"""Partitions of a Markov chain's states, in batches: enumeration, scores and a beam search.

A partition is a row of [state] labels, numbered from 0 in the order of their first state.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.core.measure_constants import MeasureConstants
from nisrun.core.types import Array, Indices

MIN_PROBABILITY = 1e-15
CHUNK_ENTRIES = 100_000
ROUNDING_DIGITS = 12


def enumerate_partitions(state_count: int) -> Indices:
    """All Bell(N) partitions as [partition, state], in lexicographic order."""
    labels = np.zeros((1, 1), dtype=np.int64)
    for _ in range(1, state_count):
        choice_counts = labels.max(1) + 2
        starts = np.repeat(np.cumsum(choice_counts) - choice_counts, choice_counts)
        labels = np.c_[np.repeat(labels, choice_counts, axis=0), np.arange(len(starts)) - starts]
    return labels


def merge_blocks(labels: Indices, first: Indices | int, second: Indices | int) -> Indices:
    """`labels` with block `second` joined to block `first` < `second`. Arguments broadcast."""
    return np.where(labels == second, first, labels - (labels > second))


def _compute_entropy(probabilities: Array) -> Array:
    return -(probabilities * np.log(np.maximum(probabilities, MIN_PROBABILITY))).sum(-1)


def _create_memberships(labels: Indices) -> Array:
    return (labels[..., None] == np.arange(labels.max() + 1)).astype(float)


def _compute_macro_matrices(matrix: Array, memberships: Array) -> Array:
    return memberships.mT @ (matrix @ memberships) / memberships.sum(-2)[..., None]


@dataclass(frozen=True)
class ScoredPartitions:
    """Partitions with their scores. All attributes are [partition, ...].

    Attributes:
        labels: [partition, state].
        primitives: CP = EI / log N of each macro chain; 0 for a single block.
        excess_divergences: The divergence between the micro and the macro chain, in nats, less
            its tolerance. The sum over steps stops once this is positive.
    """

    labels: Indices
    primitives: Array
    excess_divergences: Array

    @property
    def is_consistent(self) -> NDArray[np.bool_]:
        return self.excess_divergences <= 0

    @property
    def block_counts(self) -> Indices:
        return self.labels.max(1) + 1


@dataclass(frozen=True)
class PartitionScorer:
    """Scores the partitions of one chain.

    Attributes:
        matrix: [cause, effect] probabilities.
        inverse_visits: The mean over causes of 1 / their count, or 0 if `matrix` is exact.
            Sampling alone gives a lumpable partition of N states into k blocks a one-step
            divergence of (N − k)(k − 1) / 2 times this. It is tolerated at every step.
    """

    matrix: Array
    constants: MeasureConstants
    inverse_visits: float = 0.0

    def _score_equal_sizes(self, labels: Indices) -> tuple[Array, Array]:
        memberships, constants = _create_memberships(labels), self.constants
        state_count, block_count = memberships.shape[1:]
        macro = _compute_macro_matrices(self.matrix, memberships)
        information = _compute_entropy(macro.mean(1)) - _compute_entropy(macro).mean(1)
        sampling = (state_count - block_count) * (block_count - 1) / 2 * self.inverse_visits
        excess = np.full(len(labels), -constants.ce2_tolerance - constants.ce2_steps * sampling)
        active, summed, predicted = np.arange(len(labels)), memberships, memberships
        for _ in range(constants.ce2_steps):
            summed, predicted = self.matrix @ summed, predicted @ macro
            actual = np.maximum(summed, MIN_PROBABILITY)
            log_ratios = np.log(actual / np.maximum(predicted, MIN_PROBABILITY))
            excess[active] += (actual * log_ratios).sum((1, 2)).round(ROUNDING_DIGITS)
            mask = excess[active] <= 0
            active, macro = active[mask], macro[mask]
            summed, predicted = summed[mask], predicted[mask]
        return information.clip(min=0) / np.log(max(block_count, 2)), excess

    def score_partitions(self, labels: Indices) -> ScoredPartitions:
        """CP and the consistency test of [partition, state] labels."""
        scored = ScoredPartitions(labels, np.empty(len(labels)), np.empty(len(labels)))
        block_counts = scored.block_counts
        for count in np.unique(block_counts):
            indices = np.flatnonzero(block_counts == count)
            size = max(CHUNK_ENTRIES // (int(count) * len(self.matrix)), 1)
            for chunk in np.split(indices, range(size, len(indices), size)):
                primitives, excess = self._score_equal_sizes(labels[chunk])
                scored.primitives[chunk], scored.excess_divergences[chunk] = primitives, excess
        return scored

    def _propose_merges(self, labels: Indices) -> Indices:
        """The merges of the blocks whose occupancy over the next steps is most alike."""
        macro = _compute_macro_matrices(self.matrix, _create_memberships(labels))
        occupancy = macro
        for _ in range(1, self.constants.ce2_steps):
            occupancy = macro + macro @ occupancy
        first, second = np.triu_indices(len(macro), 1)
        products = occupancy @ occupancy.T
        distances = products[first, first] + products[second, second] - 2 * products[first, second]
        order = np.argsort(distances.round(ROUNDING_DIGITS), kind="stable")
        best = order[: self.constants.ce2_merge_candidates]
        return merge_blocks(labels, first[best, None], second[best, None])

    def search_partitions(self) -> ScoredPartitions:
        """The partitions of a beam search from the micro scale, by merges of two blocks.

        At each size, the beam holds the highest CP among the consistent partitions, filled up
        with the least divergent, and the highest CP among all. The second ranking reaches
        consistent scales that no chain of consistent merges leads to.
        """
        levels, width = [np.arange(len(self.matrix))[None]], self.constants.ce2_beam_width
        for _ in range(len(self.matrix) - 2):
            merges = np.concatenate([self._propose_merges(labels) for labels in levels[-1]])
            scored = self.score_partitions(np.unique(merges, axis=0))
            losses = -scored.primitives.round(ROUNDING_DIGITS)
            by_consistency = np.lexsort((losses, scored.excess_divergences.clip(min=0)))
            by_primitives = np.argsort(losses, kind="stable")
            levels.append(scored.labels[np.union1d(by_consistency[:width], by_primitives[:width])])
        return self.score_partitions(np.concatenate(levels))
