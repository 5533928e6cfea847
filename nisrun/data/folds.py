"""Pairs divided into training, validation and test sets, with no frame in two of them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nisrun.core.constants import DEFAULT_CONSTANTS, Constants
from nisrun.core.errors import DataError
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Array
from nisrun.data.grouping import TEST, TRAIN, VALIDATION, Grouping
from nisrun.data.pairs import LaggedPairs, create_pairs, get_frame_subjects, select_evenly
from nisrun.data.trajectories import Trajectories

StateKind = Literal["continuous", "binary", "onehot"]
LossName = Literal["absolute", "squared", "poisson"]
type Lattice = tuple[int, int] | None

MAX_CHANNELS = 5000
MAX_VALUES = 2_000_000_000
CHUNK_VALUES = 1_000_000
CACHE_VALUES = 60_000  # in a chunk whose temporary arrays should stay in the cache
TIME_BLOCKS = 20  # of a recording, where subjects cannot be held out
MIN_SET_PAIRS = 5  # in each of a fold's training, validation and test sets
MAX_REPEAT_FRACTION = 0.15  # if more values repeat in the next frame, the loss is the squared error


class TooShortError(DataError):
    """Too few pairs to hold some out."""


class Normalization(NamedTuple):
    """The mean and scale [channel] that turn a frame x into (x − mean) / scale."""

    mean: Array
    scale: Array

    def apply(self, frames: NDArray) -> Array:
        standardized = frames - self.mean
        standardized /= self.scale
        return standardized


@dataclass(frozen=True, eq=False)
class Fold(Memoizing):
    """One division of the data. Frames stay in the data's units, and are shared between folds.

    Attributes:
        lattice: The (rows, columns) of a torus of sites, if the state is one.
        loss: The prediction loss of continuous states.
        history: The frames t, t − lag, ... that every pair has, and that a predictor may read.
    """

    train: LaggedPairs
    validation: LaggedPairs
    test: LaggedPairs
    kind: StateKind
    lattice: Lattice = None
    loss: LossName = "absolute"
    constants: Constants = DEFAULT_CONSTANTS
    history: int = 1

    @property
    def p(self) -> int:
        return self.train.source.frames.shape[1]

    @property
    def lag(self) -> int:
        return self.train.lag

    @property
    def site_count(self) -> int:
        return self.lattice[0] * self.lattice[1] if self.lattice else 1

    @property
    def is_wide(self) -> bool:
        """Whether there are fewer training pairs than channels."""
        return len(self.train) < self.p and not self.lattice

    def _map_sets(self, function: Callable[[LaggedPairs], LaggedPairs], history: int) -> "Fold":
        train, validation, test = map(function, (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test, history=history)

    def rescale(self, factor: int, history: int) -> "Fold":
        """The same division of the frames, at `factor` times the lag and with this history."""
        if (factor, history) == (1, self.history):
            return self
        return self._map_sets(lambda pairs: pairs.rescale(factor, history), history)

    def replace_source(self, source: Trajectories) -> "Fold":
        """The same pairs, of other frames in the same trajectories."""
        return self._map_sets(lambda pairs: replace(pairs, source=source), self.history)

    @cached_property
    def digest(self) -> str:
        """Identifies the training and validation pairs and the constants, in any process."""
        text = f"{self.train.source.digest} {self.lag} {self.lattice} {self.constants}"
        digest = hashlib.sha256(text.encode())
        digest.update(self.train.rows.tobytes() + b"|" + self.validation.rows.tobytes())
        return digest.hexdigest()

    @cached_property
    def normalization(self) -> Normalization:
        """Each channel's mean and standard deviation in training, shared by a lattice's sites."""
        sample = self.train.limit_size().get_frames().reshape(-1, self.p // self.site_count)
        mean, scale = sample.mean(0, dtype=np.float64), sample.std(0, dtype=np.float64)
        scale[np.ptp(sample, axis=0) == 0] = 1.0
        return Normalization(np.tile(mean, self.site_count), np.tile(scale, self.site_count))

    def iterate_standardized(self, pairs: LaggedPairs) -> Iterator[tuple[Array, Array]]:
        """The standardised pairs (x, x'), in chunks of [pair · site, channel]."""
        frames, width = pairs.source.frames, self.p // self.site_count
        for rows in np.array_split(pairs.rows, 1 + len(pairs) * self.p // CHUNK_VALUES):
            x, x_next = (self.normalization.apply(frames[rows + t]) for t in (0, self.lag))
            yield x.reshape(-1, width), x_next.reshape(-1, width)


def detect_state_kind(*sources: Trajectories) -> StateKind:
    """Binary if every value is 0 or 1, and one-hot if every frame also has exactly one 1."""
    for frames in (sources[0].frames[:100], *(source.frames for source in sources)):
        if not ((frames == 0) | (frames == 1)).all():
            return "continuous"
    return "onehot" if all((s.frames.sum(1) == 1).all() for s in sources) else "binary"


def select_loss(pairs: LaggedPairs) -> LossName:
    """Poisson deviance for counts: whole numbers from 0, which most channels reach.

    Otherwise the squared error if values often repeat, as nothing then beats the median's absolute
    error; and else the absolute error.
    """
    frames, rows = pairs.source.frames, select_evenly(pairs.rows, 2000)
    is_whole = (frames[rows] % 1 == 0).all() and frames.min() >= 0
    if is_whole and (frames.min(0) == 0).mean() >= 0.5:
        return "poisson"
    repeat_fraction = (frames[rows] == frames[rows + pairs.lag]).mean()
    return "squared" if repeat_fraction > MAX_REPEAT_FRACTION else "absolute"


def check_size(data: Trajectories) -> None:
    frames = data.frames
    if not 2 <= frames.shape[1] <= MAX_CHANNELS or frames.size > MAX_VALUES:
        raise DataError(
            f"The data have {frames.shape[1]} channels and {frames.size:,} values; nisrun takes "
            f"2 to {MAX_CHANNELS:,} channels and up to {MAX_VALUES:,} values."
        )


def is_split_by_subject(data: Trajectories) -> bool:
    """Whether whole subjects are held out. Otherwise blocks of time are."""
    frame_counts = data.frames_by_subject
    subject_count = np.count_nonzero(frame_counts)
    if data.grouped:
        return bool(subject_count >= 2)
    return bool(subject_count >= 3 and frame_counts.max() <= frame_counts.sum() / 2)


def _group_frames(data: Trajectories, fold_count: int) -> Grouping:
    if is_split_by_subject(data):
        return Grouping(get_frame_subjects(data))
    count, total = fold_count * ceil(TIME_BLOCKS / fold_count), len(data.frames)
    return Grouping(np.arange(total) * count // total, sequences=(np.arange(count),))


def _describe_shortage(data: Trajectories, pairs: LaggedPairs) -> TooShortError:
    message = (
        f"The data are too short to hold some out: {len(pairs):,} pairs of frames at "
        f"lag={pairs.lag}, and the longest trajectory has {data.lengths.max():,} frames."
    )
    if pairs.lag > 1 and not is_split_by_subject(data):
        message += " No pair may span two of the sets that time is divided into; try a shorter lag."
    return TooShortError(message)


def _has_enough_pairs(fold: Fold) -> bool:
    return min(map(len, (fold.train, fold.validation, fold.test))) >= MIN_SET_PAIRS


def create_folds(
    data: Trajectories,
    lag: int = 1,
    test: Trajectories | None = None,
    lattice: Lattice = None,
    fold_count: int = 5,
    constants: Constants = DEFAULT_CONSTANTS,
    grouping: Grouping | None = None,
) -> list[Fold]:
    """Up to `fold_count` folds, whose test sets are disjoint and together hold every group.

    Args:
        lag: In frames.
        test: Separate trajectories. There is then one fold, which is tested on all of them.
        grouping: By default the groups are subjects or blocks of time.
    """
    check_size(data)
    grouping = grouping or _group_frames(data, fold_count)
    groups = grouping.frame_groups
    pairs = create_pairs(data, get_frame_subjects(data), lag).assign_groups(groups)
    if len(pairs) < 6 * MIN_SET_PAIRS:
        raise _describe_shortage(data, pairs)
    kind = detect_state_kind(data) if test is None else detect_state_kind(data, test)
    loss = select_loss(pairs) if kind == "continuous" else "absolute"
    folds = []
    for roles in grouping.iterate_roles(
        pairs, 1 if test else fold_count, constants.validation_divisor
    ):
        labelled = create_pairs(data, roles, lag)
        train, validation, held_out = (
            labelled.select(labelled.group_ids == role).assign_groups(groups)
            for role in (TRAIN, VALIDATION, TEST)
        )
        held_out = create_pairs(test, get_frame_subjects(test), lag) if test else held_out
        folds.append(Fold(train, validation, held_out, kind, lattice, loss, constants))
    if not (folds := list(filter(_has_enough_pairs, folds))):
        raise _describe_shortage(data, pairs)
    return folds


def rescale_folds(folds: list[Fold], factor: int, history: int) -> list[Fold]:
    """The folds at `factor` times their lag, without those that then have too few pairs."""
    rescaled = [fold.rescale(factor, history) for fold in folds]
    if not (valid := list(filter(_has_enough_pairs, rescaled))):
        raise TooShortError(
            f"The data are too short for history={history} at lag={rescaled[0].lag}: the longest "
            f"trajectory has {folds[0].train.source.lengths.max():,} frames."
        )
    return valid
