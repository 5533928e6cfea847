"""The Markov chain and the Boolean network: the best scale, and the groups of states at q = 1."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import entropy

from nisrun.figures.panels import (
    PanelGrid,
    add_legend,
    draw_curve,
    draw_delta_j_by_scale,
    set_q_ticks,
)
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line
from nisrun.report.style import MARKERS, PALETTE
from nisrun.storage.records import JobRecord

TITLES = {"markov": "Markov chain", "boolean": "Boolean network"}
MACRO_STATE_LABEL = "Macro state y (arbitrary units)"


def _format_state_names(record: JobRecord, is_one_hot: bool) -> list[str]:
    states = record.arrays["states/micro"].round().astype(int)
    return [f"{1 + state.argmax()}" if is_one_hot else "".join(map(str, state)) for state in states]


def _draw_groups(grid: PanelGrid, record: JobRecord, is_one_hot: bool) -> None:
    names, groups = _format_state_names(record, is_one_hot), record.arrays["states/group"]
    macro, next_macro = (
        record.arrays["states/macro"][:, 0],
        record.arrays["states/macro_step"][:, 0],
    )
    x_label = "Micro state" if is_one_hot else f"Micro state ({''.join(record.texts['channels'])})"
    group_axes = grid.add_panel("Learned groups, q = 1", x_label, MACRO_STATE_LABEL)
    map_axes = grid.add_panel(
        "Learned macro map, q = 1", MACRO_STATE_LABEL, "Mean next y (arbitrary units)"
    )
    positions = np.argsort(np.argsort(names))
    for group in np.unique(groups):
        is_member, series_index, label = groups == group, group % len(PALETTE), f"Group {group + 1}"
        for axes, x_values, y_values in (
            (group_axes, positions, macro),
            (map_axes, macro, next_macro),
        ):
            axes.plot(
                x_values[is_member],
                y_values[is_member],
                MARKERS[series_index],
                color=PALETTE[series_index],
                label=label,
            )
    group_axes.set_xticks(positions, names, rotation=0 if is_one_hot else 90, fontsize=7.5)
    map_axes.margins(0.12)
    add_legend(map_axes)


def _draw_transitions(grid: PanelGrid, record: JobRecord) -> None:
    matrix, row = record.arrays["states/matrix"], record.tables["summary"][0]
    title = f"EI {row['ei_bits_macro']:.2f} bits (micro {row['ei_bits_micro']:.2f})"
    axes = grid.add_panel(title, "Next group", "Group")
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for axis, count in zip((axes.yaxis, axes.xaxis), matrix.shape, strict=True):
        axis.set_ticks(range(count), [str(index + 1) for index in range(count)])
    for (i, j), probability in np.ndenumerate(matrix if len(matrix) <= 6 else []):
        axes.text(
            j,
            i,
            f"{probability:.2f}",
            ha="center",
            va="center",
            color="w" if probability > 0.6 else "k",
        )
    grid.figure.colorbar(image, label="Transition probability")


def compute_group_information(record: JobRecord) -> float:
    """I(group; next group) in bits, when every micro state is equally likely."""
    matrix, sizes = record.arrays["states/matrix"], np.bincount(record.arrays["states/group"])
    if len(matrix) != len(sizes):  # some group was never seen as a cause
        return np.nan
    probabilities = sizes / sizes.sum()
    return float(
        entropy(probabilities @ matrix, base=2) - probabilities @ entropy(matrix, base=2, axis=1)
    )


def _draw_bottleneck(grid: PanelGrid, sweep: Sweep) -> None:
    """Compare I(group; next group) with I(state; next state), at each q."""
    axes = grid.add_panel("The bottleneck", "q", "Information (bits)")
    rows = sweep.rows.assign(
        group_information=[compute_group_information(record) for record in sweep.records]
    )
    draw_curve(axes, rows, "q", "group_information", 1, "I(group; next group)")
    draw_reference_line(axes, rows["ei_bits_micro"].mean(), "I(state; next state)", "--")
    axes.set_ylim(0, 1.2 * rows["ei_bits_micro"].max())
    set_q_ticks(axes, sweep.list_values("q"))
    add_legend(axes, loc="lower right")


def draw_figure(sweep: Sweep) -> Figure:
    sim, at_q1 = sweep.list_values("sim")[0], sweep.filter_rows(q=1)
    grid = PanelGrid(TITLES[sim], sweep, 2, 3)
    draw_delta_j_by_scale(grid, sweep)
    _draw_bottleneck(grid, sweep)
    _draw_groups(grid, at_q1.first_record, is_one_hot=sim == "markov")
    _draw_transitions(grid, at_q1.first_record)
    return grid.figure
