"""Channels that wrap around, such as phases and positions in a periodic box."""

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.preprocessing.names import match_pattern
from nisrun.preprocessing.notes import format_list
from nisrun.preprocessing.recording import Floats, Mask, Recording

MAX_VALUES = 500_000  # the leading values of a recording that are searched for wraps
ANGULAR_PERIODS = (2 * np.pi, 360.0)


def resolve_periods(channels: list[str], config: FileConfig) -> Floats:
    """[channel], the period from `config.period`: 0 if it does not wrap, NaN if none is given."""
    if not isinstance(config.period, dict):
        return np.full(len(channels), np.nan if config.period is None else float(config.period))
    periods = np.full(len(channels), np.nan)
    for pattern, period in config.period.items():
        if not (indices := match_pattern(pattern, channels)):
            raise DataError(
                f"sim.period has {pattern!r}, which matches none of {format_list(channels, 12)}."
            )
        periods[indices] = period
    return periods


def wrap_steps(steps: Floats, period: Floats | float) -> Floats:
    """The equivalent steps in [−period / 2, period / 2]."""
    return steps - period * np.round(steps / period)


def estimate_period(column: Floats, starts: Mask) -> float:
    """The period at which `column` [frame] evidently wraps, or 0.

    It wraps if both ends of its range are occupied alike, some steps span the range,
    few are of middle size, and the former are ordinary steps once the ends are joined. A range
    other than 2π or 360 must be filled.
    """
    low, span = column.min(), float(np.ptp(column))
    angular = [period for period in ANGULAR_PERIODS if 0.97 * period < span < 1.001 * period]
    positions = (column - low) / span
    steps = np.abs(np.diff(positions))[~starts[1:]]
    wrapped = np.minimum(steps, 1 - steps)
    jumps, usual = steps > 0.7, np.sqrt(np.mean(wrapped**2))
    is_two_state = (np.abs(positions - 0.5) > 0.47).mean() > (0.98 if angular else 0.5)
    if is_two_state or not jumps.any() or not 0.02 < (positions > 0.5).mean() < 0.98:
        return 0.0
    counts = np.histogram(positions, 10)[0]
    is_evident = (
        counts[[0, -1]].max() < 4 * counts[[0, -1]].min()
        and (wrapped > 0.3).sum() < (0.7 if angular else 0.2) * jumps.sum()
        and wrapped[jumps].mean() < 2.5 * usual
        and jumps.sum() * np.log(0.5 / usual) > 3
        and len(np.unique(column)) > 20
        and (angular or counts.all())
    )
    return next(iter(angular), span) if is_evident else 0.0


def check_wraps(recording: Recording, periods: Floats) -> None:
    """Raise a DataError if a channel evidently wraps, and `periods` [channel] is NaN for it."""
    frames = slice(max(2000, MAX_VALUES // len(periods)))
    values, starts = recording.values[frames], recording.starts[frames]
    if starts.all() or not np.isnan(periods).any():
        return
    low, high = values.min(axis=0), values.max(axis=0)
    spanning = np.abs(np.diff(values, axis=0)).max(axis=0) > 0.85 * (high - low)
    found = np.zeros(len(periods))
    for index in np.flatnonzero(spanning & np.isnan(periods)):
        found[index] = estimate_period(values[:, index].astype(np.float64), starts)
    if not (wraps := found > 0).any():
        return
    names, largest = np.array(recording.channels)[wraps], found.max()
    for index in np.flatnonzero(wraps):  # a range falls slightly short of the period
        period = found[np.abs(found - found[index]) < 0.05 * found[index]].max()
        found[index] = period if period in ANGULAR_PERIODS else float(f"{period:.3g}")
    in_range = (low > low[wraps].min() - 0.02 * largest) & (
        high < high[wraps].max() + 0.02 * largest
    )
    if (
        np.ptp(found[wraps]) == 0
        and wraps.mean() > 0.2
        and (wraps | (in_range & (high - low > largest / 4))).all()
    ):
        option = f"sim.period={found.max():.5g}"
    else:
        pairs = [f"{name}:{period:.5g}" for name, period in zip(names, found[wraps], strict=True)]
        option = f"'sim.period={{{','.join(pairs[:12])}}}' (the names may be patterns)"
    raise DataError(
        f"Channels {format_list(names)} of {recording.source} jump from one end of their range to "
        f"the other, as angles do: add {option}, or sim.period=false if they do not wrap."
    )
