"""The groups of frames that are held out whole, and their division into sets."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nisrun.core.constants import Constants
from nisrun.core.types import Indices
from nisrun.data.pairs import LaggedPairs, select_evenly

SAMPLE_FRAMES, SAMPLE_CHANNELS = 4096, 128  # the most from which a leakage is estimated


def estimate_leakage(frames: NDArray, block_count: int) -> float:
    """The relative variance that a test block gains from lying between training blocks.

    A direction that varies much in training, by chance, also does so right beside it. For n frames
    [n, p] in blocks of L, with the autocorrelation ρ of each channel, the gain is about

        2 · Σ over channels · Σ over k < L of k · ρ(k)² / (L · n)

    and the macro J rises by half of ln(1 + gain). Channels count as independent, which errs high.
    """
    channels = select_evenly(np.arange(frames.shape[1]), SAMPLE_CHANNELS)
    x = frames[:: ceil(len(frames) / SAMPLE_FRAMES), channels].astype(float)
    n, length = len(x), max(len(x) // block_count, 1)
    power = np.abs(np.fft.rfft(x - x.mean(0), 2 * n, axis=0)) ** 2
    covariances = np.fft.irfft(power, axis=0)[:length]
    squares = np.square(covariances / np.maximum(covariances[0], 1e-300)).mean(1)
    return float(2 * frames.shape[1] * np.arange(length) @ (squares - 1 / n) / (length * n))


class BlockSequence(NamedTuple):
    """The groups that are the blocks of one recording, in time order, and its leakage."""

    groups: Indices
    leakage: float


@dataclass(frozen=True)
class Grouping:
    """Groups are divided at random, so that every set samples all of a recording.

    Where blocks of time would then leak, a fold's test blocks are consecutive instead, and the
    validation blocks separate them from the training blocks.

    Attributes:
        frame_groups: [frame], the index of each frame's subject or block.
        strata: [group]. The groups of each stratum are spread over the folds.
    """

    frame_groups: Indices
    constants: Constants
    strata: Indices | None = None
    sequences: tuple[BlockSequence, ...] = ()

    @property
    def _leaking_sequences(self) -> list[BlockSequence]:
        """Those with enough blocks to keep some for training."""
        min_count, limit = self.constants.validation_divisor, self.constants.max_leakage
        return [s for s in self.sequences if s.leakage > limit and len(s.groups) >= min_count]

    def _assign_randomly(self, pairs: LaggedPairs, count: int, rng: np.random.Generator) -> Indices:
        """[group], one of `count` subsets, or −1 without pairs. The largest groups are spread."""
        sizes = np.bincount(pairs.group_ids, minlength=self.frame_groups.max() + 1)
        order = rng.permutation(np.flatnonzero(sizes))
        order = order[np.argsort(-np.log2(sizes[order]).round(), kind="stable")]
        if self.strata is not None:
            order = order[np.argsort(self.strata[order], kind="stable")]
        subsets = np.full(len(sizes), -1)
        subsets[order] = np.arange(len(order)) % count
        return subsets

    def assign_folds(self, pairs: LaggedPairs, count: int, rng: np.random.Generator) -> Indices:
        """[pair], the fold that tests each.

        Of consecutive blocks, the first fold starts at a random one. Under strong leakage it takes
        one end, so that all of the validation blocks lie on one side.
        """
        folds = self._assign_randomly(pairs, count, rng)
        for blocks, leakage in self._leaking_sequences:
            if leakage > self.constants.strong_leakage:
                order = blocks[:: rng.choice([-1, 1])]
            else:
                order = np.roll(blocks, rng.integers(len(blocks)))
            folds[order] = np.arange(len(blocks)) * min(count, len(blocks)) // len(blocks)
        return folds[pairs.group_ids]

    def select_validation(
        self, pairs: LaggedPairs, test: LaggedPairs | None, rng: np.random.Generator
    ) -> NDArray[np.bool_]:
        """[pair], true in a share of the groups. Leaking blocks are the nearest to `test`."""
        divisor = self.constants.validation_divisor
        subsets = self._assign_randomly(pairs, divisor, rng)
        is_validation = subsets == subsets.max()
        for blocks, _ in self._leaking_sequences:
            test_indices = np.flatnonzero(np.isin(blocks, test.group_ids if test else []))
            if len(test_indices):
                candidates = np.flatnonzero(subsets[blocks] >= 0)
                distances = np.abs(candidates[:, None] - test_indices).min(1)
                nearest = candidates[np.argsort(distances, kind="stable")]
                is_validation[blocks] = False
                is_validation[blocks[nearest[: ceil(len(nearest) / divisor)]]] = True
        return is_validation[pairs.group_ids]
