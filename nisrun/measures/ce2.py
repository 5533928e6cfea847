"""Causal Emergence 2.0: how the causal primitives (CP) of a Markov chain rise across its scales.

A scale is a partition of the states. Causes are uniform, and CP = determinism − degeneracy =
EI / log₂ N, which lies between 0 and 1.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.columns import Column
from nisrun.core.errors import DataError
from nisrun.core.measure_constants import DEFAULT_MEASURE_CONSTANTS, MeasureConstants
from nisrun.core.types import Array, Indices
from nisrun.measures import discrete
from nisrun.measures.partitions import (
    PartitionScorer,
    ScoredPartitions,
    enumerate_partitions,
    merge_blocks,
)
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    convert_errors_to_notes,
    register_measure,
)
from nisrun.measures.series import (
    convert_to_transition_matrix,
    count_possible_states,
    count_state_transitions,
)

MAX_STATES = 256
TIE_TOLERANCE = 1e-9  # CP values closer than this are equal
CHUNK_COMPARISONS = 1_000_000


@dataclass(frozen=True)
class CausalPrimitives:
    """The primitives of one chain, each between 0 and 1."""

    determinism: float
    degeneracy: float
    sufficiency: float
    necessity: float

    @property
    def total(self) -> float:
        """CP = determinism − degeneracy."""
        return self.determinism - self.degeneracy


def compute_primitives(matrix: ArrayLike) -> CausalPrimitives:
    """The primitives of [cause, effect] probabilities or counts P, with N ≥ 2 states.

    Determinism is 1 − mean H(row) / log₂ N, and degeneracy 1 − H(mean row) / log₂ N. Sufficiency
    is Σ P² / N, and necessity Σ P_ce (1 − the mean of P_c'e over c' ≠ c) / N.
    """
    rows = _validate_chain(matrix, np.inf)
    count, bits = len(rows), np.log2(len(rows))
    other_causes = (rows.sum(0) - rows) / (count - 1)
    return CausalPrimitives(
        float(discrete.determinism(rows) / bits),
        float(discrete.degeneracy(rows) / bits),
        float((rows**2).sum() / count),
        float((rows * (1 - other_causes)).sum() / count),
    )


@dataclass(frozen=True)
class CausalPath:
    """A chain of consistent scales, from the micro scale to the finest one with the highest CP.

    Of the longest chains on which CP never falls, it is the one with the highest complexity.

    Attributes:
        partitions: [scale, state], each state's block.
        primitives: [scale], CP.
        complexity: The entropy of the scales' shares of the gain, in bits.
        min_complexity: The lowest complexity among equally long chains.
        consistent_count: The consistent partitions among those that were scored.
        is_exact: Whether all partitions were scored. Otherwise `emergence` is a lower bound.
    """

    partitions: Indices
    primitives: Array
    complexity: float
    min_complexity: float
    consistent_count: int
    is_exact: bool

    @property
    def gains(self) -> Array:
        """[scale − 1], ΔCP at each scale after the first."""
        return np.diff(self.primitives)

    @property
    def emergence(self) -> float:
        """The sum of the gains."""
        return float(self.primitives[-1] - self.primitives[0])


def _validate_chain(matrix: ArrayLike, max_states: float) -> Array:
    rows = convert_to_transition_matrix(matrix)
    if not 2 <= len(rows) <= max_states:
        raise DataError(f"matrix has {len(rows):,} states; the range is 2 to {max_states:g}.")
    return rows


def _pack_relations(labels: Indices) -> NDArray[np.uint64]:
    """[partition, word] bits that say which pairs of states share a block."""
    first, second = np.triu_indices(labels.shape[1], 1)
    narrow = labels.astype(np.uint8)
    packed = np.packbits(narrow[:, first] == narrow[:, second], axis=1)
    padded = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))
    return np.ascontiguousarray(padded).view(np.uint64)


def _test_refinements(finer: NDArray, coarser: NDArray) -> NDArray[np.bool_]:
    """[coarser, finer], whether each partition refines each other one, from packed relations."""
    return ~(finer[None] & ~coarser[:, None]).any(2)


def _find_longest_path(scored: ScoredPartitions, is_exact: bool) -> CausalPath:
    """Dynamic programming from fine to coarse: the complexity is a sum over a path's steps."""
    indices = np.flatnonzero(scored.is_consistent)
    indices = indices[np.argsort(-scored.block_counts[indices], kind="stable")]
    values, sizes = scored.primitives[indices], scored.block_counts[indices]
    is_top = values >= values.max() - TIE_TOLERANCE
    is_end, emergence = is_top & (sizes == sizes[is_top].max()), values.max() - values[0]
    relations = _pack_relations(scored.labels[indices])
    is_needed = values >= values[0] - TIE_TOLERANCE
    is_needed &= _test_refinements(relations, relations[is_end]).any(0)
    indices, values, sizes, relations, is_end = (
        array[is_needed] for array in (indices, values, sizes, relations, is_end)
    )
    lengths, previous = np.zeros((2, len(indices)), dtype=np.int64)
    highest, lowest = np.zeros((2, len(indices)))
    start = 1
    while start < len(indices):
        finer_count = np.count_nonzero(sizes > sizes[start])
        chunk_size = 1 + CHUNK_COMPARISONS // (finer_count * relations.shape[1])
        stop = min(start + chunk_size, int(np.count_nonzero(sizes >= sizes[start])))
        targets, sources = np.nonzero(
            _test_refinements(relations[:finer_count], relations[start:stop])
        )
        targets += start
        shares = (values[targets] - values[sources]) / emergence
        is_rising = shares * emergence >= -TIE_TOLERANCE
        np.maximum.at(lengths, targets[is_rising], lengths[sources[is_rising]] + 1)
        is_longest = is_rising & (lengths[targets] == lengths[sources] + 1)
        targets, sources, shares = targets[is_longest], sources[is_longest], shares[is_longest]
        entropies = -shares * np.log2(np.where(shares > 0, shares, 1))
        lowest[start:stop], highest[start:stop] = np.inf, -np.inf
        np.minimum.at(lowest, targets, lowest[sources] + entropies)
        np.maximum.at(highest, targets, totals := highest[sources] + entropies)
        is_best = totals == highest[targets]
        previous[targets[is_best]] = sources[is_best]
        start = stop
    ends = np.flatnonzero(is_end & (lengths == lengths[is_end].max()))
    path = [ends[highest[ends].argmax()]]
    while path[0]:
        path.insert(0, previous[path[0]])
    return CausalPath(
        scored.labels[indices[path]],
        values[path],
        float(highest[ends].max()),
        float(lowest[ends].min()),
        int(scored.is_consistent.sum()),
        is_exact,
    )


