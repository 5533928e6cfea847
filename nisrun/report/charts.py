"""Small plots as inline SVG. The page's CSS grid arranges them to fit the viewport."""

import re
from io import StringIO

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

from nisrun.report.blocks import Chart, LegendEntry
from nisrun.report.style import GREY, MARKERS, get_axis_label, set_plain_tick_labels

# In inches. Fixed margins halve the drawing time, compared with a layout engine.
CHART_WIDTH, PLOT_HEIGHT = 4.2, 2.0
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 0.78, 0.17, 0.2, 0.48
MIN_LOG_AXIS_RATIO = 30
MAX_LABEL_LENGTH = 16
MARKER_CHARACTERS = dict(zip(MARKERS, "●■▲◆▼◂▸⬟", strict=True))
CSS_LINE_STYLES = {"-": "solid", "--": "dashed", ":": "dotted"}


def create_axes(
    x: str = "", y: str = "", bottom_margin: float = BOTTOM_MARGIN, plot_height: float = PLOT_HEIGHT
) -> Axes:
    """The axes of a new chart. `x` and `y` are result columns or labels; sizes are in inches."""
    height = bottom_margin + plot_height + TOP_MARGIN
    plot_width = CHART_WIDTH - LEFT_MARGIN - RIGHT_MARGIN
    left, bottom = LEFT_MARGIN / CHART_WIDTH, bottom_margin / height
    bounds = left, bottom, plot_width / CHART_WIDTH, plot_height / height
    axes = Figure((CHART_WIDTH, height)).add_axes(bounds)
    axes.set(xlabel=get_axis_label(x), ylabel=get_axis_label(y))
    axes.locator_params(nbins=5)
    return axes


def set_integer_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def set_category_ticks(axes: Axes, names: list[str]) -> None:
    """Label x = 0, 1, ... with `names`, rotated if they would overlap."""
    labels = [n if len(n) <= MAX_LABEL_LENGTH else f"{n[: MAX_LABEL_LENGTH - 1]}…" for n in names]
    angle = 90 if len(labels) > 10 else 35 if max(map(len, labels)) * len(labels) > 40 else 0
    axes.set_xticks(
        range(len(names)), labels, rotation=angle, ha="right" if angle == 35 else "center"
    )
    axes.set_xlim(-0.5, len(names) - 0.5)


def set_x_scale(axes: Axes, values: ArrayLike) -> None:
    """Make the x axis logarithmic if `values` span decades; symlog if they include 0."""
    x = np.asarray(values, dtype=float)
    positive = x[x > 0]
    if x.min() < 0 or not len(positive) or x.max() < MIN_LOG_AXIS_RATIO * positive.min():
        if (x == x.round()).all():
            set_integer_ticks(axes)
        return
    if x.min() == 0:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    else:
        axes.set_xscale("log")
        if x.max() < 300 * x.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    set_plain_tick_labels(axes.xaxis)


def draw_reference_line(
    axes: Axes, y: float, label: str | None = None, line_style: str = ":"
) -> None:
    """Draw a horizontal grey line at `y`, behind the data."""
    axes.axhline(y, color=GREY, linestyle=line_style, linewidth=1, label=label, zorder=1)


def _create_legend_entry(line: Line2D) -> LegendEntry:
    return LegendEntry(
        str(line.get_label()),
        to_hex(line.get_color()),
        CSS_LINE_STYLES.get(str(line.get_linestyle()), "none"),
        MARKER_CHARACTERS.get(str(line.get_marker()), ""),
    )


def render_chart(axes: Axes, title: str, caption: str = "") -> Chart:
    """Render the figure of `axes` to SVG. Its labelled lines become the legend."""
    figure, buffer = axes.figure, StringIO()
    assert isinstance(figure, Figure)
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=metadata)
    pattern = r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)'
    view_box, body = re.findall(pattern, buffer.getvalue(), re.DOTALL)[0]
    body = re.sub(r"\s+", " ", re.sub(r'<g id="[^"]*"', "<g", body))
    svg = Markup('<svg role="img" aria-label="{}" ').format(title) + Markup(f"{view_box}>{body}")
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    return Chart(title, svg, [_create_legend_entry(line) for line in lines], caption)
