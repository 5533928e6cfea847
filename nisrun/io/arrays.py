"""NPY, NPZ, MAT and HDF5 files, and the named formats that are stored in them."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.data.folds import MAX_VALUES
from nisrun.io import eeg, matlab, tracks
from nisrun.io.axes import convert_array, resolve_axes
from nisrun.io.messages import translate_read_errors
from nisrun.io.registry import ARRAY_SUFFIXES, find_suffix
from nisrun.io.table import Table
from nisrun.io.time_index import TIME, get_seconds_per_unit
from nisrun.io.variables import Variable, choose_variables, read_variables
from nisrun.preprocessing.notes import format_shape


def _open_npy(file: IO[bytes]) -> Variable:
    is_version_1 = npy.read_magic(file) == (1, 0)
    shape, is_fortran, dtype = (
        npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    )(file)

    offset = file.tell()

    def load() -> NDArray:
        file.seek(offset)
        values = np.frombuffer(file.read(prod(shape) * dtype.itemsize), dtype)
        return values.reshape(shape, order="F" if is_fortran else "C")

    return Variable(shape, load, dtype)


def _list_hdf5_datasets(group: Any) -> Iterator[tuple[str, Variable]]:
    names: list[str] = []
    group.visit(names.append)
    for name in names:
        if getattr(item := group[name], "shape", None) is not None:
            yield name, Variable(item.shape, lambda item=item: item[()], item.dtype)  # type: ignore[misc]


def _open_variables(path: Path, stack: ExitStack) -> tuple[dict[str, Variable], Any]:
    """The arrays in `path`, and its h5py.File if it is an HDF5 file."""
    suffix = find_suffix(path)
    if suffix == ".npy":
        return {"": _open_npy(stack.enter_context(path.open("rb")))}, None
    if suffix == ".npz":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = {name: stack.enter_context(archive.open(name)) for name in archive.namelist()}
        return {name.removesuffix(".npy"): _open_npy(file) for name, file in members.items()}, None
    if suffix == ".mat" and (variables := matlab.load_v5_variables(path)) is not None:
        return variables, None
    import h5py

    file = stack.enter_context(h5py.File(path, "r", locking=False))
    is_matlab = suffix == ".mat" or any("MATLAB_class" in item.attrs for item in file.values())
    return dict(matlab.list_v73_variables(file) if is_matlab else _list_hdf5_datasets(file)), file


def check_value_count(last: Path, count: int) -> None:
    if count > MAX_VALUES:
        raise DataError(f"The files up to {last} hold more than {MAX_VALUES:,} values, the limit.")


def check_total_size(files: list[Path], config: FileConfig) -> None:
    """Refuse large array files by their headers, before any is hashed or loaded."""
    arrays, count = [path for path in files if find_suffix(path) in ARRAY_SUFFIXES], 0
    if sum(path.stat().st_size for path in arrays) <= MAX_VALUES:
        return
    for path in arrays:
        with translate_read_errors(path, f"a {path.suffix} file"), ExitStack() as stack:
            variables, _ = _open_variables(path, stack)
            sizes = {name: prod(variable.shape) for name, variable in variables.items()}
            chosen = choose_variables(path, variables, config) if config.variable else {}
        count += sum(sizes[n] for names in chosen.values() for n in names) or max(
            [0, *sizes.values()]
        )
        check_value_count(path, count)


def _convert_variable(path: Path, variable: Variable, config: FileConfig) -> Table:
    if variable.rank == 1 and len(config.axes) < 3:  # MATLAB stores a vector as 1 × n
        resolve_axes(path, (max(variable.shape),), (), config)
        return convert_array(variable.load().ravel(), path, config)
    if variable.rank == 3 and not config.axes and find_suffix(path) == ".mat":
        raise DataError(  # MATLAB's toolboxes agree on no order
            f"{path} has three axes ({format_shape(variable.shape)}): name them, as in "
            "sim.axes=[channel,time,trajectory] for EEGLAB's epochs."
        )
    resolve_axes(path, variable.shape, config.axes, config)
    return convert_array(variable.load(), path, config)


def read_array(path: Path, config: FileConfig) -> Table:
    """The array that `config.variable` names, or else a named format's data or the only matrix."""
    with ExitStack() as stack:
        variables, file = _open_variables(path, stack)
        table = None if config.variable else tracks.read_tracks(variables, file, config)
        if structure := eeg.find_fieldtrip_structure(path, variables, config):
            stack.close()
            table = eeg.read_fieldtrip(path, structure)
        if table and config.axes:
            raise DataError(f"sim.axes does not apply to {path}, whose format states its axes.")
        if table:
            return table
        table = read_variables(
            path, variables, config, lambda v: _convert_variable(path, v, config)
        )
        for name, variable in variables.items():
            is_time = TIME.fullmatch(name.casefold()) and variable.rank == 1 and config.time == ()
            if (
                is_time
                and variable.dtype.kind in "iuf"
                and prod(variable.shape) == len(table.values)
            ):
                scale = get_seconds_per_unit(name)
                table.times = variable.load().ravel().astype(np.float64) * (scale or 1)
                table.time_unit = "s" if scale else ""
        return table
