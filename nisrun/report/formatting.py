"""Numbers, settings and truncated lists as text."""

import math
from collections.abc import Iterable
from typing import Any

from nisrun.core.columns import COLUMNS
from nisrun.core.types import Row

MAX_TABLE_ROWS = 100
MISSING = "–"
FORMAT1_CONFIDENCE = 0.95  # format 1 does not store `scan.confidence`


def format_number(value: float, number_format: str = ".3f") -> str:
    """`value` with a typographic minus sign and no negative zero; a dash for NaN."""
    return MISSING if math.isnan(value) else f"{value:z{number_format}}".replace("-", "−")


def format_interval(row: Row) -> str:
    """The columns `ci_low` and `ci_high` of `row`; a dash if either is NaN."""
    bounds = [format_number(row[column]) for column in ("ci_low", "ci_high")]
    return MISSING if MISSING in bounds else " to ".join(bounds)


def format_p_value(row: Row) -> str:
    return format_number(row["p_value"], ".2g")


def format_share(share: float) -> str:
    """A configured share as an unrounded percentage, such as "97.5%"."""
    return f"{share * 100:g}%"


def format_confidence(config: dict[str, Any]) -> str:
    """The confidence level of a job's intervals, such as "95%"."""
    return format_share(config["scan"].get("confidence", FORMAT1_CONFIDENCE))


def format_setting(value: object) -> str:
    """The value of a setting; a dash for None, NaN and the empty string."""
    if isinstance(value, float) and not math.isnan(value):
        return f"{value:.12g}"
    return MISSING if isinstance(value, float) or value in ("", None) else str(value)


def format_key(column: str) -> str:
    """The config key of a summary column, such as `q` for `q_setting`."""
    return column.removesuffix("_setting")


def format_overrides(row: Row, columns: Iterable[str]) -> str:
    """The `columns` that apply to `row`, as `key=value` overrides."""
    values = {format_key(column): format_setting(row.get(column)) for column in columns}
    return " ".join(f"{key}={value}" for key, value in values.items() if value != MISSING)


def describe_truncation(count: int, max_count: int = MAX_TABLE_ROWS) -> list[str]:
    """The note for a list of `count` items truncated to `max_count`; empty if all are shown."""
    return [f"The first {max_count} of {count:,} are shown."] if count > max_count else []


def list_unique(texts: Iterable[str], max_count: int = 20) -> list[str]:
    """The unique `texts` in order, truncated to `max_count` with a note."""
    unique = list(dict.fromkeys(texts))
    return unique[:max_count] + describe_truncation(len(unique), max_count)


def get_measure_label(measure: str) -> str:
    """The label of the registered column `measure`, or else its name."""
    if measure in COLUMNS:
        return COLUMNS[measure].label
    return "Autocorrelation" if measure == "autocorrelation" else measure
