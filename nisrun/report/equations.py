"""The macro equations, with their phase portrait and held-out fit."""

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, render_chart, set_integer_ticks
from nisrun.report.equation_text import describe_rejection, describe_time, format_equation
from nisrun.report.formatting import format_number
from nisrun.report.style import BLACK, BLUE, GREY, VERMILION
from nisrun.storage.records import JobRecord

GRID_CELLS, MAX_POINTS, MAX_VARIABLES = 14, 500, 2


def _average_cells(states: NDArray, values: NDArray) -> NDArray:
    """The mean of `values` [n, k] in each occupied cell of a grid over `states` [n, 2]."""
    cells = (states - states.min(0)) / np.ptp(states, axis=0).clip(1e-300) * (GRID_CELLS - 1e-9)
    index = np.unique(cells.astype(int), axis=0, return_inverse=True)[1]
    return np.stack([np.bincount(index, column) / np.bincount(index) for column in values.T], 1)


def _build_portrait(record: JobRecord, fits: list[Row]) -> Chart:
    states, rates = (record.arrays[f"portrait/{name}"] for name in ("states", "rates"))
    if states.shape[1] == 1:
        is_map, order = fits[0]["form"] == "map", np.argsort(states[:, 0])
        time_step = 1 if is_map or np.isnan(fits[0]["time_step"]) else fits[0]["time_step"]
        axes = create_axes("y1", "Δy1" if is_map else "dy1/dt")
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(states[order], rates[order] / time_step, color=BLUE)
        return render_chart(axes, "Phase portrait", "The equation over the held-out states.")
    axes, points = create_axes("y1", "y2"), states[:: 1 + len(states) // MAX_POINTS]
    axes.plot(*points.T[:2], "o", color=GREY, markersize=1, alpha=0.5, label="held-out states")
    arrows = _average_cells(states[:, :2], np.c_[states[:, :2], rates[:, :2]])
    cell_rates = np.linalg.norm(arrows[:, 2:] / np.ptp(states[:, :2], axis=0), axis=1)
    scale = GRID_CELLS * np.quantile(cell_rates, 0.8) or 1
    axes.quiver(*arrows.T, color=BLUE, angles="xy", scale_units="xy", scale=scale, zorder=3)
    caption = "Arrows are the equations' rates, averaged over nearby held-out states."
    return render_chart(axes, "Phase portrait", caption)


def _build_solution_chart(record: JobRecord, variable: int) -> Chart:
    observed, solution = (
        record.arrays[f"portrait/{name}"][..., variable] for name in ("observed", "solution")
    )
    is_in_range = np.abs(solution - observed.mean()) < 2 * np.ptp(observed)
    axes = create_axes("frame", f"y{variable + 1}")
    for values, color, label in (
        (observed, BLACK, "data"),
        (np.where(is_in_range, solution, np.nan), VERMILION, "solution from frame 0"),
    ):
        axes.plot(values.T, color=color, linewidth=1)[0].set_label(label)
    set_integer_ticks(axes)
    caption = "Noise and chaos make a solution depart from the data, even of exact equations."
    return render_chart(axes, f"Held-out y{variable + 1}", "" if variable else caption)


def _build_fit_table(fits: list[Row]) -> Table:
    cells = [
        [
            fit["variable"],
            fit["definition"],
            *(format_number(fit[name], ".0%") for name in ("predictable", "skill_kept")),
        ]
        for fit in fits
    ]
    notes = [
        "Predictable is the share of a variable's squared change that a flexible forecast from its "
        "past predicts. Explained is the share of that which the best equation accounts for."
    ]
    header = ["Variable", "Definition", "Predictable", "Explained"]
    return Table(header, cells, "Held-out fit", notes, text_column_count=2)


def build_equations_section(record: JobRecord) -> Section:
    fits = record.tables["equation_fits"]
    tables = [_build_fit_table(fits)] if fits[0]["variable"] else []
    if fits[0]["reason"]:
        return Section("Equations", describe_rejection(fits), tables=tables)
    charts = []
    if "portrait/states" in record.arrays:  # a saved model holds no states
        charts.append(_build_portrait(record, fits))
        charts += [_build_solution_chart(record, k) for k in range(min(len(fits), MAX_VARIABLES))]
    text = (
        f"The macro dynamics, with standard errors and {describe_time(fits[0])}. The terms were "
        f"selected among the monomials up to degree {fits[0]['degree']}."
    )
    lines = [format_equation(record.tables["equations"], fit) for fit in fits]
    return Section("Equations", text, charts, tables, code_lines=lines)
