"""pandas and polars DataFrames and Parquet files: columns of numbers, dates, ids and text."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.messages import import_extra
from nisrun.io.table import INDEX, MISSING, Table, list_numbers
from nisrun.preprocessing.names import match_pattern, normalize_text
from nisrun.preprocessing.notes import format_option
from nisrun.preprocessing.recording import Floats

DATE = r"(?i)\d+[-/:]\d|\d+\.\d+\.\d{2}(\d\d)?(\s|$)|\d+[ -][a-z]{3}|[a-z]{3,9}[ -]\d+,? ?\d{3}"
NUMBER_LIKE = r"\W*\d[^A-Za-z]*(\s*\w{1,3})?$"
SAMPLE_ROWS = 1000


def _convert_to_seconds(stamps: pd.Series) -> Floats:
    if stamps.dtype.kind == "M":
        stamps = stamps - pd.Timestamp(0, tz=stamps.dt.tz)
    return stamps.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _count_irregularities(seconds: Floats) -> tuple[int, int]:
    """The counts of unparsed dates and of uneven steps."""
    steps = np.diff(seconds[~np.isnan(seconds)])
    steps = steps[steps != 0]
    uneven = np.abs(steps / np.median(steps) - 1) > 0.5 if len(steps) else steps
    return int(np.isnan(seconds).sum()), int(uneven.sum())


def _parse_dates(text: pd.Series) -> Floats | None:
    """Seconds. Only steps matter, so day and month take the order that makes them most even."""
    present = text[text != ""].head(SAMPLE_ROWS)
    if present.empty or present.str.match(DATE).mean() < 0.5:
        return None
    if present.str.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?").mean() > 0.5:
        parts = text.str.replace(",", ".").str.split(":", expand=True)
        numbers = parts.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)
        return numbers @ (3600 / 60.0 ** np.arange(numbers.shape[1]))

    def parse(pattern: str, dayfirst: bool = False) -> Floats:
        stamps = pd.to_datetime(text, format=pattern, dayfirst=dayfirst, utc=True, errors="coerce")
        return _convert_to_seconds(stamps)

    first = present.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        if first[:4].isdigit() and np.isnan(best := parse("ISO8601")).sum() == (text == "").sum():
            return best
        parsed = [
            parse(guess_datetime_format(first, dayfirst=d) or "mixed", d) for d in (False, True)
        ]
    best = min(parsed, key=_count_irregularities)
    return best if np.isfinite(best).any() else None


def _parse_numbers(text: pd.Series, decimal: str) -> Floats:
    """The numbers in a column that pandas left as text, for a few cells or for their spelling."""
    marks = str.maketrans({"−": "-"} | ({",": ".", ".": ","} if decimal == "," else {}))
    cells = text.str.lower().str.translate(marks).replace({"true": "1", "false": "0"})
    return pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def _add_column(
    table: Table, index: int, column: pd.Series, config: FileConfig, decimal: str
) -> None:
    """Store a column that is not plain numbers in `table.values`, `texts`, `dates` or `errors`."""
    name = table.names[index]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "mM":
        table.dates[index] = _convert_to_seconds(column)
        return
    if column.dtype.kind == "c":
        raise DataError(f"Column {name} of {table.source} is complex: give its parts as channels.")
    codes, text = _factorize_text(column)
    text = text.mask(text.str.casefold().isin(MISSING | {m.casefold() for m in config.missing}), "")
    present, numbers = (text != "").to_numpy(), _parse_numbers(text, decimal)
    table.values[:, index] = numbers[codes]
    invalid, expected = np.isnan(numbers) & present, "a plain number"
    if not invalid.any():
        return
    table.texts[index] = text.to_numpy(str)[codes]
    if invalid.sum() > present.sum() / 2 and (dates := _parse_dates(text)) is not None:
        table.dates[index] = dates[codes]
        invalid, expected = np.isnan(dates) & present, "a date like the others"
    elif (text.str.match(NUMBER_LIKE) | ~invalid)[present].to_numpy().mean() < 0.3:
        return
    if invalid.any():
        row = int(invalid[codes].argmax())
        cell = str(table.texts[index][row])
        remedy = f"correct it, add {format_option('missing', cell)} if it marks a missing value"
        if invalid.sum() > 2 and index not in table.dates:
            remedy = "save numbers without thousands separators, brackets or units"
        table.errors[index] = (
            f"{table.source} has {cell!r:.40} in column {name}, row {row + 1} of the data, which "
            f"is not {expected}: {remedy}, or add {format_option('drop', name)}."
        )


def _factorize_text(column: pd.Series) -> tuple[NDArray, pd.Series]:
    """[row], an index into the distinct cells; and those as text, "" for a missing one."""
    codes, cells = pd.factorize(column)
    return codes, pd.Series([*(normalize_text(str(cell)) for cell in cells), ""], dtype=object)


def normalize_names(names: Sequence[str]) -> list[str]:
    """An empty name is INDEX in the first column, and else the column's number."""
    return [normalize_text(name) or (str(i + 1) if i else INDEX) for i, name in enumerate(names)]


