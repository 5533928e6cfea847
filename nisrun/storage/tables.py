"""Rows as compound datasets of numbers and fixed-width UTF-8 strings, which any language reads."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nisrun.core.columns import COLUMNS
from nisrun.core.text import escape_text
from nisrun.core.types import Row

if TYPE_CHECKING:
    import pandas as pd


def encode_strings(texts: Iterable[str]) -> NDArray:
    encoded = [escape_text(text).encode() for text in texts]
    width = max([1, *map(len, encoded)])
    return np.array(encoded, dtype=h5py.string_dtype("utf-8", width))


def _format_value(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _encode_column(values: list[Any]) -> NDArray:
    """Flags become 0 and 1, and None becomes NaN or "". Numbers that overflow become text."""
    with suppress(OverflowError):
        if all(isinstance(value, Integral | np.bool_) for value in values):
            return np.array(values, dtype=np.int64)
        if all(value is None or isinstance(value, Real | np.bool_) for value in values):
            return np.array(values, dtype=np.float64)
    return encode_strings(map(_format_value, values))


def to_table(rows: Sequence[Row], leading_columns: Sequence[str] = ()) -> NDArray:
    """A structured array with `leading_columns`, and then every other key of the rows."""
    names = dict.fromkeys([*leading_columns, *(name for row in rows for name in row)])
    columns = {name: _encode_column([row.get(name) for row in rows]) for name in names}
    table = np.empty(len(rows), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        table[name] = column
    return table


def to_rows(table: h5py.Dataset) -> list[Row]:
    values = table[:]
    return [
        {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in zip(values.dtype.names, row, strict=True)
        }
        for row in values.tolist()
    ]


def to_frame(rows: Sequence[Row]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows)
    flags = [name for name, column in COLUMNS.items() if column.is_flag and name in frame]
    frame = frame.assign(**{name: frame[name] == 1 for name in flags if name != "changed"})
    return frame.astype({"changed": "boolean"}) if "changed" in frame else frame  # NA if untested
