"""The choice among the arrays of a container file, by `sim.variable`."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.table import Table
from nisrun.preprocessing.names import compute_natural_key
from nisrun.preprocessing.notes import format_list, format_option, format_shape


class Variable(NamedTuple):
    """An array that is not loaded yet."""

    shape: tuple[int, ...]
    load: Callable[[], Any]
    dtype: np.dtype = np.dtype(np.float64)

    @property
    def rank(self) -> int:
        """The count of axes longer than 1; the fields of a record count as an axis."""
        return sum(size > 1 for size in self.shape) + bool(self.dtype.names)


def choose_variables(
    source: object, variables: dict[str, Variable], config: FileConfig
) -> dict[str, list[str]]:
    """For each name in `config.variable`, or else the only matrix: it, or the cells under it."""
    usable = {n: v for n, v in variables.items() if v.rank and not v.dtype.hasobject}
    usable = {name: v for name, v in usable.items() if v.dtype.kind in "biufcV"}
    matrices = [name for name, variable in usable.items() if variable.rank > 1]
    requested = [n if n in variables else n.strip("/").replace(".", "/") for n in config.variable]
    for name in requested or (() if matrices else variables):
        if name in variables and variables[name].dtype.hasobject:
            raise DataError(
                f"{source} holds Python objects, which nisrun never unpickles: save a plain array "
                "of numbers with numpy.save."
            )
    if not usable:
        raise DataError(f"{source} holds no array of numbers.")
    candidates = matrices or list(usable)
    longest = max(max(variable.shape) for variable in usable.values())
    if not requested and len(candidates) == 1 and max(usable[candidates[0]].shape) == longest:
        return {candidates[0]: candidates}
    by_size = sorted(usable, key=lambda name: -np.prod(usable[name].shape, dtype=float))
    listing = format_list((f"{name} ({format_shape(usable[name].shape)})" for name in by_size), 12)
    if not requested:
        cells = {re.sub(r"/\d+(?=/|$)", "", name, count=1) for name in candidates}
        is_cell = len(cells) == 1 and cells.isdisjoint(candidates)
        hint = f"; {format_option('variable', [*cells])} reads each cell as a trajectory"
        raise DataError(
            f"{source} holds several arrays, {listing}: add sim.variable=NAME, or a list of names "
            f"to join as columns{hint if is_cell else ''}."
        )
    chosen = {}
    for name in requested:
        cells = {n for n in usable if re.sub(r"/\d+(?=/|$)", "", n, count=1) == name}
        chosen[name] = [name] if name in usable else sorted(cells, key=compute_natural_key)
        if not chosen[name]:
            raise DataError(f"{source} has no array {name!r} for sim.variable; it has {listing}.")
    return chosen


def stack_trajectories(source: object, tables: list[Table]) -> Table:
    """The `tables` as the trajectories of one."""
    if len(tables) == 1:
        return tables[0]
    if len({table.names for table in tables}) > 1:
        raise DataError(
            f"The cells of {source} differ in their columns "
            f"({format_list(format_shape(table.shape) for table in tables)}): add "
            "sim.axes=[channel,time] if channels are in rows."
        )
    lengths = [length for table in tables for length in table.lengths or [len(table.values)]]
    return replace(tables[0], values=np.vstack([table.values for table in tables]), lengths=lengths)


def join_columns(source: object, tables: dict[str, Table]) -> Table:
    """The `tables` side by side, with columns named `variable.column`."""
    first, *others = tables.values()
    if not others:
        return first
    for other in others:
        same_rows = (len(other.values), other.lengths) == (len(first.values), first.lengths)
        if not (same_rows and np.array_equal(np.asarray(other.times), np.asarray(first.times))):
            raise DataError(
                f"{format_list(tables)} in {source} differ in length or time, so cannot be joined."
            )
    names = [
        variable if len(table.names) == 1 else f"{variable}.{name}"
        for variable, table in tables.items()
        for name in table.names
    ]
    values = np.hstack([table.values for table in tables.values()])
    return replace(first, values=values, names=names, named=True, parts={})


def read_variables(
    source: object,
    variables: dict[str, Variable],
    config: FileConfig,
    convert: Callable[[Variable], Table],
) -> Table:
    """One Table of the chosen `variables`, each loaded by `convert`."""
    chosen = choose_variables(source, variables, config)
    tables = {
        name: stack_trajectories(source, [convert(variables[cell]) for cell in cells])
        for name, cells in chosen.items()
    }
    table = join_columns(source, tables)
    used = {cell for cells in chosen.values() for cell in cells}
    if any(chosen):
        unread = [
            name for name, variable in variables.items() if variable.rank and name not in used
        ]
        rest = f", and not {format_list(unread)}" if unread else ""
        table.notes.append(f"Read the variable {format_list(chosen)}{rest}.")
    return table