def find_causal_path(
    matrix: ArrayLike,
    *,
    is_sampled: bool = False,
    constants: MeasureConstants = DEFAULT_MEASURE_CONSTANTS,
) -> CausalPath:
    """The gain ΔCP at each scale, their sum CE, and the emergent complexity H(ΔCP / CE) in bits.

    A scale is consistent if, from each micro state, the macro chain and the micro chain summed
    into blocks differ by at most 0.01 nats of KL divergence in total over 5 steps. Up to 10
    states, every partition is scored; above that, those of a beam search.

    Args:
        matrix: [cause, effect] probabilities or counts, of 2 to 256 states.
        is_sampled: Whether `matrix` holds observed counts. The consistency test then also
            tolerates the divergence that their sampling error causes.
        constants: The `ce2_` fields set these limits.
    """
    rows = _validate_chain(matrix, MAX_STATES)
    inverse_visits = float(np.mean(1 / np.sum(np.asarray(matrix), axis=1))) if is_sampled else 0.0
    scorer = PartitionScorer(rows, constants, inverse_visits)
    if len(rows) <= constants.ce2_exact_states:
        return _find_longest_path(scorer.score_partitions(enumerate_partitions(len(rows))), True)
    return _find_longest_path(scorer.search_partitions(), False)


@dataclass(frozen=True)
class CausalLattice(ScoredPartitions):
    """Every partition of a chain.

    Attributes:
        gains: CP less the highest CP of any strictly finer partition, consistent or not. The
            micro scale has its own CP. Those with a positive gain are the emergent hierarchy.
    """

    gains: Array


def compute_causal_lattice(
    matrix: ArrayLike, *, constants: MeasureConstants = DEFAULT_MEASURE_CONSTANTS
) -> CausalLattice:
    """CP, the consistency test and the gain of all Bell(N) partitions of up to 10 states.

    Args:
        matrix: [cause, effect] probabilities or counts.
    """
    rows = _validate_chain(matrix, constants.ce2_exact_states)
    scored = PartitionScorer(rows, constants).score_partitions(enumerate_partitions(len(rows)))
    digits = len(rows) ** np.arange(len(rows))[::-1]
    keys, finer_best = scored.labels @ digits, np.zeros(len(scored.labels))
    for block_count in range(len(rows), 1, -1):
        indices = np.flatnonzero(scored.block_counts == block_count)
        labels = scored.labels[indices]
        best = np.maximum(finer_best[indices], scored.primitives[indices])
        for first, second in combinations(range(block_count), 2):
            merged = np.searchsorted(keys, merge_blocks(labels, first, second) @ digits)
            np.maximum.at(finer_best, merged, best)
    gains = scored.primitives - finer_best
    gains[np.abs(gains) < TIE_TOLERANCE] = 0
    return CausalLattice(scored.labels, scored.primitives, scored.excess_divergences, gains)


@convert_errors_to_notes
def evaluate_causal_path(inputs: MeasureInput) -> MeasureResult:
    fold, constants = inputs.macro.fold, inputs.constants
    if fold.kind == "continuous":
        raise DataError("Needs binary or one-hot states; these channels are continuous.")
    if count_possible_states(fold) > constants.ce2_max_states:
        raise DataError(
            f"The {fold.p:,} {fold.kind} channels have more possible states than "
            f"measures.constants.ce2_max_states={constants.ce2_max_states}."
        )
    counts, states = count_state_transitions(inputs.macro.all_pairs)
    path = find_causal_path(counts, is_sampled=True, constants=constants)
    method = "all partitions" if path.is_exact else "a beam search, which gives a lower bound"
    return MeasureResult(
        {"ce2": path.emergence, "ce2_complexity": path.complexity},
        arrays={
            "ce2_states": states,
            "ce2_partitions": path.partitions,
            "ce2_primitives": path.primitives,
        },
        note=f"From {len(counts)} states to {path.partitions[-1].max() + 1}, by {method}.",
    )


register_measure(
    Measure(
        "ce2",
        evaluate_causal_path,
        [
            Column("ce2", "CE 2.0"),
            Column("ce2_complexity", "Emergent complexity", "bits", in_report=False),
        ],
        interpretations={
            "ce2": Interpretation(
                "The gain in determinism less degeneracy, on a scale of 0 to 1, from the micro "
                "states to the best grouping of them that has consistent dynamics.",
                "greater",
            ),
            "ce2_complexity": Interpretation(
                "How evenly that gain is spread over the scales in between; 0 if one scale has "
                "all of it.",
                "greater",
            ),
        },
        is_model_free=True,
    )
)
