"""NetCDF files and xarray objects, with their dimensions' names and coordinates."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.axes import convert_array
from nisrun.io.messages import import_extra
from nisrun.io.table import Table
from nisrun.io.time_index import FRAME, TIME, WEAK_TIME, get_seconds_per_unit
from nisrun.io.variables import Variable, read_variables
from nisrun.preprocessing.notes import format_list

TRAJECTORY_DIMENSIONS = ("trajectory", "trial", "epoch", "run", "session", "subject", "member")
DEFAULT_FILL_VALUE = 9.969209968386869e36  # of unwritten floats, which xarray does not mask


def _classify_dimensions(array: Any, source: object) -> list[str]:
    """The kind of each dimension by its name or dates; empty for xarray's default names."""
    names = [str(name).casefold() for name in array.dims]
    if len(names) == 1 or all(name.startswith("dim_") for name in names):
        return []
    times = [i for i, name in enumerate(array.dims) if array[name].dtype.kind in "mM"]
    for pattern in (TIME, FRAME, WEAK_TIME):
        times = times or [i for i, name in enumerate(names) if pattern.fullmatch(name.rstrip("s"))]
    if len(times) != 1:
        raise DataError(
            f"{source} has the dimensions {format_list(array.dims)}: add sim.axes=[...] with time, "
            "channel or trajectory for each of them."
        )
    kinds = ["trajectory" if n.rstrip("s") in TRAJECTORY_DIMENSIONS else "channel" for n in names]
    kinds[times[0]] = "time"
    return kinds


def _convert_data_array(array: Any, source: object, config: FileConfig) -> Table:
    axes = (config.axes if array.ndim > 1 else ()) or _classify_dimensions(array, source)
    labels = [
        array[name].to_numpy().astype(str).tolist() if name in array.coords else None
        for name in array.dims
    ]
    values = array.to_numpy()
    if values.dtype.kind == "f" and (values == DEFAULT_FILL_VALUE).any():
        values = np.where(values == DEFAULT_FILL_VALUE, np.nan, values)
    table = convert_array(values, source, config, axes, labels)
    table.only_channels = True
    dimension = array.dims[axes.index("time") if axes else max(array.ndim - 2, 0)]
    if dimension in array.coords and array[dimension].dtype.kind not in "SU":
        index, scale = array.indexes[dimension], 1.0
        if index.dtype.kind in "iuf":
            times = index.to_numpy(np.float64)
            scale = get_seconds_per_unit(f"({array[dimension].attrs.get('units', '')})")
        else:
            times = (index - index[0]).total_seconds().to_numpy()
        table.times = np.tile(times * (scale or 1), len(table.lengths) or 1)
        table.time_unit = "s" if scale else ""
    return table


def convert_xarray(item: Any, source: object, config: FileConfig) -> Table:
    """A DataArray, or a variable of a Dataset or DataTree; 1-D variables are joined by default."""
    if not hasattr(item, "data_vars"):
        return _convert_data_array(item, source, config)
    arrays = {
        f"{getattr(group, 'path', '')}/{name}".lstrip("/"): array
        for group in getattr(item, "subtree", [item])
        for name, array in group.data_vars.items()
        if array.ndim
    }
    dimensions = {array.dims for array in arrays.values()}
    if not config.variable and len(dimensions) == 1 and len(dimensions.pop()) == 1:
        config = config.model_copy(update={"variable": tuple(arrays)})
    variables = {
        name: Variable(
            array.shape, partial(_convert_data_array, array, source, config), array.dtype
        )
        for name, array in arrays.items()
    }
    return read_variables(source, variables, config, lambda variable: variable.load())


def read_netcdf(path: Path, config: FileConfig) -> Table:
    import_extra("netCDF4", "netcdf")
    xarray = import_extra("xarray", "netcdf")
    with (
        warnings.catch_warnings(action="ignore"),
        xarray.open_datatree(path, engine="netcdf4", decode_coords="all") as tree,
    ):
        return convert_xarray(tree, path, config)
