"""Pairs of frames one lag apart."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nisrun.core.memoization import Memoizing
from nisrun.core.types import Indices
from nisrun.data.trajectories import Trajectories

# The budget of an estimate. MIN_PAIRS_PER_CHANNEL overrides the other two.
MAX_SAMPLE_PAIRS, MAX_SAMPLE_VALUES, MIN_PAIRS_PER_CHANNEL = 40_000, 4_000_000, 5


def select_evenly(indices: Indices, count: int) -> Indices:
    """At most `count` of the indices, evenly spaced."""
    if len(indices) <= count:
        return indices
    return indices[np.linspace(0, len(indices) - 1, count).astype(int)]


@dataclass(frozen=True, eq=False)
class LaggedPairs(Memoizing):
    """Pairs of frames (t, t + lag) of `source`, each inside one trajectory and one group.

    Attributes:
        lag: In frames.
        rows: [pair], the index t of each first frame.
        steps_before, steps_after: [pair], how many lags the trajectory and the group extend
            before and after t.
        group_ids: [pair], the subject or time block of each. Groups count as independent.
    """

    source: Trajectories
    lag: int
    rows: Indices
    steps_before: Indices
    steps_after: Indices
    group_ids: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def get_frames(self, steps: int = 0) -> NDArray:
        """[pair, channel] in the data's units: the frames t + steps · lag."""
        return self.source.frames.take(self.rows + steps * self.lag, axis=0)

    def get_window_rows(self, history: int) -> Indices:
        """[pair, 1 + history], the indices of the frames t + lag, t, t − lag, ..."""
        return self.rows[:, None] + self.lag * (1 - np.arange(1 + history))

    def select(self, mask: NDArray[np.bool_] | Indices) -> "LaggedPairs":
        return replace(
            self,
            rows=self.rows[mask],
            steps_before=self.steps_before[mask],
            steps_after=self.steps_after[mask],
            group_ids=self.group_ids[mask],
        )

    def rescale(self, factor: int, history: int) -> "LaggedPairs":
        """The pairs at `factor` times the lag that have `history` frames up to and including t."""
        before, after = self.steps_before // factor, self.steps_after // factor
        pairs = replace(self, lag=self.lag * factor, steps_before=before, steps_after=after)
        return pairs.select((after > 0) & (before >= history - 1))

    def assign_groups(self, frame_groups: Indices) -> "LaggedPairs":
        """The same pairs, each in the group that `frame_groups` [frame] gives its first frame."""
        return replace(self, group_ids=frame_groups[self.rows])

    def limit_size(self, fraction: float = 1.0) -> "LaggedPairs":
        """A subsample within `fraction` of the budget of an estimate."""
        p = self.source.frames.shape[1]
        count = fraction * min(MAX_SAMPLE_PAIRS, MAX_SAMPLE_VALUES // p)
        return self.subsample(max(int(count), MIN_PAIRS_PER_CHANNEL * p))

    def subsample(self, count: int) -> "LaggedPairs":
        """A fixed random subset in time order; even spacing could alias the trajectory length."""
        return self if len(self) <= count else self.derive(LaggedPairs._draw_subset, count)

    def _draw_subset(self, count: int) -> "LaggedPairs":
        return self.select(np.random.default_rng(0).permutation(len(self)) < count)


def create_pairs(data: Trajectories, frame_groups: Indices, lag: int) -> LaggedPairs:
    """All pairs that stay inside one trajectory and one of `frame_groups` [frame]."""
    ends = np.union1d(np.cumsum(data.lengths), np.flatnonzero(np.diff(frame_groups)) + 1)
    rows, lengths = np.arange(len(frame_groups)), np.diff(ends, prepend=0)
    before = (rows - np.repeat(ends - lengths, lengths)) // lag
    after = (np.repeat(ends, lengths) - 1 - rows) // lag
    return LaggedPairs(data, lag, rows, before, after, frame_groups).select(after > 0)


def get_frame_subjects(data: Trajectories) -> Indices:
    """[frame], the index of each frame's subject."""
    return np.repeat(data.subjects, data.lengths)
