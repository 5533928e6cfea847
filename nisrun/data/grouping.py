"""The groups of frames that are held out whole, and their division into sets."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from nisrun.core.types import Indices
from nisrun.data.pairs import LaggedPairs

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Grouping:
    """The division depends on the data alone: not on the seed, nor on the order of the files.

    Subjects are sorted by their length and their mean squared step, and dealt to the folds in
    turn, so that every set has all kinds. A fold's blocks of time are consecutive instead, and its
    validation blocks separate them from the training blocks: a direction that is slow by chance in
    training is also slow right beside it, which would inflate ΔJ. With more channels than pairs
    that chance grows, and so does the gap, up to twice its length.

    Attributes:
        frame_groups: [frame], the index of each frame's subject or block.
        strata: [group]. The groups of each stratum are spread over the folds.
        sequences: The groups that are the blocks of one recording, each in time order.
    """

    frame_groups: Indices
    strata: Indices | None = None
    sequences: tuple[Indices, ...] = ()

    def _sort_subjects(self, pairs: LaggedPairs) -> Indices:
        """The groups that have `pairs` and are in no sequence."""
        sizes, sample = np.bincount(pairs.group_ids), pairs.limit_size()
        x = sample.get_frames().astype(float)
        steps = np.square(sample.get_frames(1) - x) @ (1 / (x.var(0) + 1e-300))
        sums, counts = (np.bincount(sample.group_ids, each, len(sizes)) for each in (steps, None))
        strata = 0 * sizes if self.strata is None else self.strata[: len(sizes)]
        order = np.lexsort((sums / counts.clip(1), -np.log2(sizes.clip(1)).round(), strata))
        return order[(sizes[order] > 0) & ~np.isin(order, np.concatenate([[], *self.sequences]))]

    def iterate_roles(self, pairs: LaggedPairs, fold_count: int, divisor: int) -> Iterator[Indices]:
        """For each fold [frame]: TRAIN, VALIDATION or TEST. Each group is tested in one fold.

        Args:
            fold_count: 1 gives a fold without a test set.
            divisor: One in this many of the groups outside the test set is for validation.
        """
        subjects = self._sort_subjects(pairs)
        gap_factor = np.clip(pairs.source.frames.shape[1] / len(pairs), 1, 2)
        for fold in range(fold_count):
            roles = np.full(self.frame_groups.max() + 1, TRAIN)
            roles[subjects[fold::fold_count]] = TEST if fold_count > 1 else TRAIN
            rest = subjects[roles[subjects] == TRAIN]
            if len(rest) > 1:
                start = fold % min(len(rest), divisor)
                roles[rest[start::divisor]] = VALIDATION
            for blocks in self.sequences:
                indices = np.arange(len(blocks))
                tested = indices[indices * min(fold_count, len(blocks)) // len(blocks) == fold]
                if 0 < len(tested) < len(blocks):
                    nearest = blocks[np.argsort(np.abs(indices - tested.mean()), kind="stable")]
                    count = ceil(gap_factor * (len(blocks) - len(tested)) / divisor)
                    roles[nearest[: len(tested) + count]] = VALIDATION
                    roles[blocks[tested]] = TEST
            frame_roles = roles[self.frame_groups]
            if VALIDATION not in roles:  # one subject is left, whose last frames validate
                rows = np.flatnonzero(frame_roles == TRAIN)
                frame_roles[rows[len(rows) - len(rows) // divisor :]] = VALIDATION
            yield frame_roles
