"""J and skill kept against the macro dimension q."""

from matplotlib.axes import Axes

from nisrun.core.types import Row
from nisrun.report.blocks import Section
from nisrun.report.charts import create_axes, draw_reference_line, render_chart, set_x_scale
from nisrun.report.formatting import format_share
from nisrun.report.rows import (
    get_constraint_column,
    get_number,
    get_required_share,
    has_value,
    select_reported_rows,
)
from nisrun.report.style import BLACK, MARKERS, PALETTE, VERMILION, get_axis_label
from nisrun.storage.records import JobRecord

TITLES = {
    "j": "J against q",
    "collective_skill_kept": "Collective skill kept against q",
    "skill_kept": "Skill kept against q",
}


def sort_by_scale(record: JobRecord) -> list[Row]:
    """The summary rows, ordered by condition and then by q."""
    return sorted(record.tables["summary"], key=lambda row: (row.get("condition", ""), row["q"]))


def select_scale_measures(record: JobRecord) -> list[str]:
    """The summary columns to plot against q. An undefined ratio gets no plot."""
    rows = record.tables["summary"]
    return [measure for measure in TITLES if any(has_value(row, measure) for row in rows)]


def draw_against_q(axes: Axes, record: JobRecord, measure: str) -> None:
    """Plot the summary column `measure` against q, with one line for each condition."""
    rows, reported = sort_by_scale(record), select_reported_rows(record.tables["summary"])
    axes.set(xlabel=get_axis_label("q"), ylabel=get_axis_label(measure))
    for index, condition in enumerate(row.get("condition") for row in reported):
        condition_rows = [row for row in rows if row.get("condition") == condition]
        q = [row["q"] for row in condition_rows]
        values = [get_number(row, measure) for row in condition_rows]
        label = f"{condition} condition" if condition else "test"
        axes.plot(q, values, color=PALETTE[index], marker=MARKERS[index], label=label)
        if not condition and any(has_value(row, f"{measure}_validation") for row in rows):
            values = [get_number(row, f"{measure}_validation") for row in rows]
            axes.plot(q, values, "--", color=VERMILION, label="validation")
    reported_q = reported[0]["q"]
    label = f"reported scale, q = {reported_q}"
    axes.axvline(reported_q, color=BLACK, linewidth=0.8, label=label, zorder=1)
    set_x_scale(axes, [row["q"] for row in rows])
    if measure == get_constraint_column(record):
        share = get_required_share(record)
        draw_reference_line(axes, share, f"{format_share(share)} kept", "--")
        draw_reference_line(axes, 0.8, "80% and 50%")
        draw_reference_line(axes, 0.5)


def _get_caption(record: JobRecord, measure: str) -> str:
    if measure == "j":
        caption = "ΔJ is the difference from J at q = p."
        if any(row["at_floor"] == 1 for row in record.tables["summary"]):
            caption += " Some values are only bounds: see * in the table."
        return caption
    if measure == get_constraint_column(record):
        return "A scale must reach the dashed line on validation data."
    return "A scale that keeps the same share of this also qualifies."


def build_scales_section(record: JobRecord) -> Section:
    charts = []
    for measure in select_scale_measures(record):
        axes = create_axes()
        draw_against_q(axes, record, measure)
        charts.append(render_chart(axes, TITLES[measure], _get_caption(record, measure)))
    return Section("Scales", charts=charts)
