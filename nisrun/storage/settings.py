"""The columns of the merged tables that identify a job's setting."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from nisrun.core.types import Row
from nisrun.storage.records import JobRecord

NOISES = ("sigma", "delta_max", "alpha")
CONFIG_GROUPS = ("sim", "model", "train")
LABELS = (*CONFIG_GROUPS, "p", "q", "seed", *NOISES)
SEARCHED_KEYS = ("lag", "history")  # "auto" or null in a config, and the chosen integer in a row
LABEL_KEYS = {"q", "seed", *(f"{group}.{name}" for group in ("noise", "sim") for name in NOISES)}


def flatten_config(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of `config`."""
    for name, value in config.items():
        if isinstance(value, dict):
            yield from flatten_config(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def find_swept_columns(records: list[JobRecord]) -> list[str]:
    """The config keys that vary, except those determined by the choice of sim, model and train.

    A key of SEARCHED_KEYS gives the column `<key>_setting` unless all of its values are integers.
    """
    overridden = {key for record in records for key in record.metadata["overridden"]}
    values: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    searched = set()
    for record in records:
        choices = tuple(record.tables["summary"][0][name] for name in CONFIG_GROUPS)
        for key, value in flatten_config(record.metadata["config"]):
            values[key, () if key in overridden else choices].add(repr(value))
            if key in SEARCHED_KEYS and not isinstance(value, int):
                searched.add(key)
    swept = {key: None for (key, _), distinct in values.items() if len(distinct) > 1}
    return [f"{key}_setting" if key in searched else key for key in swept if key not in LABEL_KEYS]


def label_rows(records: list[JobRecord], table: str, swept: list[str]) -> list[Row]:
    """The rows of `table` from all records, each with its job's setting and `run` id."""
    rows = []
    for record in records:
        if table not in record.tables:
            continue
        config = dict(flatten_config(record.metadata["config"]))
        config |= {f"{key}_setting": str(config.get(key) or "auto") for key in SEARCHED_KEYS}
        summary = record.tables["summary"][0]
        labels = {key: summary[key] for key in LABELS if key not in ("p", "q")}
        labels |= {key: config.get(key) for key in swept if key not in SEARCHED_KEYS}
        labels["run"] = record.metadata["id"]
        defaults = {
            key: config[key]
            for key in SEARCHED_KEYS
            if isinstance(config.get(key), int) and (table == "summary" or key in swept)
        }
        rows += [
            row | labels | {key: row.get(key, value) for key, value in defaults.items()}
            for row in record.tables[table]
        ]
    return rows


def group_by_setting(rows: list[Row], keys: list[str]) -> list[list[Row]]:
    """Group the successful rows by their values of `keys`."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["status"] == "ok":
            groups[repr([row.get(key) for key in keys])].append(row)
    return list(groups.values())


def get_setting_keys(rows: list[Row], swept: list[str]) -> list[str]:
    """The columns whose values are equal exactly for rows that differ only in their seed."""
    successes = [row for row in rows if row["status"] == "ok"]
    keys = [*(key for key in LABELS if key not in ("p", "seed")), *swept]
    keys += [key for key in SEARCHED_KEYS if len({str(row.get(key)) for row in successes}) > 1]
    if any(row.get("condition") for row in rows):
        keys.append("condition")
    if len({row["q_setting"] for row in rows}) > 1 and any(
        row["q_setting"] != str(row["q"]).removesuffix(".0") for row in successes
    ):
        keys.append("q_setting")
    return list(dict.fromkeys(keys))


def aggregate_over_seeds(rows: list[Row], keys: list[str], measure: str) -> list[Row]:
    """The mean, sample standard deviation and count of `measure` for each setting."""
    table = []
    for group in group_by_setting(rows, keys):
        values = np.array([row.get(measure) for row in group], dtype=float)
        deviation = values.std(ddof=1) if len(values) > 1 else np.nan
        statistics = {"mean": values.mean(), "std": deviation, "count": len(values)}
        table.append({key: group[0].get(key) for key in keys} | statistics)
    return table
