"""The panel of `measures.compare`: each measure beside its null, and why they may disagree."""

import numpy as np

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, render_chart, set_integer_ticks
from nisrun.report.formatting import (
    MISSING,
    format_confidence,
    format_interval,
    format_number,
    format_p_value,
    get_measure_label,
)
from nisrun.report.rows import has_value
from nisrun.storage.records import JobRecord

DISAGREEMENT = (
    "The measures answer different questions, so they can disagree with each other and with ΔJ. "
    "Ψ and dynamical dependence judge the learned macro variables, on held-out data; ΦID reads "
    "only pairs of channels; ΔΓ and CE 2.0 read the dynamics of all channels. Ψ, ΦID synergy and "
    "ΔΓ are positive even for uncoupled channels, so read each value against its null mean, "
    "not against 0."
)
TEST_NOTE = (
    "The null is that of surrogates in which each channel keeps its own dynamics and loses its "
    "coupling. The p-values are not corrected for multiple comparisons."
)
NO_TEST_NOTE = "No null was computed; scan.surrogates=99 adds one."
OUTCOMES = {"greater": "above null", "less": "below null", "two-sided": "differs from null"}


def _get_label(row: Row) -> str:
    label = get_measure_label(row["measure"])
    return f"{label} ({row['condition']})" if row.get("condition") else label


def _describe_outcome(row: Row, alpha: float) -> str:
    if not has_value(row, "value"):
        return "no value"
    if not has_value(row, "p_value"):
        return MISSING
    outcome = OUTCOMES[row.get("alternative") or "two-sided"]
    return outcome if row["p_value"] <= alpha else "not significant"


def _list_explanations(rows: list[Row]) -> list[list[str]]:
    cells = ((_get_label(row), row.get("description", ""), row.get("note", "")) for row in rows)
    return [list(texts) for texts in cells if any(texts[1:])]


def _build_scale_charts(record: JobRecord) -> list[Chart]:
    """The curves behind the values of `svd` and `ce2`, where the record has them."""
    charts, arrays = [], record.arrays
    curves = []
    if "svd_curve" in arrays:
        ranks = np.arange(1, len(arrays["svd_curve"]) + 1)
        curves.append(("ΔΓ at each rank", "Modes kept", "ΔΓ", ranks, arrays["svd_curve"]))
    if "ce2_primitives" in arrays:
        sizes, values = arrays["ce2_partitions"].max(1) + 1, arrays["ce2_primitives"]
        curves.append(("CE 2.0 at each scale", "States", "Determinism − degeneracy", sizes, values))
    for title, x_label, y_label, x, y in curves:
        axes = create_axes(x_label, y_label)
        axes.plot(x, y, marker="o" if len(x) <= 32 else "")
        set_integer_ticks(axes)
        charts.append(render_chart(axes, title))
    return charts


def build_comparison_section(record: JobRecord) -> Section:
    """The record's `measures` table, with the significant rows highlighted."""
    config, rows = record.metadata["config"], record.tables["measures"]
    alpha, confidence = config["scan"].get("alpha", 0.05), format_confidence(config)
    header = ["Measure", "Unit", "Value", f"{confidence} interval", "Null mean", "p-value"]
    cells = [
        [
            _get_label(row),
            row["unit"],
            format_number(row["value"]),
            format_interval(row),
            format_number(row["null_mean"]),
            format_p_value(row),
            _describe_outcome(row, alpha),
        ]
        for row in rows
    ]
    is_tested = any(has_value(row, "p_value") for row in rows)
    tables = [
        Table(
            [*header, f"Test at {alpha:g}"],
            cells,
            notes=[TEST_NOTE if is_tested else NO_TEST_NOTE],
            text_column_count=2,
            highlighted_rows=[index for index, row in enumerate(rows) if row["p_value"] <= alpha],
        )
    ]
    if explanations := _list_explanations(rows):
        tables.append(Table(["Measure", "Meaning", "Note"], explanations, text_column_count=3))
    charts = _build_scale_charts(record)
    return Section("Other measures of emergence", DISAGREEMENT, charts, tables)
