"""Surrogates of any set of pairs, and the test of a measure against them.

Many measures mostly reflect each channel's own predictability, so their null distribution is far
narrower than the sampling error of an autocorrelation. These surrogates therefore keep each
channel's statistics at the pairs' lag exactly, and not only in expectation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array, Indices
from nisrun.data.folds import StateKind
from nisrun.data.pairs import LaggedPairs, create_pairs
from nisrun.data.trajectories import Trajectories
from nisrun.measures.registry import Alternative
from nisrun.stats.surrogates import (
    create_phase_surrogate,
    draw_by_part,
    draw_offsets,
    shift_windows,
)

MAX_SMOOTHING = 0.25  # beyond this, the filter reverses the sign of the highest frequency
BISECTION_STEPS = 40
SWAP_ROUNDS = 30
TIE_TOLERANCE = 1e-9


def truncate_pairs(pairs: LaggedPairs, max_count: int, min_group_count: int) -> LaggedPairs:
    """About `max_count` of `pairs`: the first of each group, or of the first groups."""
    if len(pairs) <= max_count:
        return pairs
    _, index, counts = np.unique(pairs.group_ids, return_inverse=True, return_counts=True)
    limits = np.minimum(counts, np.maximum(counts * max_count // len(pairs), min_group_count))
    limits *= np.cumsum(limits) - limits < max_count
    positions = np.argsort(np.argsort(index, kind="stable")) - (np.cumsum(counts) - counts)[index]
    return pairs.select(positions < limits[index])


def extract_pairs(pairs: LaggedPairs) -> LaggedPairs:
    """The same pairs in a source that holds only their frames, broken at each gap."""
    source, lag = pairs.source, pairs.lag
    edges = np.zeros(len(source.frames) + 1, dtype=np.int64)
    edges[pairs.rows] += 1
    edges[pairs.rows + lag + 1] -= 1
    rows = np.flatnonzero(np.cumsum(edges))
    trajectories = np.searchsorted(np.cumsum(source.lengths), rows, side="right")
    starts = np.r_[0, 1 + np.flatnonzero((np.diff(rows) > 1) | (np.diff(trajectories) > 0))]
    extracted = Trajectories(
        source.frames[rows],
        np.diff(starts, append=len(rows)),
        source.subjects[trajectories[starts]],
        source.subject_names,
        source.channels,
        source.grouped,
        source.channel_groups,
        parts=source.parts,
    )
    frame_groups = pairs.group_ids[np.searchsorted(pairs.rows, rows, side="right") - 1]
    return create_pairs(extracted, frame_groups, lag)


def _compute_channel_covariances(pairs: LaggedPairs, *series: NDArray) -> Array:
    """[channel, variable, variable]: each of `series` [frame, p] at t, then at t + lag."""
    variables = [each[pairs.rows + shift] for each in series for shift in (0, pairs.lag)]
    covariances = np.empty((series[0].shape[1], len(variables), len(variables)))
    for i, first in enumerate(variables):
        first -= first.mean(0)
        for j, second in enumerate(variables[: i + 1]):
            covariances[:, i, j] = covariances[:, j, i] = np.einsum("tc,tc->c", first, second)
    return covariances / len(pairs)


def _compute_correlations(covariances: Array) -> Array:
    products = covariances[:, 0, 0] * covariances[:, 1, 1]
    return covariances[:, 0, 1] / np.sqrt(np.where(products > 0, products, 1))


def _match_channel_statistics(frames: Array, pairs: LaggedPairs) -> Array:
    """`frames` with the mean, variance and lagged correlation that each channel has on `pairs`.

    Phase randomisation keeps the correlation only up to the end points of each trajectory. The
    filter z + ε · (second difference of z), with one ε for each channel, removes that bias.
    """
    original = pairs.source.frames.astype(float, copy=False)
    steps, curvature = frames[pairs.rows + pairs.lag] - frames[pairs.rows], np.zeros_like(frames)
    curvature[pairs.rows] = steps
    curvature[pairs.rows + pairs.lag] -= steps
    pairs_covariances = _compute_channel_covariances(pairs, original)
    expected = _compute_correlations(pairs_covariances)
    c = _compute_channel_covariances(pairs, frames, curvature)
    weights = np.zeros(frames.shape[1])
    for step in range(1, BISECTION_STEPS + 1):
        w = weights[:, None, None]
        filtered = c[:, :2, :2] + w * (c[:, :2, 2:] + c[:, 2:, :2]) + w**2 * c[:, 2:, 2:]
        weights += np.sign(expected - _compute_correlations(filtered)) * MAX_SMOOTHING / 2**step
    variances, expected_variances = (each.trace(0, 1, 2) for each in (filtered, pairs_covariances))
    frames += weights * curvature
    frames -= frames.mean(0)
    frames *= np.sqrt(expected_variances / np.where(variances > 0, variances, 1))
    return frames + original.mean(0)


def _swap_destinations(causes: Indices, effects: Indices, rng: np.random.Generator) -> Indices:
    """Permute `effects` among the changes of state, so that each remains a change."""
    effects, changes = effects.copy(), np.flatnonzero(causes != effects)
    for _ in range(SWAP_ROUNDS):
        i, j = rng.permutation(changes)[: len(changes) // 2 * 2].reshape(2, -1)
        mask = (effects[i] != causes[j]) & (effects[j] != causes[i]) & (rng.random(len(i)) < 0.9)
        effects[i[mask]], effects[j[mask]] = effects[j[mask]], effects[i[mask]]
    return effects


def _flip_trajectories(source: Trajectories, rng: np.random.Generator) -> Array:
    """[frame, p]: each part of each trajectory, with a random sign about the channels' means."""
    shape = len(source.lengths), source.frames.shape[1]
    signs = draw_by_part(rng.choice([-1.0, 1.0], shape), source.parts)
    return (source.frames - source.frames.mean(0, dtype=float)) * signs.repeat(source.lengths, 0)