def find_id_columns(names: Sequence[str], config: FileConfig) -> list[int]:
    return [index for pattern in config.id_columns for index in match_pattern(pattern, names)]


def convert_columns(
    frame: pd.DataFrame, names: Sequence[str], source: str, config: FileConfig, decimal: str = "."
) -> Table:
    """The columns of `frame` under `names`, or numbered if that is empty. Its index is ignored."""
    dtypes = frame.dtypes.tolist()
    others = [i for i, dtype in enumerate(dtypes) if dtype.kind not in "biuf"]
    distinct = set(dtypes)
    is_single = {dtype.itemsize for dtype in distinct if dtype.kind == "f"} == {4}
    is_single &= not any(dtype.kind in "iu" and dtype.itemsize > 2 for dtype in distinct)
    precision = np.float32 if is_single else np.float64
    if others:
        values = np.full(frame.shape, np.nan, precision, "F")
        plain = sorted(set(range(len(dtypes))) - set(others))
        values[:, plain] = frame.iloc[:, plain].to_numpy(precision, na_value=np.nan)
    else:
        values = frame.to_numpy(precision)
    table = Table(values, names, source=source, axes_assumed=not config.axes)
    for index in others:
        _add_column(table, index, frame.iloc[:, index], config, decimal)
    for index in find_id_columns(table.names, config):
        column = frame.iloc[:, index]
        codes, text = _factorize_text(column)
        text = text.str.removesuffix(".0") if column.dtype.kind == "f" else text
        table.texts[index] = text.to_numpy(str)[codes]
    if table.names[0] == INDEX:
        table.auxiliary[0] = INDEX
    return table


def convert_dataframe(frame: pd.DataFrame, source: str, config: FileConfig) -> Table:
    """A DataFrame, whose index may give times and ids but never a channel."""
    if frame.empty:
        raise DataError(f"{source} is empty.")
    if is_transposed(source, config):
        frame = frame.T.reset_index(drop=True)
    columns: Any = frame.columns
    while columns.nlevels > 2 and columns.get_level_values(0).nunique() == 1:
        columns = columns.droplevel(0)  # such as DeepLabCut's scorer
    names = [".".join(map(str, c)).strip(".") if isinstance(c, tuple) else str(c) for c in columns]
    named = not isinstance(columns, pd.RangeIndex)
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return convert_columns(frame, normalize_names(names) if named else (), source, config)
    names = normalize_names(names) if named else list_numbers(len(names))
    levels = [INDEX if name is None else str(name) for name in frame.index.names]
    parts = [frame.reset_index(drop=True), frame.index.to_frame(index=False)]
    table = convert_columns(
        pd.concat(parts, axis=1, ignore_index=True), names + levels, source, config
    )
    table.named = named
    table.auxiliary |= dict.fromkeys(range(len(names), len(table.names)), INDEX)
    return table


def is_transposed(source: object, config: FileConfig) -> bool:
    """Whether `config.axes` says that a 2-D table has its channels in rows."""
    if config.axes not in ((), ("time", "channel"), ("channel", "time")):
        raise DataError(
            f"{source} is a table, so {format_option('axes', config.axes)} does not fit it: give "
            "[time,channel] or [channel,time], and sim.trajectory or sim.agent for a long table."
        )
    return config.axes == ("channel", "time")


def convert_records(array: NDArray, source: str, config: FileConfig) -> Table:
    columns = {name: array[name].ravel() for name in array.dtype.names or ()}
    columns = {name: c.astype(str) if c.dtype.kind == "S" else c for name, c in columns.items()}
    return convert_dataframe(pd.DataFrame(columns), source, config)


def convert_polars(frame: Any) -> pd.DataFrame:
    """Column by column, since polars's own conversion needs pyarrow."""
    frame = frame.collect() if hasattr(frame, "collect") else frame
    return pd.DataFrame({column.name: column.to_numpy() for column in frame.get_columns()})


def read_parquet(path: Path, config: FileConfig) -> Table:
    import_extra("pyarrow", "tables")
    return convert_dataframe(pd.read_parquet(path), str(path), config)
