"""The training curves: the loss and its terms, the validation error, and J."""

import numpy as np
from matplotlib.axes import Axes

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section
from nisrun.report.charts import create_axes, render_chart, set_integer_ticks
from nisrun.report.formatting import format_number
from nisrun.report.rows import has_value
from nisrun.report.style import BLACK, BLUE, GREEN, PALETTE, set_plain_tick_labels
from nisrun.storage.records import JobRecord

MAX_CURVE_POINTS, MAX_MARKED_POINTS = 300, 30
SCALE_COLORS = {"macro": BLUE, "micro": GREEN}
TERM_PREFIX = "loss_"


def _select_rows(record: JobRecord, scale: str, is_reported: bool) -> list[Row]:
    """The first fold's rounds, or the row of its reported model, which earlier files lack."""
    return [
        row
        for row in record.tables["curves"]
        if (row["scale"], row.get("fold", 0), bool(row.get("fitted_model")))
        == (scale, 0, is_reported)
    ]


def _draw_curve(axes: Axes, rows: list[Row], column: str, color: str, label: str) -> None:
    rows = [row for row in rows[:: len(rows) // MAX_CURVE_POINTS + 1] if has_value(row, column)]
    if rows:
        steps, values = ([row[key] for row in rows] for key in ("step", column))
        marker = "o" if len(rows) < MAX_MARKED_POINTS else ""
        axes.plot(steps, values, color=color, marker=marker, label=label)
    set_integer_ticks(axes)


def _build_loss_chart(rows: list[Row]) -> Chart:
    axes = create_axes("step", "Loss")
    terms = [
        name for name in {k: None for row in rows for k in row} if name.startswith(TERM_PREFIX)
    ]
    for name, color in zip(terms, PALETTE, strict=False):
        _draw_curve(axes, rows, name, color, name.removeprefix(TERM_PREFIX))
    _draw_curve(axes, rows, "loss", BLACK, "sum")
    if all(np.all(np.asarray(line.get_ydata()) > 0) for line in axes.lines):
        axes.set_yscale("log")
        set_plain_tick_labels(axes.yaxis)
    caption = "The macro model, in the mean over each round's training steps."
    return render_chart(axes, "The loss and its terms", caption)


def _build_error_chart(record: JobRecord) -> Chart:
    is_discrete = has_value(record.tables["summary"][0], "log_loss")
    axes = create_axes("step", "Log-loss (nats)" if is_discrete else "Error (standard units)")
    for scale, color in SCALE_COLORS.items():
        _draw_curve(axes, _select_rows(record, scale, False), "error", color, scale)
    return render_chart(axes, "Validation error")


def _build_information_chart(record: JobRecord) -> Chart:
    axes, sentences = create_axes("step", "Nats per dimension"), []
    for scale, color in SCALE_COLORS.items():
        _draw_curve(axes, _select_rows(record, scale, False), "j_validation", color, scale)
        for row in _select_rows(record, scale, True):
            axes.plot(row["step"], row["j"], "D", color=color, markerfacecolor="white")
            source = (
                f"from step {row['best_step']:,.0f}" if row["best_step"] else "not from this curve"
            )
            sentences.append(
                f"The {scale} model is {row['fitted_model']}, {source}. Its J is "
                f"{format_number(row['j_validation'])} on validation data and "
                f"{format_number(row['j'])} on test data (◇)."
            )
    return render_chart(axes, "J on validation data", " ".join(sentences))


def build_training_section(record: JobRecord, note: str) -> Section:
    rounds = _select_rows(record, "macro", False)
    charts = [_build_loss_chart(rounds)] if any(has_value(row, "loss") for row in rounds) else []
    charts += [_build_error_chart(record), _build_information_chart(record)]
    text = (
        "The best weights of the last stage are reported. After a warm start, the last layer of "
        "the macro step is refitted on them."
    )
    if any(row.get("fold") for row in record.tables["curves"]):
        text += " This is the first fold; the reported J is the mean over all folds' test data."
    return Section("Training", text + note, charts)
