"""ΔJ through time, and the test for change in each run."""

import numpy as np

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, render_chart
from nisrun.report.formatting import (
    MAX_TABLE_ROWS,
    describe_truncation,
    format_confidence,
    format_number,
)
from nisrun.report.style import BLUE, VERMILION
from nisrun.storage.records import JobRecord

MAX_CHARTS, MAX_POINTS = 6, 600


def _get_run_name(row: Row) -> str:
    return f"{row['subject']}, {row.get('condition') or f'trajectory {row["trajectory"]}'}"


def _build_run_chart(record: JobRecord, change: Row) -> Chart:
    rows = [row for row in record.tables["windows"] if row["trajectory"] == change["trajectory"]]
    names = "start", "stop", "delta_j", "ci_low", "ci_high"
    shown = rows[:: -(-len(rows) // MAX_POINTS)]
    start, stop, delta_j, low, high = np.array([[row[name] for name in names] for row in shown]).T
    axes, confidence = create_axes("frame", "delta_j"), format_confidence(record.metadata["config"])
    axes.fill_between((start + stop) / 2, low, high, color=BLUE, alpha=0.2, linewidth=0)
    marker, label = "o" if len(shown) < 40 else "", f"window, with its {confidence} interval"
    axes.plot((start + stop) / 2, delta_j, color=BLUE, marker=marker, markersize=2.5, label=label)
    if change["changed"] == 1:
        axes.axvline(change["frame"], color=VERMILION, linestyle="--", label="change")
    return render_chart(axes, _get_run_name(change))


def build_window_section(record: JobRecord) -> Section:
    """The runs come in order of their evidence for a change."""
    changes = sorted(record.tables["changes"], key=lambda row: np.nan_to_num(row["p_value"], nan=2))
    cells = [
        [
            _get_run_name(row),
            format_number(row["frame"], ",.0f"),
            *(format_number(row[name]) for name in ("delta_j_before", "delta_j_after")),
            *(format_number(row[name], ".2g") for name in ("p_value", "p_adjusted")),
        ]
        for row in changes[:MAX_TABLE_ROWS]
    ]
    changed = [index for index, row in enumerate(changes) if row["changed"] == 1]
    tested_count = sum(np.isfinite(row["p_value"]) for row in changes)
    text = (
        f"Windows of {record.metadata['config']['window']['length']:,} frames, each run scored "
        f"by one frozen model. A permutation test of blocks finds a change in {len(changed)} of "
        f"the {tested_count} runs that are long enough to test, after Holm's correction."
    )
    header = ["Run", "Best split (frame)", "ΔJ before", "ΔJ after", "p", "p adjusted"]
    table = Table(header, cells, "", describe_truncation(len(changes)), 1, changed)
    charts = [_build_run_chart(record, row) for row in changes[:MAX_CHARTS]]
    return Section("ΔJ through time", text, charts, [table])
