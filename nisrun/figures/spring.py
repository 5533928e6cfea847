"""The spring: what NIS and NN learn of its states and dynamics."""

import numpy as np
from matplotlib.figure import Figure

from nisrun.core.types import Row
from nisrun.figures.panels import (
    PanelGrid,
    add_headroom,
    add_legend,
    draw_delta_j_by_scale,
    draw_model_curves,
    set_q_ticks,
)
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line
from nisrun.report.style import BLACK, BLUE, GREEN, ORANGE, VERMILION
from nisrun.storage.records import JobRecord

TRUE_Q = 2
MAX_POINTS = 30


def _draw_against_truth(
    grid: PanelGrid, title: str, quantity: str, true: np.ndarray, learned: np.ndarray
) -> None:
    axes = grid.add_panel(
        title, f"True {quantity} (data units)", f"Learned {quantity} (data units)"
    )
    axes.axline((0, 0), slope=1, color=BLACK, linewidth=0.7)
    for index, (name, color, marker) in enumerate((("z", BLUE, "o"), ("v", GREEN, "s"))):
        selected = slice(None, None, 1 + len(true) // MAX_POINTS)
        axes.plot(
            true[selected, index],
            learned[selected, index],
            marker,
            color=color,
            fillstyle="none",
            label=name,
        )
    add_legend(axes)


def _fit_affine_map(record: JobRecord) -> np.ndarray:
    """[q + 1, 2]: the best affine map from macro to true states, as macro units are arbitrary."""
    macro = record.arrays["macro"]
    return np.linalg.lstsq(np.column_stack([macro, np.ones(len(macro))]), record.arrays["truth"])[0]


def _draw_rollouts(grid: PanelGrid, records: dict[str, JobRecord]) -> None:
    """The position, as the mean of its two sensors."""
    truth = records["NIS"].arrays["examples/truth"][0, :, 0]
    title = f"Rollout of {len(truth) - 1} steps from one noisy frame"
    axes = grid.add_panel(title, "horizon", "Position z (data units)", span=2)
    axes.plot(truth, color=BLACK, linewidth=3, alpha=0.3, label="True")
    axes.set_ylim(1.3 * truth.min(), 1.3 * truth.max())
    for (label, record), color, line_style in zip(
        records.items(), (VERMILION, ORANGE), ("-", "--"), strict=True
    ):
        predicted = record.arrays["examples/rollout"][0][:, [0, 2]].mean(1)
        axes.plot(
            1 + np.arange(len(predicted)), predicted, line_style, color=color, lw=1, label=label
        )
    add_headroom(axes, 0.1)
    add_legend(axes, ncols=3, loc="upper left")


def _draw_errors(grid: PanelGrid, sweep: Sweep) -> None:
    axes = grid.add_panel("One-step error", "q", "mae")
    draw_model_curves(axes, sweep, "q", "mae")
    draw_reference_line(axes, sweep.list_values("sigma")[0] * np.sqrt(2 / np.pi), "Noise floor")
    set_q_ticks(axes, sweep.list_values("q"))
    add_legend(axes)


def draw_figure(sweep: Sweep) -> Figure:
    grid = PanelGrid("Spring with observation noise", sweep, 2, 4, zoom=0.92)
    short, long = (
        sweep.filter_rows({"sim.test_steps": select(sweep.list_values("sim.test_steps"))})
        for select in (min, max)
    )
    filters: dict[str, Row] = {"NIS": {"model": "nis", "q": TRUE_Q}, "NN": {"model": "nn"}}
    records = {label: short.filter_rows(values).first_record for label, values in filters.items()}
    for label, record in records.items():
        affine, field = _fit_affine_map(record), record.arrays["field/true_micro"]
        if label == "NIS":
            states = record.arrays["macro"] @ affine[:-1] + affine[-1]
            _draw_against_truth(
                grid, "NIS macro states, rescaled", "state", record.arrays["truth"], states
            )
        steps = record.arrays["field/learned"] @ affine[:-1]
        _draw_against_truth(grid, f"{label} dynamics", "step", field, steps)
    _draw_errors(grid, short)
    _draw_rollouts(
        grid, {label: long.filter_rows(values).first_record for label, values in filters.items()}
    )
    draw_delta_j_by_scale(grid, short.filter_rows(model="nis"))
    return grid.figure
