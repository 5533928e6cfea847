"""The units of a study that each get a value, and the folds that hold them out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.inputs import get_base_lag
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Indices
from nisrun.data.design import Design
from nisrun.data.folds import Fold, create_folds
from nisrun.data.grouping import Grouping
from nisrun.data.pairs import LaggedPairs
from nisrun.data.trajectories import Trajectories


def _index_labels(labels: list) -> Indices:
    """The index of each of `labels` among the distinct ones, in order of first appearance."""
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return np.array([indices[label] for label in labels])


@dataclass(frozen=True)
class StudyUnits:
    """A unit is a recording, or a block of time in a recording of a blocked condition.

    Attributes:
        frame_units: [frame], the index of each frame's unit.
        recordings, conditions: [unit], indices into the design's rows and `condition_names`.
        clusters: [unit]. Units of one subject share a cluster, and each block is its own. A cluster
            is held out whole, and clusters count as independent.
        is_block: [unit].
    """

    data: Trajectories
    design: Design
    frame_units: Indices
    recordings: Indices
    conditions: Indices
    clusters: Indices
    is_block: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.recordings)

    def iterate_units(self, pairs: LaggedPairs) -> Iterator[tuple[int, LaggedPairs]]:
        """The index and the pairs of each unit among `pairs`."""
        units = self.frame_units[pairs.rows]
        for unit in np.unique(units).tolist():
            yield unit, pairs.select(units == unit)

    def _balance_conditions(self, pairs: LaggedPairs, max_weight: int) -> LaggedPairs:
        """Repeat or omit pairs, so that no condition shapes the model more by being longer."""
        conditions = self.conditions[self.frame_units[pairs.rows]]
        members = [np.flatnonzero(conditions == each) for each in np.unique(conditions)]
        indices, rng = [], np.random.default_rng(0)
        for own in members:
            count = min(len(pairs) // len(members), max_weight * len(own))
            indices.append(np.resize(rng.permutation(own), count))
        return pairs.select(np.sort(np.concatenate(indices)))

    def create_folds(self, config: AnalysisConfig) -> list[Fold]:
        """Folds at the base lag, among which each condition is spread evenly."""
        memberships = np.zeros((self.clusters.max() + 1, self.conditions.max() + 1), bool)
        memberships[self.clusters, self.conditions] = True
        strata = np.unique(memberships, axis=0, return_inverse=True)[1]
        blocked = np.unique(self.conditions[self.is_block]).tolist()
        blocks = (self.clusters[self.conditions == each] for each in blocked)
        sequences = tuple(
            each for each in blocks if len(each) >= config.constants.validation_divisor
        )
        folds = create_folds(
            self.data,
            get_base_lag(self.data, config),
            fold_count=config.scan.folds,
            constants=config.constants,
            grouping=Grouping(self.clusters[self.frame_units], strata, sequences),
        )
        max_weight = config.study.constants.max_pair_weight
        return [
            replace(
                fold,
                train=self._balance_conditions(fold.train, max_weight),
                validation=self._balance_conditions(fold.validation, max_weight),
            )
            for fold in folds
        ]


def create_units(data: Trajectories, design: Design, config: AnalysisConfig) -> StudyUnits:
    """Blocks are about equally long in all recordings, so that any remaining bias is equal too."""
    assert design.recording_indices is not None
    constants, conditions = config.study.constants, _index_labels(list(design.conditions))
    frame_recordings = np.repeat(design.recording_indices, data.lengths)
    frame_counts = np.bincount(frame_recordings, minlength=len(conditions))
    is_blocked = np.isin(design.conditions, design.blocked_conditions)
    unit_counts = np.ones(len(conditions), np.int64)
    if is_blocked.any():
        shortest = np.bincount(conditions, frame_counts)[conditions[is_blocked]].min()
        lag, history = (1 if each == "auto" else each for each in (config.lag, config.history))
        length = max(shortest / constants.time_blocks, 1.5 * constants.min_pairs + lag * history)
        block_counts = np.round(frame_counts / length).clip(1, constants.max_time_blocks)
        unit_counts[is_blocked] = block_counts[is_blocked]
    ranks = np.argsort(np.argsort(frame_recordings, kind="stable"))
    positions = ranks - (np.cumsum(frame_counts) - frame_counts)[frame_recordings]
    blocks = positions * unit_counts[frame_recordings] // frame_counts[frame_recordings]
    recordings = np.repeat(np.arange(len(conditions)), unit_counts)
    labels = [
        unit if is_blocked[k] else (design.subjects[k], design.is_paired or design.conditions[k])
        for unit, k in enumerate(recordings.tolist())
    ]
    return StudyUnits(
        data,
        design,
        (np.cumsum(unit_counts) - unit_counts)[frame_recordings] + blocks,
        recordings,
        conditions[recordings],
        _index_labels(labels),
        is_blocked[recordings],
    )
