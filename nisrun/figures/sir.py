"""The SIR epidemic: training, vector fields, generalisation and noise."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nisrun.data_gen import sir
from nisrun.data_gen.simulation import iterate
from nisrun.figures import published
from nisrun.figures.panels import (
    CONVENTIONS,
    MODEL_LABELS,
    PanelGrid,
    add_headroom,
    add_legend,
    circle_points,
    draw_curve,
    draw_model_curves,
    draw_model_points,
    draw_nmae_panel,
    draw_published_points,
    set_decade_ticks,
    split_by_model,
)
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line
from nisrun.report.style import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    SKY,
    VERMILION,
)
from nisrun.storage.records import JobRecord

TRIANGLE_VARIANCES = np.array([1, 3]) / 36  # of uniform (S, I), along its principal axes
PHASE_AXES = "Susceptible S (share)", "Infected I (share)"
REGIONS = {"whole": "the whole triangle", "partial": "S ≥ 1/3"}
ARROW_SPACING = 0.1
BAR_WIDTH = 0.4


def compute_exact_j(sigma: NDArray) -> NDArray:
    """J at q = 2, in nats per dimension, for noise levels `sigma` of any shape, as dt → 0.

    The uniform triangle is approximated as Gaussian. J at q = 4 is half of this.
    """
    correlations = TRIANGLE_VARIANCES / (TRIANGLE_VARIANCES + sigma[..., None] ** 2 / 4)
    return -np.log1p(-(correlations**2)).sum(-1) / 4


def _describe_system(sweep: Sweep) -> str:
    return f"SIR at dt = {sweep.list_values('sim.dt')[0]:g}, σ = {sweep.list_values('sigma')[0]:g}"


def _shade_region(axes: Axes, region: str, **style: Any) -> None:
    s = np.array(sir.SUSCEPTIBLE_RANGE[region])
    axes.fill(s[[0, 1, 1, 0]], [0, 0, *(1 - s[::-1])], **style)


def _draw_phase_space(grid: PanelGrid) -> None:
    axes = grid.add_panel("Phase space", *PHASE_AXES)
    _shade_region(axes, "whole", color=SKY, alpha=0.25, label="Whole region")
    _shade_region(axes, "partial", fill=False, hatch="///", color=ORANGE, label="Partial: S ≥ 1/3")
    s = np.linspace(0.15, 0.95, 7)
    for index, path in enumerate(iterate(sir.step, np.column_stack([s, 1 - s]), 2500)):
        axes.plot(*path[::20].T, color=BLACK, lw=0.8, label=None if index else "Trajectories")
        axes.annotate("", path[110], path[100], arrowprops={"arrowstyle": "->", "lw": 0.8})
    add_legend(axes)


def draw_training(sweep: Sweep) -> Figure:
    grid = PanelGrid(
        f"{_describe_system(sweep)}: the six models during training", sweep, 2, 2, 1.15
    )
    _draw_phase_space(grid)
    error_axes = grid.add_panel("One-step error", "step", "mae")
    draw_model_curves(error_axes, sweep, "step", "mae")
    error_axes.set_ylim(0, None)
    add_legend(error_axes, ncols=2, loc="upper right")
    for suffix, convention in CONVENTIONS.items():
        axes = grid.add_panel(f"J, {convention}", "step", f"j{suffix}")
        draw_model_curves(axes, sweep, "step", f"j{suffix}")
    for (model, j), style in zip(published.SIR_FINAL_J.items(), ("--", ":"), strict=True):
        draw_reference_line(axes, j, f"Published {MODEL_LABELS[model]}, step 30,000", style)
    add_headroom(axes, 0.25)
    add_legend(axes, handles=[line for line in axes.lines if line.get_color() == GREY], loc=2)
    return grid.figure


def compute_field_error(record: JobRecord, in_training_region: bool) -> float:
    """The RMS error of the decoded macro step over the RMS true step, in or outside S ≥ 1/3."""
    true, learned = record.arrays["field/true_micro"], record.arrays["field/learned_micro"]
    mask = (
        record.arrays["field/micro"][:, 0] >= sir.SUSCEPTIBLE_RANGE["partial"][0]
    ) == in_training_region
    return float(np.linalg.norm((learned - true)[mask]) / np.linalg.norm(true[mask]))


def _select_grid_states(record: JobRecord) -> NDArray:
    """The indices of the states nearest to the points of a grid, so that arrows do not overlap."""
    cells = record.arrays["field/micro"][:, :2] / ARROW_SPACING
    order = np.argsort(np.abs(cells % 1 - 0.5).max(1))
    return order[np.unique(np.floor(cells[order]), axis=0, return_index=True)[1]]


def _draw_arrows(
    axes: Axes, origins: NDArray, true: NDArray, learned: NDArray, color: str, name: str
) -> None:
    """The longest true arrow spans an eighth of the panel. A longer learned field is rescaled."""
    divisor = max(round(np.abs(learned).max() / np.abs(true).max()), 1)
    learned_label = f"Learned ÷ {divisor}" if divisor > 1 else "Learned"
    scale = 8 * np.abs(true / np.ptp(origins, axis=0)).max()
    for steps, arrow_color, label in (
        (true, GREY, name),
        (learned / divisor, color, learned_label),
    ):
        arrow: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "width": 0.005}
        axes.quiver(*origins.T, *steps.T, scale=scale, color=arrow_color, label=label, **arrow)
    axes.margins(0.08)
    add_headroom(axes, 0.12)
    add_legend(axes, ncols=2, loc="upper right")


def _draw_decoded_field(grid: PanelGrid, record: JobRecord, label: str, color: str) -> None:
    selected = _select_grid_states(record)
    origins, true, learned = (  # each of S and I is the mean of its two sensors
        record.arrays[f"field/{name}"][selected].reshape(-1, 2, 2).mean(1)
        for name in ("micro", "true_micro", "learned_micro")
    )
    axes = grid.add_panel(f"{label}, decoded", *PHASE_AXES)
    _shade_region(axes, "partial", color=ORANGE, alpha=0.12, linewidth=0)
    _draw_arrows(axes, origins, true, learned, color, "True")


def _draw_macro_field(grid: PanelGrid, record: JobRecord, label: str, color: str) -> None:
    selected = _select_grid_states(record)
    origins, true, learned = (
        record.arrays[f"field/{name}"][selected] for name in ("macro", "pushed", "learned")
    )
    axes = grid.add_panel(f"{label}, macro space", "y₁", "y₂")
    _draw_arrows(axes, origins, true, learned, color, "Pushed forward")


def draw_field(sweep: Sweep) -> Figure:
    title = f"{_describe_system(sweep)}: vector fields learned from S ≥ 1/3"
    grid, sweep = PanelGrid(title, sweep, 2, 3, zoom=1.1), sweep.select_coarsest()
    regions = (True, "S ≥ 1/3, trained on"), (False, "S < 1/3")
    for (subset, series_index, label), (in_training_region, region) in zip(
        split_by_model(sweep), regions, strict=False
    ):
        _draw_decoded_field(grid, subset.first_record, label, PALETTE[series_index])
        _draw_macro_field(grid, subset.first_record, label, PALETTE[series_index])
        axes = grid.add_panel(region, y="Field error / true field (RMS)")
        errors = [compute_field_error(record, in_training_region) for record in sweep.records]
        draw_model_points(axes, sweep.assign_column("field_error", errors), "field_error")
        draw_reference_line(axes, 1, "Predicting no motion")
        axes.set_ylim(0, None)
        add_headroom(axes, 0.15)
        add_legend(axes, loc="upper right")
    return grid.figure


def _draw_error_bars(axes: Axes, sweep: Sweep, published_values: dict[str, float]) -> None:
    """Each model's mean beside its published one, with a point for each seed."""
    models = [model for model in MODEL_LABELS if model in sweep.list_values("model")]
    errors, positions = sweep.rows.groupby("model")["mae_rollout"], np.arange(len(models))
    for offset, heights, color, label in (
        (-BAR_WIDTH / 2, errors.mean()[models], BLUE, "Measured"),
        (BAR_WIDTH / 2, [published_values[model] for model in models], GREY, "Published"),
    ):
        bars = axes.bar(positions + offset, heights, BAR_WIDTH, color=color, label=label)
        for bar in bars:  # at the base, since a diverged model's bar leaves the axes
            base, text = (bar.get_center()[0], 0), f"{bar.get_height():.3f}"
            style: dict = {"rotation": 90, "color": "w", "fontsize": 7.5, "ha": "center"}
            axes.annotate(text, base, (0, 4), textcoords="offset points", va="bottom", **style)
    seed_positions = sweep.rows["model"].map(models.index) - BAR_WIDTH / 2
    axes.plot(seed_positions, sweep.rows["mae_rollout"], ".", color=BLACK, label="Seeds")
    axes.set_xticks(positions, [MODEL_LABELS[model] for model in models])


