"""Print the tables, verdicts and failures of results.h5."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from nisrun.cli.terminal import print_message
from nisrun.core.columns import COLUMNS, Column
from nisrun.core.types import Row
from nisrun.report.equation_text import format_equations
from nisrun.storage.files import open_hdf5
from nisrun.storage.results import is_report_current, read_table, register_stored_columns
from nisrun.storage.settings import SEARCHED_KEYS, get_setting_keys, group_by_setting

MAX_LINES, MAX_TRACEBACKS = 60, 3
MISSING = "-"
MEASURE_COLUMNS = ("measure", "value", "ci_low", "ci_high", "null_mean", "p_value", "unit")
STUDY_COLUMNS = {  # the labels and the values that each table shows
    "conditions": (("measure", "condition"), ("mean", "ci_low", "ci_high", "surrogate_mean")),
    "effects": (
        ("measure", "first", "second"),
        ("difference", "ci_low", "ci_high", "effect_size", "p_adjusted", "survives"),
    ),
    "reliability": (("measure", "condition"), ("icc", "ci_low", "ci_high", "correlation")),
    "changes": (
        ("subject", "condition", "trajectory"),
        ("frame", "delta_j_before", "delta_j_after", "p_adjusted", "changed"),
    ),
}


def _is_missing(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def _format_value(value: Any, number_format: str = "g") -> str:
    if _is_missing(value):
        return MISSING
    return format(value, number_format) if isinstance(value, float) else str(value)


def _format_cell(group: list[Row], column: Column) -> str:
    """The mean of a column over the seeds in `group`, or its distinct values if it is text."""
    values = [row[column.name] for row in group if not _is_missing(row[column.name])]
    if not values:
        return MISSING
    if isinstance(values[0], str):
        return "/".join(dict.fromkeys(values))
    mean = np.mean(values)
    text = format(round(mean) if column.number_format.endswith("d") else mean, column.number_format)
    if column.name == "delta_j" and len(values) == 1 and not _is_missing(group[0].get("ci_low")):
        text += f" ({group[0]['ci_low']:.3f} to {group[0]['ci_high']:.3f})"
    if column.shows_spread and len(values) > 1:
        text += f" ± {np.std(values, ddof=1):{column.number_format}}"
    return f"{text}*" if column.is_capped and any(row["at_floor"] == 1 for row in group) else text


def _create_table(labels: list[str], values: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0), show_edge=False)
    for heading in labels:
        table.add_column(heading)
    for heading in values:
        table.add_column(heading, justify="right")
    return table


def _print_summary(groups: list[list[Row]], keys: list[str]) -> None:
    rows = [row for group in groups for row in group]
    fitted_model = Column("fitted_model", "Fitted", in_terminal=True)
    columns = [
        column
        for name, column in ({fitted_model.name: fitted_model} | dict(COLUMNS)).items()
        if (column.in_terminal or name == fitted_model.name)
        and name not in keys
        and not all(_is_missing(row.get(name)) for row in rows)
    ]
    has_seeds = len(rows) > len(groups)
    table = _create_table(keys, [*(["seeds"] if has_seeds else []), *(c.label for c in columns)])
    for group in groups[:MAX_LINES]:
        table.add_row(
            *(_format_value(group[0][key]) for key in keys),
            *([str(len(group))] if has_seeds else []),
            *(_format_cell(group, column) for column in columns),
        )
    print_message(table)
    omitted = len(groups) - MAX_LINES
    suffix = f" {omitted} more rows are in the file." if omitted > 0 else ""
    print_message(f"EI is in nats and J in nats per dimension, on held-out data.{suffix}")
    if any(row["at_floor"] == 1 for row in rows):
        print_message(
            "* Some direction is deterministic, so its J is capped and these are only bounds."
        )


def _print_measures(rows: list[Row], varying_keys: list[str]) -> None:
    labels = [*(key for key in varying_keys if key in rows[0]), MEASURE_COLUMNS[0]]
    values = [n for n in MEASURE_COLUMNS[1:] if not all(_is_missing(row.get(n)) for row in rows)]
    table = _create_table(labels, values)
    for row in rows[:MAX_LINES]:
        table.add_row(
            *(_format_value(row[key]) for key in labels),
            *(_format_value(row[name], "#.3g") for name in values),
        )
    print_message(table)
    if tested := [row for row in rows[:MAX_LINES] if not _is_missing(row["p_value"])]:
        lower = dict.fromkeys(row["measure"] for row in tested if row.get("alternative") == "less")
        suffix = f" A low value is significant for {', '.join(lower)}." if lower else ""
        print_message(f"p_value is against surrogates without coupling, and uncorrected.{suffix}")
    incomplete = (row for row in rows[:MAX_LINES] if row.get("note") and _is_missing(row["ci_low"]))
    for note in dict.fromkeys(f"{row['measure']}: {row['note']}" for row in incomplete):
        print_message(note)


def _print_study_tables(tables: dict[str, list[Row]], varying_keys: list[str]) -> None:
    for name, (labels, values) in STUDY_COLUMNS.items():
        if rows := tables[name]:
            keys = [key for key in dict.fromkeys([*varying_keys, *labels]) if key in rows[0]]
            table = _create_table(keys, list(values))
            for row in rows[:MAX_LINES]:
                table.add_row(
                    *(Text(_format_value(row[key])) for key in keys),
                    *(_format_value(row[key], ".3g") for key in values),
                )
            print_message(table)
    notes = dict.fromkeys(row["note"] for row in tables["effects"][:MAX_LINES] if row["note"])
    for note in notes:
        if all(note != row["reason"] for row in tables["study"]):
            print_message(note)


def _format_setting(row: Row, keys: list[str]) -> str:
    return "".join(f"{k}={_format_value(row[k])} " for k in keys if not _is_missing(row.get(k)))


def print_results(output_directory: Path, job_ids: set[str] | None = None) -> None:
    """Print the results of `job_ids`, or of all jobs. Failures go to standard error."""
    path = output_directory / "results.h5"
    with open_hdf5(path) as file:
        register_stored_columns(file)
        names = "summary", "verdict", "contrast", "measures", "study"
        tables = {
            name: [r for r in read_table(file, name) if job_ids is None or r["run"] in job_ids]
            for name in (*names, *STUDY_COLUMNS)
        }
        rows, verdicts, contrasts, measures, studies = (tables[name] for name in names)
        superseded = read_table(file, "superseded")
        keys = get_setting_keys(rows, list(file.attrs["swept"]))
        runs = list(dict.fromkeys(row["run"] for row in rows if row["status"] == "ok"))
        notes = [n.decode() for run in runs[:MAX_LINES] for n in file["runs"][run].get("notes", ())]
        equations = {
            run: [read_table(file["runs"][run], name) for name in ("equations", "equation_fits")]
            for run in runs[:MAX_LINES]
            if "equation_fits" in file["runs"][run]
        }
        failures = [row for row in rows if row["status"] != "ok"]
        failures += [r for r in superseded if r["status"] != "ok" and r["run"] in (job_ids or ())]
        tracebacks = dict.fromkeys(
            b"\n".join(file.get(f"runs/{row['run']}/traceback", ())).decode()
            for row in failures[:MAX_LINES]
        )
    varying = [
        key
        for key in (*keys, "seed")
        if len({_format_value(row.get(key)) for row in (*rows, *failures)}) > 1
    ]
    for note in list(dict.fromkeys(notes))[:MAX_LINES]:
        print_message(note)
    if groups := group_by_setting(rows, keys):
        if len(runs) == 1:
            groups.sort(key=lambda group: (group[0].get("condition", ""), group[0]["q"]))
        searched = [key for key in SEARCHED_KEYS if not _is_missing(groups[0][0].get(key))]
        labels = [key for key in keys if key in (*varying, "sim", "model", "q")]
        _print_summary(groups, list(dict.fromkeys([*labels, *searched])))
    job_keys = [key for key in varying if key != "q"]
    if measures:
        _print_measures(measures, job_keys)
    contrast_runs = {row["run"] for row in contrasts}
    tables["conditions"] = [r for r in tables["conditions"] if r["run"] not in contrast_runs]
    if tables["conditions"]:
        print_message(
            "The values above pool all recordings. Those below are within each recording."
        )
    _print_study_tables(tables, [key for key in varying if key != "condition"])
    for row in [each for each in studies if each["run"] not in contrast_runs][:MAX_LINES]:
        print_message(f"{_format_setting(row, job_keys)}Study at q = {row['q']}. {row['reason']}")
    for row in verdicts[:MAX_LINES]:
        print_message(f"{_format_setting(row, job_keys)}Verdict: {row['verdict']}. {row['reason']}")
    for row in contrasts[:MAX_LINES]:
        print_message(f"{_format_setting(row, job_keys)}Contrast: {row['reason']}")
    for run, (terms, fits) in equations.items():
        setting = _format_setting(
            next(row for row in rows if row["run"] == run), varying if len(runs) > 1 else []
        )
        print_message(setting + format_equations(terms, fits))
    for traceback in list(filter(None, tracebacks))[:MAX_TRACEBACKS]:
        print_message(traceback, error=True)
    for row in failures[:MAX_LINES]:
        prefix = f"{_format_setting(row, varying)}failed" if varying else "Error"
        print_message(f"{prefix}: {row['error']}", error=True)
    if count := len({row["run"] for row in superseded if row["status"] == "ok"}):
        print_message(f"Results from earlier data or code, kept in /superseded: {count}.")
    report = output_directory / "report.html"
    print_message(
        f"Wrote {path} and {report}" if is_report_current(output_directory) else f"Wrote {path}"
    )
