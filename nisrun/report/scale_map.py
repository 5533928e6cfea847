"""Heat maps over the macro dimension q and the lag, from a scan's `scale_map` table."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.patches import Rectangle

from nisrun.core.types import Row
from nisrun.report.blocks import Section, Table
from nisrun.report.charts import PLOT_HEIGHT, create_axes, render_chart
from nisrun.report.formatting import format_number, format_setting, format_share
from nisrun.report.rows import get_lag, get_required_share, get_seconds_per_frame, get_verdict
from nisrun.report.style import BLACK, get_axis_label
from nisrun.storage.records import JobRecord

MAP_TITLES = {
    "delta_j": "ΔJ (nats per dimension)",
    "collective_skill_kept": "Collective skill kept",
}
CELL_HEIGHT, BOTTOM_MARGIN = 0.27, 0.62  # inches
MAX_UPRIGHT_LABEL_LENGTH = 5
MIN_COLOR_RANGE = 0.25  # nats, so that a map of noise stays pale
COLOR_HEADROOM = 1.7  # leaves the colormap's dark ends unused, so that black text is legible


def _get_reported_cell(record: JobRecord) -> tuple[int, int]:
    return get_lag(record), record.tables["summary"][0]["q"]


def _list_coordinates(record: JobRecord) -> tuple[list[int], list[int]]:
    """The sorted lags and q of the map. They include those of the reported scale."""
    cells = [(row["lag"], row["q"]) for row in record.tables["scale_map"]]
    lags, scales = zip(*cells, _get_reported_cell(record), strict=True)
    return sorted(set(lags)), sorted(set(scales))


def compute_map_height(record: JobRecord) -> float:
    """The height of the map's axes, in inches."""
    return max(PLOT_HEIGHT, CELL_HEIGHT * len(_list_coordinates(record)[1]))


def _select_colors(rows: list[Row], measure: str) -> tuple[Colormap, Normalize]:
    if measure != "delta_j":
        return colormaps["Greens"], Normalize(0, COLOR_HEADROOM)
    magnitudes = np.abs([row[measure] for row in rows])
    limit = COLOR_HEADROOM * magnitudes.max(where=np.isfinite(magnitudes), initial=MIN_COLOR_RANGE)
    return colormaps["RdBu"], Normalize(-limit, limit)


def _format_seconds(seconds: float) -> str:
    return np.format_float_positional(seconds, precision=3, fractional=False, trim="-")


def _label_axes(axes: Axes, lags: list[int], scales: list[int], time_step: float | None) -> None:
    labels = [_format_seconds(lag * time_step) if time_step else f"{lag:g}" for lag in lags]
    rotation = 30 if max(map(len, labels)) > MAX_UPRIGHT_LABEL_LENGTH else 0
    axes.set_xticks(range(len(lags)), labels, rotation=rotation)
    axes.set_yticks(range(len(scales)), [f"{q:g}" for q in scales])
    axes.set(xlabel="Lag (s)" if time_step else get_axis_label("lag"), ylabel=get_axis_label("q"))
    axes.set(xlim=(-0.5, len(lags) - 0.5), ylim=(-0.5, len(scales) - 0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw_scale_map(axes: Axes, record: JobRecord, measure: str) -> None:
    """Draw the `scale_map` column `measure` with the lag on x and q on y.

    Cells that keep the required collective skill get a dot, and the reported scale an outline.
    A cell that was not tried is blank.
    """
    rows, share = record.tables["scale_map"], get_required_share(record)
    lags, scales = _list_coordinates(record)
    colormap, normalize = _select_colors(rows, measure)
    dots_x, dots_y = [], []
    for row in rows:
        x, y, value = lags.index(row["lag"]), scales.index(row["q"]), row[measure]
        color = "#eeeeee" if np.isnan(value) else colormap(normalize(value))
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=color, edgecolor="white"))
        keeps_skill = row["collective_skill_kept"] >= share
        text = format_number(value, ".2f" if measure == "delta_j" else ".0%")
        weight = "bold" if keeps_skill else "normal"
        axes.text(x, y, text, ha="center", va="center_baseline", fontsize=8, fontweight=weight)
        if keeps_skill:
            dots_x.append(x + 0.41)
            dots_y.append(y + 0.27)
    label = f"keeps {format_share(share)} of the collective skill"
    axes.plot(dots_x, dots_y, "o", color=BLACK, markersize=2.5, label=label)
    lag, q = _get_reported_cell(record)
    outline_x = lags.index(lag) + np.array([-0.5, 0.5, 0.5, -0.5, -0.5])
    outline_y = scales.index(q) + np.array([-0.5, -0.5, 0.5, 0.5, -0.5])
    axes.plot(outline_x, outline_y, color=BLACK, linewidth=2, clip_on=False, label="reported scale")
    _label_axes(axes, lags, scales, get_seconds_per_frame(get_verdict(record)))


def _build_lag_table(record: JobRecord) -> Table:
    rows = sorted(record.tables["scale_map"], key=lambda row: (row["lag"], row["q"]))
    best_last = sorted(rows, key=lambda row: (row["lag"], row["collective_gain"]))
    rows_by_lag = {row["lag"]: row for row in best_last}
    time_step = get_seconds_per_frame(get_verdict(record))
    cells = [["Lag (frames)", *map(format_setting, rows_by_lag)]]
    if time_step:
        cells.append(["Lag (s)", *(_format_seconds(lag * time_step) for lag in rows_by_lag)])
    for label, column, number_format in (
        ("History (frames)", "history", ".0f"),
        ("Collective gain", "collective_gain", ".1%"),
    ):
        values = (format_number(row[column], number_format) for row in rows_by_lag.values())
        cells.append([label, *values])
    return Table(cells[0], cells[1:])


def build_scale_map_section(record: JobRecord) -> Section:
    charts = []
    for measure, title in MAP_TITLES.items():
        axes = create_axes(bottom_margin=BOTTOM_MARGIN, plot_height=compute_map_height(record))
        draw_scale_map(axes, record, measure)
        charts.append(render_chart(axes, title))
    text = (
        "The scales that the search compared, on validation data; the headline's values are on "
        "test data. A high ΔJ counts only in a cell with a dot. Blank cells were not tried, and a "
        "dash marks a lag with no collective gain to keep."
    )
    return Section("Scale in space and time", text, charts, [_build_lag_table(record)])
