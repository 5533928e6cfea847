"""The uncertainty of a verdict or a contrast: surrogates, and the variation between subjects."""

import numpy as np
from matplotlib.axes import Axes

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, draw_reference_line, render_chart
from nisrun.report.formatting import (
    MAX_TABLE_ROWS,
    describe_truncation,
    format_confidence,
    format_number,
    format_p_value,
)
from nisrun.report.rows import get_required_share, get_verdict
from nisrun.report.style import BLUE, GREY, VERMILION
from nisrun.storage.records import JobRecord

MAX_POINTS = 300
MAX_SUBJECTS = 40  # a scan with more, such as a simulator's trajectories, gets no table of them


def _draw_sorted_values(axes: Axes, values: list[float], label: str) -> None:
    """Plot `values` in ascending order, subsampled evenly to MAX_POINTS."""
    ranks = np.unique(np.linspace(0, len(values) - 1, MAX_POINTS).round().astype(int))
    axes.plot(ranks + 1, np.sort(values)[ranks], "o", color=GREY, label=label)
    axes.set_xticks([])


def _build_surrogate_chart(record: JobRecord, verdict: Row) -> Chart:
    observed = verdict["statistic_observed"]
    y_label = "collective_gain" if verdict.get("constraint") == "collective" else "Test statistic"
    axes = create_axes("Surrogates, in ascending order", y_label)
    _draw_sorted_values(axes, list(record.arrays["surrogates"]), "surrogates")
    axes.axhline(observed, color=VERMILION, label="the data")
    # Where the statistic is the skill kept, surrogates are compared with the required share.
    if observed == record.tables["summary"][0].get("skill_kept_validation"):
        draw_reference_line(axes, get_required_share(record), "threshold for surrogates", "--")
    caption = (
        f"Statistic, for data and surrogates alike: {verdict['statistic']}. "
        f"p = {format_p_value(verdict)}."
    )
    return render_chart(axes, "Surrogates against the data", caption)


def _build_subject_chart(
    record: JobRecord, title: str, subjects: list[Row], overall: Row, column: str
) -> Chart:
    """Each subject's `column`, beside the estimate and the interval of the `overall` row."""
    axes = create_axes("Subjects or blocks, in ascending order", "delta_j")
    _draw_sorted_values(axes, [row[column] for row in subjects], "held out")
    label = f"all, with its {format_confidence(record.metadata['config'])} interval"
    axes.axhline(overall[column], color=BLUE, label=label)
    if np.isfinite(bounds := (overall["ci_low"], overall["ci_high"])).all():
        axes.axhspan(*bounds, color=BLUE, alpha=0.2, linewidth=0)
    draw_reference_line(axes, 0)
    return render_chart(axes, title)


def _build_subject_table(subjects: list[Row], headings: dict[str, str]) -> Table:
    cells = [
        [str(row["subject"]), *(format_number(row[column]) for column in headings)]
        for row in subjects[:MAX_TABLE_ROWS]
    ]
    return Table(["Subject", *headings.values()], cells, notes=describe_truncation(len(subjects)))


def build_uncertainty_section(record: JobRecord) -> Section:
    """A scan's surrogates, and its ΔJ for each subject or time block."""
    verdict, subjects = get_verdict(record), record.tables["subjects"]
    has_surrogates = len(record.arrays.get("surrogates", [])) > 0
    charts = [_build_surrogate_chart(record, verdict)] if has_surrogates else []
    title = "ΔJ by subject or block"
    charts.append(_build_subject_chart(record, title, subjects, verdict, "delta_j"))
    headings = {"delta_j": "ΔJ", "j": "J", "j_micro": "J micro"}
    tables = [_build_subject_table(subjects, headings)] if len(subjects) <= MAX_SUBJECTS else []
    return Section("Uncertainty", charts=charts, tables=tables)


def build_contrast_section(record: JobRecord) -> Section:
    """A contrast's ΔJ for each subject, and the differences if the subjects are paired."""
    contrast, subjects = record.tables["contrast"][0], record.tables.get("contrast_subjects", [])
    headings, charts = {"delta_j_first": "ΔJ first", "delta_j_second": "ΔJ second"}, []
    if contrast["paired"]:
        headings["difference"] = title = "First − second"
        charts = [_build_subject_chart(record, title, subjects, contrast, "difference")]
    return Section("By subject", charts=charts, tables=[_build_subject_table(subjects, headings)])
