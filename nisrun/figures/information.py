"""The mutual informations of the NIS theorems, during training and against the scale."""

import pandas as pd
from matplotlib.figure import Figure

from nisrun.figures.panels import PanelGrid, add_headroom, add_legend, draw_curve, set_q_ticks
from nisrun.figures.sweep import Sweep

TERM_LABELS = {
    "i_macro": "I(y; f(y))",
    "i_prediction": "I(x; predicted x′)",
    "i_data": "I(x; x′)",
    "i_encoder": "I(x; y)",
    "entropy": "H(y)",
    "log_det": "E ln |det ∂y/∂x|",
}
BOTTLENECK_TERMS = ("i_macro", "i_prediction", "i_data")
DISPLAYED_Q = 2


def _draw_terms(
    grid: PanelGrid, title: str, rows: pd.DataFrame, x: str, terms: tuple[str, ...]
) -> None:
    axes = grid.add_panel(title, x, "Information (nats)")
    for term in terms:
        draw_curve(axes, rows, x, term, list(TERM_LABELS).index(term), TERM_LABELS[term])
    if x == "q":
        set_q_ticks(axes, sorted(rows["q"].unique()))
    add_headroom(axes, 0.12 * len(terms))
    add_legend(axes, loc="upper left")


def draw_figure(sweep: Sweep) -> Figure:
    grid = PanelGrid(
        "The NIS theorems, on the spring (nearest-neighbour estimates)", sweep, 2, 2, 1.1
    )
    during_training, condition = (
        sweep.filter_rows(q=DISPLAYED_Q).training_measures,
        f"q = {DISPLAYED_Q}",
    )
    _draw_terms(grid, f"The bottleneck, {condition}", during_training, "step", BOTTLENECK_TERMS)
    _draw_terms(
        grid,
        f"The encoder, {condition}",
        during_training,
        "step",
        ("i_macro", "entropy", "log_det"),
    )
    final_measures = sweep.final_measures
    _draw_terms(grid, "The bottleneck, after training", final_measures, "q", BOTTLENECK_TERMS)
    _draw_terms(
        grid, "The encoder, after training", final_measures, "q", ("i_prediction", "i_encoder")
    )
    return grid.figure
