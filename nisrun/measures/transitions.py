"""Exact effective information of a discrete system with few states, from held-out counts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Indices
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.measures import discrete
from nisrun.measures.state_groups import group_states
from nisrun.models.base import MacroModel
from nisrun.stats.effective_information import Information

MAX_COUNTED_STATES, MAX_COUNTED_PAIRS = 256, 200_000
MIN_PAIRS_PER_CELL = 2  # of a counted transition matrix, in each held-out set


class InformationTerms(NamedTuple):
    """In nats per dimension. `at_floor` says that a deterministic direction makes J a bound."""

    determinism: float
    degeneracy: float
    at_floor: bool


def _count_pairs(causes: Indices, effects: Indices, state_count: int) -> Indices:
    counts = np.bincount(causes * state_count + effects, minlength=state_count**2)
    return counts.reshape(state_count, state_count)


@dataclass(frozen=True)
class Transitions:
    """Held-out transitions between listed states.

    Attributes:
        states: [state, p].
        groups: [state], the macro state of each; every state is its own at q = p.
        causes, effects: [pair], indices into `states` for each of `pairs`.
    """

    states: NDArray
    groups: Indices
    pairs: LaggedPairs
    causes: Indices
    effects: Indices

    def compute_matrix(self) -> NDArray:
        """P(next group | group), with equal weight on the states seen inside each group."""
        counts = _count_pairs(self.causes, self.effects, len(self.states))
        seen = counts.any(1)
        return discrete.macro_matrix(counts[seen], self.groups[seen], self.groups)

    def estimate_information(self, q: int) -> tuple[Information, InformationTerms]:
        """EI / q in nats, with Miller and Madow's correction for the finite counts."""
        matrix, visits = self.compute_matrix(), np.bincount(self.causes, None, len(self.states))
        _, row, sizes = np.unique(self.groups[visits > 0], return_inverse=True, return_counts=True)
        row_of, weight = np.zeros(len(visits), dtype=int), np.zeros(len(visits))
        row_of[visits > 0], weight[visits > 0] = row, 1 / (sizes[row] * visits[visits > 0])
        inverse_counts = np.bincount(row_of, weight**2 * visits)
        row_bias = ((matrix > 0).sum(1) - 1) @ inverse_counts / (2 * len(matrix))
        mean_bias = (matrix.any(0).sum() - 1) * inverse_counts.sum() / (2 * len(matrix) ** 2)
        determinism = max(discrete.determinism(matrix) * np.log(2) - row_bias, 0) / q
        degeneracy = max(discrete.degeneracy(matrix) * np.log(2) - mean_bias, 0) / q

        effect = self.groups[self.effects]
        pointwise = np.log(matrix[row_of[self.causes], effect] / matrix.mean(0)[effect])
        means = np.bincount(self.causes, pointwise, len(visits)) / visits.clip(1)
        pointwise -= means[self.causes]
        influence = pointwise * weight[self.causes] * len(pointwise) / (len(matrix) * q)
        offsets, no_axes = determinism - degeneracy + influence, np.zeros((len(influence), 0))
        information = Information.from_pairs(self.pairs.group_ids, no_axes, no_axes, offsets, q)
        return information, InformationTerms(determinism, degeneracy, False)


def _compute_keys(frames: NDArray) -> NDArray:
    packed = np.packbits(frames > 0.5, axis=1)
    if packed.shape[1] <= 8:  # integers sort far faster than bytes
        return np.pad(packed, ((0, 0), (0, 8 - packed.shape[1]))).view(">u8")[:, 0]
    return packed.view(f"S{packed.shape[1]}")[:, 0]


def _select_distinct(frames: NDArray) -> NDArray:
    return frames[np.unique(_compute_keys(frames), return_index=True)[1]]


def list_countable_states(fold: Fold) -> NDArray | None:
    """[state, p] in the order of their keys, if each held-out set can count their transitions."""
    if fold.kind == "continuous":
        return None
    sources = fold.train.source, fold.test.source
    states = _select_distinct(np.concatenate([_select_distinct(each.frames) for each in sources]))
    min_pairs = MIN_PAIRS_PER_CELL * len(states) ** 2
    has_enough_pairs = min(len(fold.validation), len(fold.test)) >= min_pairs
    return states if has_enough_pairs and len(states) <= MAX_COUNTED_STATES else None


def has_exact_states(fold: Fold) -> bool:
    """Whether the states are a lattice or few enough to count, and so are taken to be Markov."""
    return bool(fold.lattice) or fold.derive(list_countable_states) is not None


def count_transitions(model: MacroModel, fold: Fold, pairs: LaggedPairs) -> Transitions | None:
    """None if the states are continuous, or too many. Groups are learned on training data."""
    states = fold.derive(list_countable_states)
    if states is None:
        return None
    keys, limit = _compute_keys(states), MAX_COUNTED_PAIRS

    def find_indices(subset: LaggedPairs) -> tuple[Indices, Indices]:
        causes, effects = (
            np.searchsorted(keys, _compute_keys(subset.get_frames(t))) for t in (0, 1)
        )
        return causes, effects

    groups = np.arange(len(states))
    if model.q < fold.p:
        counts = _count_pairs(*find_indices(fold.train.subsample(limit)), len(states))
        predicted = next(model.rollout(states))
        groups = group_states(predicted, counts.sum(1), counts @ states, fold.kind)
    pairs = pairs.subsample(limit)
    return Transitions(states, groups, pairs, *find_indices(pairs))
