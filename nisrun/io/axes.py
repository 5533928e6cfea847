"""From an array to a Table, and the check that time runs along the default axis."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.table import Table, check_size, convert_to_floats, list_numbers
from nisrun.preprocessing.notes import format_option, format_shape
from nisrun.preprocessing.recording import Floats

DEFAULT_AXES = {1: ("time",), 2: ("time", "channel"), 3: ("trajectory", "time", "channel")}
SAMPLE_SIZE = 300  # the entries along each axis that the check uses
MIN_TIME_LENGTH = 20  # a shorter axis is never suspected of being time


def resolve_axes(
    source: object, shape: tuple[int, ...], axes: Sequence[str], config: FileConfig
) -> dict[str, list[int]]:
    """The indices of the trajectory, time and channel axes, for a shape within the limits."""
    axes = (axes if len(shape) > 1 else ()) or DEFAULT_AXES.get(len(shape), ())
    if not shape or 0 in shape:
        raise DataError(f"{source} holds no time series: its shape is {shape}.")
    if len(axes) != len(shape):
        raise DataError(
            f"{source} has {len(shape)} axes ({format_shape(shape)}): add sim.axes=[...] with "
            "time, channel or trajectory for each of them."
        )
    indices = {kind: [i for i, axis in enumerate(axes) if axis == kind] for kind in DEFAULT_AXES[3]}
    channel_count = math.prod(shape[i] for i in indices["channel"])
    check_size(source, math.prod(shape) // channel_count, channel_count, config)
    return indices


def convert_array(
    array: NDArray,
    source: object,
    config: FileConfig,
    axes: Sequence[str] = (),
    labels: Sequence[Sequence[str] | None] = (),
) -> Table:
    """`array` as a Table, without a copy if it holds floats in the default order.

    Args:
        axes: The kind of each axis, in place of `config.axes`.
        labels: For each axis, the names of its entries or None.
    """
    if array.dtype.names:
        from nisrun.io.dataframes import convert_records

        return convert_records(array, str(source), config)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{source} holds {array.dtype.name} values, not real numbers.")
    axes = axes or config.axes
    indices = resolve_axes(source, array.shape, axes, config)
    labels = labels or [None] * array.ndim
    levels = [labels[i] or list_numbers(array.shape[i]) for i in indices["channel"]]
    order = [index for group in indices.values() for index in group]
    values = convert_to_floats(array).transpose(order).reshape(-1, math.prod(map(len, levels)))
    table = Table(values, levels[0] if len(levels) == 1 else (), source=str(source))
    if len(levels) > 1:
        table.names = tuple(map(".".join, product(*levels)))
        table.parts = {i: str(i // len(levels[-1])) for i in range(len(table.names))}
    table.named = any(labels[i] for i in indices["channel"])
    if indices["trajectory"]:
        length = array.shape[indices["time"][0]]
        table.lengths = [length] * (len(values) // length)
    table.axes_assumed = not axes
    return table


def _standardize(x: Floats) -> Floats:
    """The channels (last axis) that vary and are mostly present, with 0 for missing values."""
    flat = x.reshape(-1, x.shape[-1]).astype(np.float64)
    flat[~np.isfinite(flat)] = np.nan
    flat = flat[
        :, (np.isnan(flat).mean(axis=0) < 0.5) & (np.fmax.reduce(flat) > np.fmin.reduce(flat))
    ]
    if flat.size:
        flat = np.nan_to_num((flat - np.nanmean(flat, axis=0)) / np.nanstd(flat, axis=0))
    return flat.reshape(*x.shape[:-1], flat.shape[1])


def _autocorrelate(z: Floats, axis: int) -> float:
    z = np.moveaxis(z - z.mean(axis=axis, keepdims=True), axis, 0)
    return float((z[1:] * z[:-1]).mean() / max(float((z**2).mean()), 1e-12))


def _score_last_axis(x: Floats) -> float:
    """The autocorrelation along the last axis of [trajectory, time, channel], if it is time."""
    _, row_count, column_count = x.shape
    if row_count < 3 or column_count < max(MIN_TIME_LENGTH, row_count / 5):
        return 0.0
    z = _standardize(x[:10, :SAMPLE_SIZE, : 2 * SAMPLE_SIZE])
    if z.shape[2] < MIN_TIME_LENGTH:
        return 0.0
    across = _autocorrelate(z, 2)
    chance = 5 / math.sqrt(z.shape[2] * min(row_count - 1, 4) * len(z))
    is_wide = z.shape[2] > 5 * row_count
    is_time = across > max(0.15 if is_wide else 0.4, chance)
    return across if is_time and (is_wide or across > abs(_autocorrelate(z, 1)) + 0.2) else 0.0


def _score_first_axis(x: Floats) -> float:
    """The autocorrelation along the trajectories, if it has smaller steps than the time axis."""
    if (
        len(x) < MIN_TIME_LENGTH
        or x.shape[1] < 2
        or not (z := _standardize(x[:SAMPLE_SIZE, :50, :20])).size
    ):
        return 0.0
    first, second = (np.mean(np.diff(z, axis=axis) ** 2) for axis in (0, 1))
    correlation = _autocorrelate(z, 0)
    return correlation if first < 0.7 * second and correlation > 0.3 else 0.0


def check_time_axis(table: Table) -> None:
    """Raise a DataError if time evidently runs along another axis than the default one."""
    x = table.values.reshape(-1, *table.shape[-2:])
    default = DEFAULT_AXES[len(table.shape)]
    first, last = _score_first_axis(x), _score_last_axis(x)
    if first > last:
        remedy = (
            "sim.axes=[time,channel,channel] for one system, "
            "sim.axes=[time,trajectory,channel] for separate trajectories"
        )
    elif last:
        remedy = format_option("axes", [*default[:-2], "channel", "time"])
    else:
        return
    raise DataError(
        f"{table.source} ({format_shape(table.shape)}) is autocorrelated along its "
        f"{'first' if first > last else 'last'} axis, which looks like time: transpose it, or add "
        f"{remedy}, or {format_option('axes', default)} if it is right."
    )
