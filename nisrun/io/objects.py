"""Objects in memory as Tables. Their libraries are recognised without being imported."""

from typing import Any

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.axes import convert_array
from nisrun.io.eeg import convert_mne
from nisrun.io.netcdf import convert_xarray
from nisrun.io.table import Table


def count_dimensions(item: Any) -> int:
    """2 or more if `item` is a whole recording, and not one frame or one value."""
    if isinstance(item, list | tuple):
        return 1 + (count_dimensions(item[0]) if item else 0)
    is_recording = any(hasattr(item, name) for name in ("columns", "ch_names", "data_vars"))
    return 2 if is_recording else int(getattr(item, "ndim", 0))


def convert_object(item: Any, source: str, config: FileConfig) -> tuple[Table, tuple[str, ...]]:
    """`item` as a Table, and the format options that apply to it."""
    libraries = {each.__module__.partition(".")[0] for each in type(item).__mro__}
    if "mne" in libraries and hasattr(item, "annotations"):
        return convert_mne(item, source, config), ()
    if "xarray" in libraries:
        options = ("axes", "variable") if hasattr(item, "data_vars") else ("axes",)
        return convert_xarray(item, source, config), options
    if libraries & {"pandas", "polars"} and hasattr(type(item), "columns"):
        from nisrun.io import dataframes

        frame = dataframes.convert_polars(item) if "polars" in libraries else item
        return dataframes.convert_dataframe(frame, source, config), ("axes",)
    try:
        array = np.ma.asanyarray(item) if isinstance(item, list | tuple) else item
        array = np.asanyarray(array.toarray() if hasattr(array, "toarray") else array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"{source} is not a rectangular array of numbers ({error!s:.80})."
        ) from None
    table = convert_array(array, source, config)
    table.only_channels = not table.named
    return table, ("axes",)
