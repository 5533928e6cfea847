"""Data in which each part keeps its own dynamics and loses its coupling to the others."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Indices
from nisrun.data.trajectories import Trajectories


def draw_by_part(values: NDArray, parts: Indices | None) -> NDArray:
    """Random `values` [..., channel], made equal within each part to its first channel's."""
    if parts is None:
        return values
    _, firsts, indices = np.unique(parts, return_index=True, return_inverse=True)
    return values[..., firsts[indices]]


def _randomize_signs(series: NDArray, parts: Indices | None, rng: np.random.Generator) -> NDArray:
    """Give each cosine of each part of [trajectory, time, channel] a random sign; keep means."""
    from scipy.fft import dct, idct  # scipy is slow to import

    signs = draw_by_part(rng.integers(0, 2, series.shape, dtype=np.int8) * 2 - 1, parts)
    signs[:, 0] = 1
    return idct(dct(series, axis=1, norm="ortho") * signs, axis=1, norm="ortho")


def create_phase_surrogate(data: Trajectories, rng: np.random.Generator) -> Trajectories:
    """Randomise each part's phases, within trajectories and across their means.

    Cosines do not wrap around as a Fourier series does, so no jump is added, even to a random
    walk. Each trajectory keeps each channel's variance and mean squared step exactly.
    """
    starts = np.cumsum(data.lengths) - data.lengths
    means = np.add.reduceat(data.frames, starts, dtype=np.float64) / data.lengths[:, None]
    new_means = _randomize_signs(means[None], data.parts, rng)[0]
    frames = np.empty_like(data.frames)
    for length in np.unique(data.lengths):
        indices = np.flatnonzero(data.lengths == length)
        rows = starts[indices, None] + np.arange(length)
        centered = (data.frames[rows] - means[indices, None]).astype(np.float32)
        frames[rows] = _randomize_signs(centered, data.parts, rng) + new_means[indices, None]
    return replace(data, frames=frames)


def draw_offsets(
    shape: tuple[int, ...], parts: Indices | None, rng: np.random.Generator
) -> Indices:
    """[channel], a random offset for each part of windows of `shape` (n, frame, channel).

    Args:
        parts: [channel], the index of each channel's part; None if each channel is one.
    """
    return draw_by_part(rng.integers(shape[0], size=(shape[-1],)), parts)


def shift_windows(windows: NDArray, offsets: Indices) -> NDArray:
    """Rotate each channel of `windows` [n, ..., channel] along the n windows by its offset.

    Every channel keeps its values and its dynamics within a window, nonlinear ones too.
    """
    series = windows.T.copy()
    for channel, offset in zip(series, offsets, strict=True):
        channel[:] = np.roll(channel, offset, axis=-1)
    return np.ascontiguousarray(series.T)
