"""Access to result rows, whose columns depend on the analysis and on the file format."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nisrun.core.types import Row
from nisrun.storage.records import JobRecord

FORMAT1_MIN_SKILL = 0.005  # below this micro skill, format 1 stores a skill kept of 1


def get_number(row: Row, column: str) -> float:
    """The value of a numeric `column`; NaN if `row` lacks it."""
    value = row.get(column)
    return math.nan if value is None else value


def has_value(row: Row, column: str) -> bool:
    """Whether `column` applies to `row`: it is present, and neither NaN nor empty."""
    value = get_number(row, column)
    return bool(value) if isinstance(value, str) else not math.isnan(value)


def mask_undefined_ratios(row: Row) -> Row:
    """A summary `row` with NaN for skill kept where the micro model has no skill to divide by."""
    if not get_number(row, "skill_micro") < FORMAT1_MIN_SKILL:
        return row
    return row | dict.fromkeys({"skill_kept", "skill_kept_validation"} & set(row), math.nan)


def normalize_record(record: JobRecord) -> JobRecord:
    """A shallow copy of `record` without empty tables and undefined ratios."""
    tables = {name: rows for name, rows in record.tables.items() if rows}
    summary = [mask_undefined_ratios(row) for row in tables["summary"]]
    return replace(record, tables=tables | {"summary": summary})


def select_reported_rows(rows: Sequence[Row]) -> list[Row]:
    """The summary row of the requested or chosen scale, for each job and condition."""
    first_rows: dict[tuple[object, object], Row] = {}
    for row in rows:
        first_rows.setdefault((row.get("run"), row.get("condition")), row)
    return list(first_rows.values())


def get_verdict(record: JobRecord) -> Row:
    """The verdict row of a scan; empty for any other analysis."""
    return record.tables.get("verdict", [{}])[0]


def get_lag(record: JobRecord) -> int:
    """The lag of the reported model, in frames. Format 1 has it in the config only."""
    return int(record.tables["summary"][0].get("lag", record.metadata["config"]["lag"]))


def get_seconds_per_frame(verdict: Row) -> float | None:
    """The time step of a scan's data, or None if it is not known in seconds."""
    is_known = verdict.get("time_unit") == "s" and has_value(verdict, "time_step")
    return verdict["time_step"] if is_known else None


def get_required_share(record: JobRecord) -> float:
    """The share of the micro model's skill that a scale must keep."""
    return record.metadata["config"]["scan"]["skill_kept"]


def get_constraint_column(record: JobRecord) -> str:
    """The summary column that a scale must keep.

    Without a verdict, it is the collective skill wherever that was measured.
    """
    if verdict := get_verdict(record):
        is_collective = verdict.get("constraint") == "collective"
    else:
        is_collective = has_value(record.tables["summary"][0], "collective_gain")
    return "collective_skill_kept" if is_collective else "skill_kept"
