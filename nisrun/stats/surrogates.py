"""Data in which each channel keeps its own dynamics and loses its coupling to the others."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.data.trajectories import Trajectories


def _randomize_signs(series: NDArray, rng: np.random.Generator) -> NDArray:
    """Give each cosine of each channel of [trajectory, time, channel] a random sign; keep means."""
    from scipy.fft import dct, idct  # scipy is slow to import

    signs = rng.integers(0, 2, series.shape, dtype=np.int8) * 2 - 1
    signs[:, 0] = 1
    return idct(dct(series, axis=1, norm="ortho") * signs, axis=1, norm="ortho")


def create_phase_surrogate(data: Trajectories, rng: np.random.Generator) -> Trajectories:
    """Randomise each channel's phases, within trajectories and across their means.

    Cosines do not wrap around as a Fourier series does, so no jump is added, even to a random
    walk. Each trajectory keeps each channel's variance and mean squared step exactly.
    """
    starts = np.cumsum(data.lengths) - data.lengths
    means = np.add.reduceat(data.frames, starts, dtype=np.float64) / data.lengths[:, None]
    new_means = _randomize_signs(means[None], rng)[0]
    frames = np.empty_like(data.frames)
    for length in np.unique(data.lengths):
        indices = np.flatnonzero(data.lengths == length)
        rows = starts[indices, None] + np.arange(length)
        centered = (data.frames[rows] - means[indices, None]).astype(np.float32)
        frames[rows] = _randomize_signs(centered, rng) + new_means[indices, None]
    return replace(data, frames=frames)


def shift_windows(windows: NDArray, parts: NDArray, rng: np.random.Generator) -> NDArray:
    """Move each part's windows [n, frame, channel] along the n windows, by its own random offset.

    Every channel keeps its values and its dynamics within a window, nonlinear ones too.

    Args:
        parts: [channel], the index of each channel's part.
    """
    offsets, shifted = rng.integers(len(windows), size=parts.max() + 1), np.empty_like(windows)
    for channel, part in enumerate(parts):
        shifted[..., channel] = np.roll(windows[..., channel], offsets[part], axis=0)
    return shifted


def create_shift_surrogate(fold: Fold, rng: np.random.Generator) -> Fold:
    """Move each channel's pairs (x, x') along the list of all pairs, by its own random offset.

    This keeps a channel's nonlinear dynamics too. Pairs move whole, so none holds a jump.
    """
    sets = fold.train, fold.validation, fold.test
    frames = np.concatenate([np.stack([s.get_frames(), s.get_frames(1)], axis=1) for s in sets])
    for channel in range(fold.p):
        frames[..., channel] = np.roll(frames[..., channel], rng.integers(len(frames)), axis=0)
    source = Trajectories.from_equal_lengths(frames, fold.train.source.channels)
    rows = np.split(2 * np.arange(len(frames)), np.cumsum([len(pairs) for pairs in sets[:2]]))
    train, validation, test = (
        LaggedPairs(source, 1, each, np.zeros_like(each), np.ones_like(each), pairs.group_ids)
        for each, pairs in zip(rows, sets, strict=True)
    )
    kind = "binary" if fold.kind == "onehot" else fold.kind
    return replace(fold, train=train, validation=validation, test=test, kind=kind, history=1)