def create_test_surrogate(
    pairs: LaggedPairs, kind: StateKind, rng: np.random.Generator, min_trajectories: int
) -> LaggedPairs:
    """`create_surrogate_pairs`, or random signs for `min_trajectories` continuous trajectories.

    Random phases distort the dynamics near the ends of a trajectory, which biases a test on many
    short ones. Signs keep them exactly, but leave about 1 / k of the coupling of k trajectories.
    Trajectories of unequal lengths n count as k = (Σn)² / Σn².
    """
    source, lengths = pairs.source, pairs.source.lengths.astype(float)
    if kind != "continuous" or lengths.sum() ** 2 < min_trajectories * np.square(lengths).sum():
        return create_surrogate_pairs(pairs, kind, rng)
    frames = _match_channel_statistics(_flip_trajectories(source, rng), pairs)
    return replace(pairs, source=replace(source, frames=frames))


def create_surrogate_pairs(
    pairs: LaggedPairs, kind: StateKind, rng: np.random.Generator
) -> LaggedPairs:
    """Pairs in which each channel keeps its own dynamics and loses its coupling to the others.

    Continuous channels get random phases. The pairs of a binary channel move by a random offset
    within their group. One-hot states keep each state's stays, exits and entries, and lose which
    exit leads to which entry. Discrete surrogates have no history before a pair.

    Args:
        pairs: From `extract_pairs`, so that no other frame enters the surrogate.
    """
    if kind == "continuous":
        source = replace(pairs.source, frames=pairs.source.frames.astype(float, copy=False))
        frames = np.asarray(create_phase_surrogate(source, rng).frames, dtype=np.float64)
        frames = _match_channel_statistics(frames, pairs)
        return replace(pairs, source=replace(source, frames=frames))
    frames = np.stack([pairs.get_frames(0), pairs.get_frames(1)], axis=1)
    p = frames.shape[2]
    if kind == "onehot":
        causes, effects = frames.argmax(2).T
        frames[:, 1] = _swap_destinations(causes, effects, rng)[:, None] == np.arange(p)
    else:
        frames = _shift_groups(frames, pairs, rng)
    source = Trajectories.from_equal_lengths(frames, pairs.source.channels)
    rows = 2 * np.arange(len(frames))
    return LaggedPairs(source, 1, rows, np.zeros_like(rows), np.ones_like(rows), pairs.group_ids)


def _shift_groups(frames: NDArray, pairs: LaggedPairs, rng: np.random.Generator) -> NDArray:
    """Rotate each part of [pair, 2, p] within each run of one group.

    A group with fewer pairs than there are groups is a trial, too short to separate the channels,
    so all such pairs rotate together.
    """
    starts = np.r_[0, 1 + np.flatnonzero(np.diff(pairs.group_ids))]
    if len(starts) ** 2 > len(frames):
        starts = starts[:1]
    blocks = np.split(frames, starts[1:])
    return np.concatenate(
        [shift_windows(b, draw_offsets(b.shape, pairs.source.parts, rng)) for b in blocks]
    )


def compute_p_value(
    observed: Sequence[float], surrogates: Sequence[Sequence[float]], alternative: Alternative
) -> float:
    """The p-value of the mean over folds of `observed` [fold], against `surrogates` [fold][draw].

    Values are taken relative to their fold's mean. Folds share training data, so their values
    are dependent; the mean over folds is therefore ranked among the surrogates of single folds,
    whose variance bounds its own under any dependence. With one fold, this is the rank test.
    """
    folds = [np.r_[value, draws] for value, draws in zip(observed, surrogates, strict=True)]
    statistic = np.mean([values[0] - values.mean() for values in folds])
    null = np.concatenate([values[1:] - values.mean() for values in folds])
    greater = 1 + np.count_nonzero(null >= statistic - TIE_TOLERANCE)
    less = 1 + np.count_nonzero(null <= statistic + TIE_TOLERANCE)
    count = {"greater": greater, "less": less, "two-sided": 2 * min(greater, less)}[alternative]
    return float(min(count / (1 + len(null)), 1.0))
