"""Neurodata Without Borders files, through pynwb."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.axes import convert_array, resolve_axes
from nisrun.io.messages import import_extra
from nisrun.io.table import Table, check_size
from nisrun.io.variables import Variable, join_columns, read_variables


def _convert_series(series: Any, path: Path, config: FileConfig) -> Table:
    """A TimeSeries in its stated unit, with its electrodes' or regions' ids as names."""
    axes = ["time", *["channel"] * (series.data.ndim - 1)]
    resolve_axes(path, series.data.shape, axes, config)
    table = convert_array(series.get_data_in_units(), path, config, axes)
    region = getattr(series, "electrodes", None) or getattr(series, "rois", None)
    if region is not None and len(region.data) == len(table.names):
        table = Table(table.values, [str(i) for i in region.table.id[:][region.data[:]]])
    elif hasattr(series, "reference_frame") and len(table.names) <= 3:
        table = Table(table.values, list("xyz"[: len(table.names)]))
        if getattr(series, "confidence", None) is not None:
            table = Table(np.c_[table.values, series.confidence[:]], [*table.names, "confidence"])
    table.times, table.time_unit = np.asarray(series.get_timestamps(), np.float64), "s"
    return table


def _convert_pose(points: list[Any], path: Path, config: FileConfig) -> Table:
    return join_columns(
        path, {point.name: _convert_series(point, path, config) for point in points}
    )


def _bin_spikes(units: Any, path: Path, config: FileConfig) -> Table:
    """Each unit's spike count in bins of `config.time_step` seconds."""
    if not config.time_step:
        raise DataError(f"{path} holds spike times: add sim.time_step=SECONDS, the width of a bin.")
    bins = [np.floor(times / config.time_step).astype(int) for times in units["spike_times"][:]]
    first, last = int(np.concatenate(bins).min()), int(np.concatenate(bins).max())
    check_size(path, last - first + 1, len(bins), config)
    counts = np.column_stack(
        [np.bincount(each - first, minlength=last - first + 1) for each in bins]
    )
    times = np.arange(first, last + 1) * config.time_step
    return Table(
        counts.astype(np.float32), [str(i) for i in units.id[:]], times=times, time_unit="s"
    )


def read_nwb(path: Path, config: FileConfig) -> Table:
    """A TimeSeries, the points of one pose, or the units, without the file's invalid times."""
    pynwb = import_extra("pynwb", "nwb")
    with warnings.catch_warnings(action="ignore"), pynwb.NWBHDF5IO(path, "r") as io:
        file, variables = io.read(), {}
        series = [item for item in file.objects.values() if isinstance(item, pynwb.TimeSeries)]
        for item in series:
            name = io.manager.get_builder(item).path.removeprefix("root/")
            if hasattr(item, "confidence"):  # one point of a pose
                points = [point for point in item.parent.children if point in series]
                load = partial(_convert_pose, points, path, config)
                variables[name.rpartition("/")[0]] = Variable(
                    (len(item.data), 2 * len(points)), load
                )
            else:
                load = partial(_convert_series, item, path, config)
                variables[name] = Variable(item.data.shape, load, item.data.dtype)
        if file.units is not None and "spike_times" in file.units.colnames:
            shape = (len(file.units.spike_times), len(file.units))
            variables["units"] = Variable(shape, partial(_bin_spikes, file.units, path, config))
        table = read_variables(path, variables, config, lambda variable: variable.load())
        table.only_channels = True
        if file.invalid_times is not None and (times := table.times) is not None:
            spans = zip(
                file.invalid_times.start_time[:], file.invalid_times.stop_time[:], strict=True
            )
            table.censored = np.any([(times >= start) & (times < stop) for start, stop in spans], 0)
    return table
