"""What a reader returns: a source's raw values as rows and columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.data.folds import MAX_CHANNELS, MAX_VALUES
from nisrun.preprocessing.names import find_channel_indices, make_unique, match_pattern
from nisrun.preprocessing.notes import format_list, format_shape
from nisrun.preprocessing.recording import Floats, Mask

__all__ = ["Table", "find_channel_indices"]

INDEX = "(index)"  # the name of a row index that has none, as pandas and R write it
MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none"])


@dataclass
class Table:
    """Raw values with time along the rows. Only `values` is required.

    Attributes:
        values: [row, column], NaN where a value is missing. It is never written to.
        names: One for each column. Without them the columns are numbered from 1.
        time_step: The seconds between rows, if the format states them.
        times: [row], the time of each row in `time_unit` ("s", or empty if unknown).
        lengths: The row count of each trajectory, if the source has several.
        breaks: [row], the count of frames lost before each row; true for an unknown count.
        censored: [row], true for the rows to leave out.
        only_channels: Whether no column is to be taken for a time index, an id or a marker.
        auxiliary: By column, what it is if it is no channel by default, such as "a stimulus".
        parts: By column, a label that it shares with the other coordinates of its agent.
        positions: By name, the coordinates [3] of a sensor on the head.
        notes, warnings: Sentences about what was read, and about what was dropped or changed.
        texts: By column, the cells of ids and of columns that are not all numbers; "" if missing.
        dates: By column, dates or times of day in seconds.
        errors: By column, the error message to raise if the column is used.
        source, named, axes_assumed: The name in messages, whether `names` are the source's own,
            and whether the time axis was taken by default.
    """

    values: Floats
    names: Sequence[str] = ()
    time_step: float | None = None
    times: Floats | None = None
    time_unit: str = ""
    lengths: Sequence[int] = ()
    breaks: NDArray | None = None
    censored: Mask | None = None
    only_channels: bool = False
    auxiliary: dict[int, str] = field(default_factory=dict)
    parts: dict[int, str] = field(default_factory=dict)
    positions: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    texts: dict[int, NDArray[np.str_]] = field(default_factory=dict)
    dates: dict[int, Floats] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    source: str = ""
    named: bool = True
    axes_assumed: bool = False

    def __post_init__(self) -> None:
        self.values = convert_to_floats(self.values)
        if not len(self.names):
            self.names, self.named = list_numbers(self.values.shape[-1]), False
        self.names = tuple(self.names)
        if len(set(self.names)) < len(self.names):
            self.names = make_unique(self.names)
        if self.values.ndim != 2 or self.values.shape[1] != len(self.names):
            raise ValueError(f"{len(self.names)} names for values of shape {self.values.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        """[trajectory, time, column] if the trajectories are equally long, else [row, column]."""
        is_regular = len(set(self.lengths)) == 1
        return (
            (len(self.lengths), self.lengths[0], len(self.names))
            if is_regular
            else self.values.shape
        )

    def get_numbers(self, column: int) -> Floats:
        """A column of numbers or dates, in float64."""
        if column in self.errors:
            raise DataError(self.errors[column])
        return self.dates.get(column, self.values[:, column]).astype(np.float64)

    def get_cells(self, column: int) -> NDArray:
        return self.texts[column] if column in self.texts else self.get_numbers(column)

    def find_columns(
        self, patterns: Iterable[str], key: str, aliases: Sequence[str] = ()
    ) -> list[int]:
        """The columns that the `patterns` of sim.`key` match, by name or else by alias."""
        columns: list[int] = []
        for pattern in patterns:
            if not (found := match_pattern(pattern, self.names) or match_pattern(pattern, aliases)):
                raise DataError(
                    f"{self.source} has no column {pattern!r} for sim.{key}; "
                    f"it has {format_list(self.names, 12)}."
                )
            columns += found
        return list(dict.fromkeys(columns))


def convert_to_floats(array: NDArray) -> Floats:
    """float32 if `array` is, else float64, with NaN where it is masked. It may not be a copy."""
    array = np.asanyarray(array)
    dtype = np.float32 if array.dtype.kind == "f" and array.dtype.itemsize == 4 else np.float64
    floats: Any = array.astype(dtype, copy=False)
    return np.asarray(floats.filled(np.nan) if hasattr(floats, "filled") else floats)


def list_numbers(count: int) -> list[str]:
    return list(map(str, range(1, count + 1)))


def check_size(source: object, frame_count: int, channel_count: int, config: FileConfig) -> None:
    """Refuse data past the limits, before they are loaded."""
    if frame_count * channel_count > MAX_VALUES:
        raise DataError(
            f"{source} has {format_shape([frame_count, channel_count])} values; nisrun takes up to "
            f"{MAX_VALUES:,}."
        )
    if channel_count > MAX_CHANNELS + 1 and not (config.columns or config.drop):
        raise DataError(
            f"{source} has {channel_count:,} channels and nisrun takes up to {MAX_CHANNELS:,}: "
            "choose some with sim.columns, or add sim.axes=[channel,time] if channels are in rows."
        )
