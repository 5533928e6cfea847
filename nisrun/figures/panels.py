"""The panel grid of a figure, and the kinds of panel that several figures share."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from nisrun.figures import published
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line
from nisrun.report.measures import MAX_RELIABLE_NMAE
from nisrun.report.style import (
    BLACK,
    GREY,
    draw_mean_with_band,
    get_axis_label,
)

MODEL_LABELS = {
    "nisplus": "NIS+",
    "nis": "NIS",
    "nnplus": "NN+",
    "nn": "NN",
    "vaeplus": "VAE+",
    "vae": "VAE",
}
AXIS_LABELS = {
    "j_paper": "J as in the papers (nats)",
    "delta_j_paper": "ΔJ as in the papers (nats)",
    "psi": "Ψ (nats)",
    "mae_rollout": "10-step MAE (data units)",
}
CONVENTIONS = {"": "unit-free", "_paper": "papers' convention"}  # by the suffix of j and delta_j
PANEL_WIDTH, PANEL_HEIGHT, HEADING_HEIGHT = 3.1, 2.55, 0.45  # inches
MAX_MARKERS = 11


class PanelGrid:
    """A grid of lettered panels, filled row by row, under a title and the training schedule."""

    def __init__(
        self, title: str, sweep: Sweep, row_count: int, column_count: int, zoom: float = 1.0
    ) -> None:
        size = column_count * PANEL_WIDTH * zoom, row_count * PANEL_HEIGHT * zoom + HEADING_HEIGHT
        self.figure = Figure(size, layout=ConstrainedLayoutEngine(hspace=0.05, wspace=0.04))
        self.figure.suptitle(
            f"{title}\n{sweep.schedule_description}", fontsize=9.5, linespacing=1.4
        )
        self._gridspec, self._next_cell = self.figure.add_gridspec(row_count, column_count), 0

    def add_panel(self, title: str, x: str = "", y: str = "", span: int = 1) -> Axes:
        """Add the next axes, `span` cells wide. `x` and `y` are result columns or labels."""
        row, column = divmod(self._next_cell, self._gridspec.ncols)
        letter = ascii_lowercase[sum(bool(axes.get_title("left")) for axes in self.figure.axes)]
        axes = self.figure.add_subplot(self._gridspec[row, column : column + span])
        self._next_cell += span
        axes.set_title(f"({letter}) {title}", loc="left", fontsize=9)
        axes.set(
            xlabel=AXIS_LABELS.get(x, get_axis_label(x)),
            ylabel=AXIS_LABELS.get(y, get_axis_label(y)),
        )
        axes.locator_params(nbins=5)
        return axes


def add_legend(axes: Axes, **options: Any) -> None:
    axes.legend(**{"fontsize": 7.5, "handlelength": 1.6, "labelspacing": 0.3} | options)


def add_headroom(axes: Axes, fraction: float) -> None:
    """Extend the y axis upward by `fraction` of its range, for a legend."""
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + fraction * (high - low))


def draw_curve(
    axes: Axes, rows: pd.DataFrame, x: str, y: str, series_index: int = 0, label: str | None = None
) -> None:
    """The mean of column y at each x, with a band over the seeds."""
    samples = rows.groupby(x)[y].agg(list)
    if samples.empty:
        return
    draw_mean_with_band(axes, samples.index.to_numpy(), samples.tolist(), series_index, label)
    axes.lines[-1].set_markevery(1 + (len(samples) - 1) // MAX_MARKERS)


def split_by_model(sweep: Sweep) -> list[tuple[Sweep, int, str]]:
    """Each model's runs, with the series index and the label that it has in every figure."""
    return [
        (sweep.filter_rows(model=model), series_index, label)
        for series_index, (model, label) in enumerate(MODEL_LABELS.items())
        if model in sweep.list_values("model")
    ]


def draw_model_curves(axes: Axes, sweep: Sweep, x: str, y: str) -> None:
    for subset, series_index, label in split_by_model(sweep):
        draw_curve(
            axes,
            subset.training_measures if x == "step" else subset.rows,
            x,
            y,
            series_index,
            label,
        )
        if not series_index:  # larger, so that it shows where another model gives the same values
            axes.lines[-1].set_markersize(7)


def draw_model_points(axes: Axes, sweep: Sweep, y: str) -> None:
    """One point with a bar for each model, side by side."""
    models = split_by_model(sweep)
    for index, (subset, series_index, _) in enumerate(models):
        draw_mean_with_band(axes, [index], [subset.rows[y].tolist()], series_index)
    axes.set_xticks(range(len(models)), [label for _, _, label in models])
    axes.set_xlim(-0.6, len(models) - 0.4)


def draw_published_points(
    axes: Axes, points: published.Points, color: str = BLACK, label: str | None = "Published"
) -> None:
    axes.plot(*zip(*points.items(), strict=True), "x", color=color, markersize=6, label=label)


def circle_points(axes: Axes, x: ArrayLike, y: ArrayLike, label: str) -> None:
    axes.plot(x, y, "o", markersize=11, fillstyle="none", color=GREY, label=label)


def set_decade_ticks(axes: Axes) -> None:
    """A logarithmic x axis, labelled with powers of ten."""
    superscripts = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda x, _: "10" + f"{np.log10(x):.0f}".translate(superscripts))


def set_q_ticks(axes: Axes, scales: Sequence[int]) -> None:
    """Ticks for q: logarithmic if the scales are halvings."""
    if max(scales) > 2 * len(scales):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(list(scales), [str(q) for q in scales])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def draw_delta_j_by_scale(
    grid: PanelGrid, sweep: Sweep, title: str = "", shows_published: bool = True
) -> None:
    """Two panels, one for each convention. Scales that lose predictive skill are circled."""
    for suffix, convention in CONVENTIONS.items():
        column = f"delta_j{suffix}"
        axes = grid.add_panel(title or f"ΔJ, {convention}", "q", column)
        draw_reference_line(axes, 0)
        draw_model_curves(axes, sweep, "q", column)
        means = sweep.rows.groupby(["model", "q"], as_index=False)[[column, "skill_kept"]].mean()
        required_share = sweep.rows["scan.skill_kept"].iloc[0]
        if len(below_threshold := means[means["skill_kept"] < required_share]):
            circle_points(
                axes,
                below_threshold["q"],
                below_threshold[column],
                f"Skill kept < {required_share:g}",
            )
        scales = set(sweep.list_values("q"))
        if suffix and shows_published:
            draw_published_points(
                axes, published_points := published.DELTA_J_BY_Q[sweep.list_values("sim")[0]]
            )
            scales |= set(published_points)
        if not suffix and sweep.rows["at_floor"].any():
            axes.set_title(f"{axes.get_title('left')} (capped)", loc="left", fontsize=9)
        set_q_ticks(axes, sorted(scales))
        axes.margins(0.07)
        add_headroom(axes, 0.14 * len(axes.get_legend_handles_labels()[0]))
        add_legend(axes, loc="upper right", markerscale=0.75)


def draw_nmae_panel(grid: PanelGrid, rows: pd.DataFrame, x: str) -> Axes:
    axes = grid.add_panel("Prediction error", x, "nmae")
    draw_curve(axes, rows, x, "nmae", label="NIS+")
    draw_reference_line(axes, MAX_RELIABLE_NMAE, f"Papers' limit, {MAX_RELIABLE_NMAE}", "--")
    return axes
