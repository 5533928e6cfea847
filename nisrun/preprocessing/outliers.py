"""Codes for missing values and isolated artefacts, which would otherwise decide the result."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.core.types import Indices
from nisrun.data.trajectories import Trajectories
from nisrun.preprocessing.notes import Notes, format_count
from nisrun.preprocessing.recording import Floats, Mask, Recording, list_chunks

SAMPLE_FRAMES = 1000
MAX_WIDTHS = 1000.0  # the distance that is always refused, in widths of a channel's central 98%
MISSING_CODE = re.compile(r"(-99|-?9{3,})(\.9+)?|-?3276[78]|65535")
CODE_GAP = 3.0  # between a code and the other values, in widths of their range
CODE_JUMP = 5.0  # of the steps to and from a code, in typical steps between the other values
TAIL_SPACINGS = 30  # that estimate the tail index below a gap
MIN_TAIL_INDEX = 0.05  # about a Gaussian's
GAP_P_VALUE, SHARED_GAP_P_VALUE = 1e-5, 3e-3  # in one channel, and in a third of the channels
MIN_GAP_RATIO = 1.5
MAX_MEAN_SHARE, MAX_CHANNEL_SHARE = 0.03, 0.5  # of the sum of squares, held by outliers


class Gap(NamedTuple):
    """The `indices` of the values above a gap, largest first, and their share of the squares."""

    indices: Indices
    share: float
    p_value: float


class Outliers(NamedTuple):
    """The `frames` of one channel that are outliers, the most extreme first."""

    channel: int
    frames: Indices
    reason: str
    is_acceptable: bool = True  # whether sim.outliers=true accepts them


def is_missing_code(value: float) -> bool:
    """Whether `value` is a conventional code, such as −999 or NetCDF's 9.97e36."""
    return bool(MISSING_CODE.fullmatch(f"{value:g}") or abs(value) > 1e15)


def compute_ranges(values: Floats, starts: Mask) -> tuple[Floats, Floats, Floats]:
    """Each channel's minimum, maximum and largest absolute step inside a trajectory."""
    chunks = list_chunks(values)
    low, high = values[chunks[0]].copy(), values[chunks[0]].copy()  # elementwise is the fastest
    largest, buffer = np.zeros_like(low), np.empty_like(low)
    for chunk in chunks:
        block, following = values[chunk], slice(chunk.start + 1, chunk.stop + 1)
        rows, pairs = slice(len(block)), slice(len(values[following]))
        np.minimum(low[rows], block, out=low[rows])
        np.maximum(high[rows], block, out=high[rows])
        steps = np.subtract(values[following], block[pairs], out=buffer[pairs])
        steps[starts[following]] = 0
        np.maximum(largest[pairs], np.abs(steps, out=steps), out=largest[pairs])
    return low.min(axis=0), high.max(axis=0), largest.max(axis=0)


