"""The signed channel patterns of a study, by network and by condition."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Row
from nisrun.report.anatomy import draw_channel_map, find_anatomy
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, draw_reference_line, render_chart, set_category_ticks
from nisrun.report.formatting import format_confidence, format_number
from nisrun.report.style import MARKERS, PALETTE
from nisrun.storage.records import JobRecord

MAX_VARIABLES, MAX_CATEGORIES, MAX_TABLE_CHANNELS = 6, 20, 5


def _draw_by_condition(
    title: str, summary: NDArray, conditions: list[str], categories: list[str]
) -> Chart:
    """`summary` is [condition, 3, category]: the mean, and the ends of its interval."""
    axes, positions = create_axes("", "Pattern (deviations)", 0.85), np.arange(len(categories))
    offsets = 0.7 * ((np.arange(len(conditions)) + 0.5) / len(conditions) - 0.5)
    for name, (mean, low, high), offset, color, marker in zip(
        conditions, summary, offsets, PALETTE, MARKERS, strict=False
    ):
        axes.vlines(positions + offset, low, high, color=color, linewidth=1)
        axes.plot(positions + offset, mean, marker, color=color, markersize=3, label=name)
    draw_reference_line(axes, 0)
    set_category_ticks(axes, categories)
    return render_chart(axes, title)


def _select_strongest(values: NDArray, count: int) -> NDArray:
    """The indices of the `count` largest of |values|, in their own order."""
    return np.sort(np.argsort(-np.abs(values), kind="stable")[:count])


def _arrange_networks(rows: list[Row], condition_count: int) -> tuple[NDArray, list[str]]:
    """The table `network_patterns` as [condition, 3, variable, network], and the networks."""
    networks = list(dict.fromkeys(row["network"] for row in rows))
    values = np.array([[row[name] for name in ("pattern", "ci_low", "ci_high")] for row in rows])
    return values.reshape(condition_count, -1, len(networks), 3).transpose(0, 3, 1, 2), networks


def _build_maps(record: JobRecord, variables: NDArray, conditions: list[str]) -> Iterator[Chart]:
    """Each of `variables` over all conditions, and then the first of them in each condition."""
    if not (anatomy := find_anatomy(record)):
        return
    overall, by_condition = (
        record.arrays[f"study_patterns/{n}"] for n in ("overall", "by_condition")
    )
    summaries = [(f"y{k + 1}, all conditions", overall[:, k]) for k in variables]
    if len(conditions) > 1:
        own = zip(conditions[: len(PALETTE)], by_condition[:, :, variables[0]], strict=False)
        summaries += [(f"y{variables[0] + 1}, {name}", summary) for name, summary in own]
    limit = float(np.nanmax([np.abs(summary[0]) for _, summary in summaries])) or 1.0
    for title, (mean, low, high) in summaries:
        yield render_chart(draw_channel_map(anatomy, mean, (low > 0) | (high < 0), limit), title)


def _build_channel_table(record: JobRecord, variables: NDArray, conditions: list[str]) -> Table:
    def format_summary(mean: float, low: float, high: float) -> str:
        return f"{format_number(mean, '.2f')} ± {format_number((high - low) / 2, '.2f')}"

    overall, by_condition = (
        record.arrays[f"study_patterns/{n}"] for n in ("overall", "by_condition")
    )
    cells = [
        [
            f"y{k + 1}",
            record.texts["channels"][c],
            *(format_summary(*s) for s in by_condition[..., k, c]),
        ]
        for k in variables
        for c in np.argsort(-np.abs(overall[0, k]))[:MAX_TABLE_CHANNELS]
    ]
    return Table(["Variable", "Channel", *conditions], cells, "The strongest channels", (), 2)


def build_pattern_section(record: JobRecord) -> Section:
    """The variables that explain the most variance, on maps and by network or channel."""
    overall, categories = record.arrays["study_patterns/overall"], record.texts["channels"]
    conditions = list(dict.fromkeys(row["condition"] for row in record.tables["conditions"]))
    variables = np.argsort(-np.square(overall[0]).sum(1), kind="stable")[:MAX_VARIABLES]
    summary, noun = record.arrays["study_patterns/by_condition"], "channel"
    if rows := record.tables.get("network_patterns"):
        (summary, categories), noun = _arrange_networks(rows, len(conditions)), "network"
    charts = list(_build_maps(record, variables, conditions))
    confidence = format_confidence(record.metadata["config"])
    text = (
        "A forward pattern, Cov(x, y) · Cov(y)⁻¹, is each channel's change in standard deviations "
        "for one standard deviation of a macro variable. It is computed on each held-out "
        f"recording, and its {confidence} intervals are over subjects or blocks, uncorrected."
    )
    if len(variables) < overall.shape[1]:
        text += f" The {len(variables)} variables that explain the most variance are shown."
    if charts:
        text += " Seen from above, the left side is on the left. A small dot's interval holds 0."
    for k in variables:
        shown = _select_strongest(np.nansum(summary[:, 0, k], axis=0), MAX_CATEGORIES)
        names, title = [categories[index] for index in shown], f"y{k + 1} by {noun}"
        charts.append(_draw_by_condition(title, summary[:, :, k][..., shown], conditions, names))
    return Section(
        "Channel patterns", text, charts, [_build_channel_table(record, variables, conditions)]
    )