def draw_generalization(sweep: Sweep) -> Figure:
    title = f"{_describe_system(sweep)}: ten-step predictions from S ≤ 0.3"
    if sweep.rows["measures.rollouts"].all():
        sweep = sweep.average_checkpoints("mae_rollout", published.SIR_FIRST_CHECKPOINT_STEP)
        title += ", mean over checkpoints"
    grid = PanelGrid(title, sweep, 1, 2, 1.2)
    for region, name in REGIONS.items():
        axes = grid.add_panel(f"Trained on {name}", y="mae_rollout")
        subset = sweep.filter_rows({"sim.train_region": region})
        _draw_error_bars(axes, subset, published.SIR_ROLLOUT_MAE[region])
        draw_reference_line(axes, sweep.list_values("sigma")[0] * np.sqrt(2 / np.pi), "Noise floor")
        axes.sharey(grid.figure.axes[0])
    largest = max(max(each.values()) for each in published.SIR_ROLLOUT_MAE.values())
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.6 * largest))
    add_headroom(axes, 0.1)
    add_legend(grid.figure.axes[0], ncols=2, loc="upper left")
    return grid.figure


def draw_noise(sweep: Sweep) -> Figure:
    title = f"SIR at dt = {sweep.list_values('sim.dt')[0]:g} against observation noise"
    grid, rows = PanelGrid(f"{title}, NIS+ at q = 2", sweep, 2, 3), sweep.rows
    sigmas = np.geomspace(rows["sigma"].min(), rows["sigma"].max(), 100)
    exact, published_values = compute_exact_j(sigmas), published.SIR_BY_SIGMA
    for suffix, convention in CONVENTIONS.items():
        j_axes = grid.add_panel(f"J, {convention}", "sigma", f"j{suffix}")
        draw_curve(j_axes, rows, "sigma", f"j{suffix}", 0, "Macro")
        draw_curve(j_axes, rows, "sigma", f"j{suffix}_micro", 1, "Micro")
        delta_j_axes = grid.add_panel(f"ΔJ, {convention}", "sigma", f"delta_j{suffix}")
        draw_curve(delta_j_axes, rows, "sigma", f"delta_j{suffix}", label="NIS+")
        if suffix:
            draw_published_points(j_axes, published_values["j_paper"], BLUE, "Published macro")
            draw_published_points(
                j_axes, published_values["j_paper_micro"], VERMILION, "Published micro"
            )
            draw_published_points(delta_j_axes, published_values["delta_j_paper"])
            psi_axes = grid.add_panel("Rosas' Ψ", "sigma", "psi")
            draw_reference_line(psi_axes, 0)
            draw_curve(psi_axes, rows, "sigma", "psi", label="NIS+")
            draw_published_points(psi_axes, published_values["psi"])
        else:
            for axes, factor, label in (
                (j_axes, 1, "Exact"),
                (j_axes, 0.5, None),
                (delta_j_axes, 0.5, "Exact"),
            ):
                axes.plot(sigmas, factor * exact, "--", color=BLACK, linewidth=0.9, label=label)
            capped = rows[rows["at_floor"]].groupby("sigma", as_index=False)["j"].mean()
            if len(capped):
                circle_points(j_axes, capped["sigma"], capped["j"], "At the cap: a bound")
            draw_nmae_panel(grid, rows, "sigma")
    for axes in grid.figure.axes:
        set_decade_ticks(axes)
        add_legend(axes)
    return grid.figure