def find_tail_gap(deviations: Floats) -> Gap | None:
    """The `deviations` above a gap that their own tail cannot explain, if there is one.

    With r₁ ≥ r₂ ≥ … the sorted deviations, the spacings k·log(rₖ / rₖ₊₁) of a power-law tail are
    independent and exponential with one mean, whatever its index (Rényi's representation). A gap is
    a spacing far above the mean of those below it, so heavy tails have none. rₖ₊₁ is raised by the
    quantisation step, so counts have none. At most 2% of the values, or 8, are above a gap.
    """
    window = min(TAIL_SPACINGS, len(deviations) // 4)
    size = min(max(8, len(deviations) // 50) + window + 1, len(deviations))
    top = np.sort(np.partition(deviations, -size)[-size:])[::-1] if window >= 5 else deviations[:0]
    top = top[top > 0]
    if len(top) < window + 2:
        return None
    gaps, ranks = -np.diff(top), np.arange(1, len(top))
    quantum = gaps[gaps > 1e-6 * top[-1]].min(initial=top[-1])
    sums = np.cumsum(ranks * np.log(top[:-1] / top[1:]))
    tail_sums = np.maximum(sums[window:] - sums[:-window], MIN_TAIL_INDEX * window)
    ratios = (top[:-1] / (top[1:] + quantum))[:-window]
    spacings = ranks[:-window] * np.log(ratios) * (ratios > MIN_GAP_RATIO)
    p_values = (1 + spacings / tail_sums) ** -window
    if p_values.min() > SHARED_GAP_P_VALUE:
        return None
    indices = np.flatnonzero(deviations >= top[np.flatnonzero(p_values <= SHARED_GAP_P_VALUE)[-1]])
    share = float(np.sum(deviations[indices] ** 2) / np.sum(deviations**2))
    return Gap(indices[np.argsort(-deviations[indices])], share, p_values.min())


def _find_spikes(column: Floats, starts: Mask) -> Gap | None:
    """The frames that are isolated from both neighbours, with their share of the squared steps."""
    steps = np.where(starts[1:], 0, np.diff(column))
    before, after = steps[:-1], -steps[1:]
    heights = np.maximum(np.minimum(before, after), -np.maximum(before, after)).clip(0)
    if (gap := find_tail_gap(heights)) is None:
        return None
    spikes = heights[gap.indices]
    if np.count_nonzero(np.abs(steps) > spikes[-1] / MIN_GAP_RATIO) > 4 * len(spikes):
        return None  # a channel that often switches between levels sometimes switches back at once
    return Gap(gap.indices + 1, 2 * np.sum(spikes**2) / np.sum(steps**2), gap.p_value)


def _select_artefacts(gaps: list[tuple[int, Gap]], channel_count: int) -> Iterator[Outliers]:
    """The values above the channels' `gaps`, if together they are enough to change a result."""
    dominant = {
        channel
        for channel, gap in gaps
        if gap.share > MAX_CHANNEL_SHARE and gap.p_value * channel_count < 2 * SHARED_GAP_P_VALUE
    }
    if len({channel for channel, _ in gaps}) < max(3, channel_count / 3):
        gaps = [(i, gap) for i, gap in gaps if gap.p_value < GAP_P_VALUE or i in dominant]
    gaps = sorted(gaps, key=lambda each: -each[1].share)
    shares = {channel: gap.share for channel, gap in reversed(gaps)}
    if dominant or sum(shares.values()) > MAX_MEAN_SHARE * channel_count:
        for channel, gap in gaps:
            reason = (
                f"{gap.share:.0%} of its variation is in "
                f"{format_count(len(gap.indices), 'isolated value')} "
                f"({len(shares)} of {channel_count} channels have such values)"
            )
            yield Outliers(channel, gap.indices, reason)


def _is_code(column: Floats, starts: Mask, value: float, may_jump: bool) -> bool:
    """Whether `value` stands apart from the others, or is reached only by outsize steps."""
    equal = column == value
    others, count = column[~equal], int(equal.sum())
    is_known = is_missing_code(value)
    if not count or not len(others) or not (is_known or count >= (2 if value in (0, -1) else 5)):
        return False
    if is_known and 0 < CODE_GAP * np.ptp(others) < np.abs(others - value).min():
        return True
    steps, inside = np.abs(np.diff(column)), ~starts[1:]
    usual = steps[inside & ~equal[1:] & ~equal[:-1]]
    jumps = [steps[inside & a & ~b] for a, b in ((equal[1:], equal[:-1]), (equal[:-1], equal[1:]))]
    if not may_jump or np.count_nonzero(usual) < max(20, len(usual) / 2):
        return False
    crosses = np.diff(others > value)[np.diff(np.flatnonzero(~equal)) > 1]
    if crosses.sum() > len(crosses) / 2:  # the signal passes through the value
        return False
    step = np.quantile(usual, 0.68)
    if not (is_known or value in (0, -1)) and np.abs(others - value).min() <= step:
        return False  # the end of a tail, such as the largest count, is also reached by jumps
    limit = CODE_JUMP * step
    return any(map(len, jumps)) and all(np.median(each) > limit for each in jumps if len(each))


def _find_extreme_values(
    values: Floats, sample: Floats, low: Floats, high: Floats
) -> Iterator[Outliers]:
    """The values over MAX_WIDTHS from the rest; `low` and `high` are the channels' extremes."""
    lower, a, b, upper = np.quantile(sample.astype(np.float64), [0.01, 0.1, 0.9, 0.99], axis=0)
    limit = MAX_WIDTHS * (upper - lower) * (a < b)  # a sparse channel has no width
    for channel in np.flatnonzero(
        (np.maximum(high - upper, lower - low) > limit) & (limit > 0)
    ).tolist():
        distances = np.abs(values[:, channel] - lower[channel])
        frames = np.flatnonzero(distances > limit[channel])
        reason = f"98% of its values lie between {lower[channel]:.4g} and {upper[channel]:.4g}"
        yield Outliers(channel, frames[np.argsort(-distances[frames])], reason, is_acceptable=False)


def find_outliers(values: Floats, starts: Mask, periodic: Mask, raw: bool) -> Iterator[Outliers]:
    """Search finite `values` [frame, channel], whose trajectories begin at `starts` [frame].

    Args:
        periodic: [channel], true where the step across a wrap is no artefact.
        raw: Whether the values are as stored, so that an exact value may be a code.
    """
    low, high, max_step = compute_ranges(values, starts)
    frames = np.arange(0, len(values), 1 + len(values) // SAMPLE_FRAMES)
    sample = values[frames].astype(np.float64)
    yield from _find_extreme_values(values, sample, low, high)
    lower, median, upper = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
    reach = np.maximum(high - median, median - low)
    # Only channels with ties, or with a value or step beyond a Gaussian's, are searched in full.
    gaussian_max = 1.2 * np.sqrt(2 * np.log(len(values)))
    step_scale = np.quantile(np.abs(sample - values[frames - 1]), 0.68, axis=0)
    suspect = (reach > gaussian_max * (upper - lower) / 2) | (max_step > gaussian_max * step_scale)
    suspect |= ((sample == low) | (sample == high) | (sample == 0)).sum(axis=0) > 2 + len(
        sample
    ) / 50
    suspect &= ~((low == 0) & (high == 1) & (sample % 1 == 0).all(axis=0))  # binary
    gaps: list[tuple[int, Gap]] = []
    for channel in np.flatnonzero(suspect).tolist():
        column = values[:, channel].astype(np.float64)
        for value in {float(low[channel]), float(high[channel]), 0.0} if raw else ():
            if _is_code(column, starts, value, not periodic[channel]):
                others = column[column != value]
                reason = f"its other values lie between {others.min():.4g} and {others.max():.4g}"
                yield Outliers(channel, np.flatnonzero(column == value), reason, abs(value) < 1e15)
        if not periodic[channel]:
            found = find_tail_gap(np.abs(column - median[channel])), _find_spikes(column, starts)
            gaps += [(channel, gap) for gap in found if gap]
    yield from _select_artefacts(gaps, values.shape[1])


def _create_error(outliers: Outliers, recording: Recording) -> DataError:
    values, frame = recording.values, int(outliers.frames[0])
    value = values[frame, outliers.channel]
    is_repeated = np.count_nonzero(values == value) > 1
    options = ["sim.outliers=drop to treat such frames as missing"]
    if is_repeated or is_missing_code(value):
        code = str(value).removesuffix(".0").replace("e+", "e")
        options.insert(0, f"sim.missing={code} if it marks a missing value")
    if outliers.is_acceptable:
        options.append("sim.outliers=true if they are real")
    return DataError(
        f"Channel {recording.channels[outliers.channel]!r} has an outlier of {value:g} in "
        f"{recording.locate_frame(frame)}, and {outliers.reason}. Add {', or '.join(options)}."
    )


def handle_outliers(
    recording: Recording, config: FileConfig, notes: Notes, periodic: Mask, *, raw: bool
) -> None:
    """Raise a DataError at an outlier, or accept or drop it, as `config.outliers` says."""
    while len(recording.values):
        dropped = np.zeros(len(recording.values), bool)
        for outliers in find_outliers(recording.values, recording.starts, periodic, raw):
            if config.outliers == "drop":
                dropped[outliers.frames] = True
            elif not (config.outliers and outliers.is_acceptable):
                raise _create_error(outliers, recording)
        if not dropped.any():
            return
        notes.add_count("Dropped {} with outliers (sim.outliers).", dropped.sum(), "frame")
        recording.drop_frames(dropped)


def check_outliers(data: Trajectories) -> None:
    """Raise a DataError if a value of a simulation lies over MAX_WIDTHS from the rest.

    The readers search recordings in full, before any transform.
    """
    sample = data.frames[:: 1 + len(data.frames) // (5 * SAMPLE_FRAMES)]
    for outliers in _find_extreme_values(
        data.frames, sample, data.frames.min(0), data.frames.max(0)
    ):
        raise DataError(
            f"Channel {data.channels[outliers.channel]!r} has an outlier of "
            f"{data.frames[outliers.frames[0], outliers.channel]:g}, while {outliers.reason}."
        )
