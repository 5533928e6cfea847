"""The tables of measures, and the warnings about their values."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nisrun.core.columns import COLUMNS, Column
from nisrun.core.types import Row
from nisrun.report.blocks import Section, Table
from nisrun.report.formatting import (
    MAX_TABLE_ROWS,
    MISSING,
    describe_truncation,
    format_number,
    format_setting,
)
from nisrun.report.rows import get_number, has_value, select_reported_rows
from nisrun.report.scales import sort_by_scale
from nisrun.storage.records import JobRecord

MAX_RELIABLE_NMAE = 0.3  # the papers' threshold
CAP_WARNING = (
    "* Some direction is deterministic, so its J is capped. The values marked * are bounds, "
    "not estimates."
)
NMAE_WARNING = (
    f"† nMAE is above {MAX_RELIABLE_NMAE}, where the papers call a result unreliable. Noisy "
    "recordings seldom get below that threshold, so the verdict uses skill kept instead."
)


def _is_capped(rows: Sequence[Row]) -> bool:
    return any(row["at_floor"] == 1 for row in rows)


def _exceeds_nmae_threshold(rows: Sequence[Row]) -> bool:
    return any(row["nmae"] > MAX_RELIABLE_NMAE for row in rows)


def list_warnings(rows: Sequence[Row]) -> list[str]:
    """The footnotes for the marks that `format_measure` puts on these summary rows."""
    applies = {CAP_WARNING: _is_capped(rows), NMAE_WARNING: _exceeds_nmae_threshold(rows)}
    return [warning for warning in applies if applies[warning]]


def _format_unique_values(rows: Sequence[Row], column: str) -> str:
    return ", ".join(dict.fromkeys(format_setting(row.get(column)) for row in rows))


def format_measure(seed_rows: Sequence[Row], name: str) -> str:
    """The mean of the registered column `name` over `seed_rows`, with any footnote mark."""
    column, values = COLUMNS[name], [get_number(row, name) for row in seed_rows]
    if isinstance(values[0], str):
        return _format_unique_values(seed_rows, name)
    text = format_number(float(np.mean(values)), column.number_format).rstrip(".")
    if text == MISSING:
        return text
    if column.shows_spread and len(values) > 1:
        text += f" ± {format_number(float(np.std(values, ddof=1)), column.number_format)}"
    if column.is_capped and _is_capped(seed_rows):
        text += "*"
    return f"{text}†" if name == "nmae" and _exceeds_nmae_threshold(seed_rows) else text


def _describe_units(columns: Sequence[Column]) -> str:
    labels_by_unit = defaultdict(list)
    for column in columns:
        labels_by_unit[column.unit].append(column.label)
    units = (f"{', '.join(labels)} in {unit}" for unit, labels in labels_by_unit.items() if unit)
    return f"All on held-out data. {'; '.join(units)}."


def build_measures_table(
    groups: Sequence[Sequence[Row]], keys: Sequence[str], highlighted_rows: Sequence[int] = ()
) -> Table:
    """One table row for each group of summary rows that differ only in their seed.

    Args:
        keys: The columns that identify a group. The fitted model follows them, and then each
            registered `in_report` column that has a value in some row.
    """
    shown = groups[:MAX_TABLE_ROWS]
    rows = [row for group in shown for row in group]
    headings = {key: key for key in keys}
    if any(has_value(row, "fitted_model") for row in rows):
        headings["fitted_model"] = "Fitted model"
    columns = [
        column
        for name, column in COLUMNS.items()
        if column.in_report and name not in headings and any(has_value(row, name) for row in rows)
    ]
    header, notes = list(headings.values()), [_describe_units(columns)]
    if has_seeds := any(len(group) > 1 for group in groups):
        header.append("Seeds")
        notes.append("± is the standard deviation over seeds.")
    cells = [
        [_format_unique_values(group, key) for key in headings]
        + ([str(len(group))] if has_seeds else [])
        + [format_measure(group, column.name) for column in columns]
        for group in shown
    ]
    return Table(
        header + [column.label for column in columns],
        cells,
        notes=notes + list_warnings(rows) + describe_truncation(len(groups)),
        text_column_count=len(headings),
        highlighted_rows=highlighted_rows,
    )


def build_measures_section(record: JobRecord) -> Section:
    """The measures at each scale of one job, with the reported scale highlighted."""
    rows, reported = sort_by_scale(record), select_reported_rows(record.tables["summary"])
    indices = [index for index, row in enumerate(rows) if any(row is each for each in reported)]
    keys = [key for key in ("condition", "q") if key in rows[0]]
    highlighted_rows = indices if len(rows) > len(reported) else []
    table = build_measures_table([[row] for row in rows], keys, highlighted_rows)
    return Section("Measures", tables=[table])
