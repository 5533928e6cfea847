"""Boids: tracks, larger start radii, the scales during training, attributions and noise."""

import numpy as np
from matplotlib.figure import Figure

from nisrun.data_gen.boids import COORDINATES, FLOCK_SIZE, FLOCKS
from nisrun.figures import published
from nisrun.figures.panels import (
    CONVENTIONS,
    PanelGrid,
    add_headroom,
    add_legend,
    circle_points,
    draw_curve,
    draw_delta_j_by_scale,
    draw_model_curves,
    draw_nmae_panel,
    draw_published_points,
)
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line
from nisrun.report.style import BLACK, BLUE, GREY, VERMILION
from nisrun.storage.records import JobRecord

BOID_COUNT = len(FLOCKS) * FLOCK_SIZE
NOISE_SYMBOLS = {"alpha": "α", "delta_max": "δmax"}
START_LABELS = {"paper": "fixed start", "free": "free start"}


def _extract_positions(channels: np.ndarray) -> np.ndarray:
    """[..., channel] → [..., boid, 2]."""
    return channels.reshape(*channels.shape[:-1], BOID_COUNT, len(COORDINATES))[..., :2]


def _draw_tracks(grid: PanelGrid, sweep: Sweep) -> None:
    observed, predicted = (
        _extract_positions(sweep.first_record.arrays[f"examples/{name}"][0])
        for name in ("observed", "rollout")
    )
    title = f"{len(predicted)}-step tracks, α = {sweep.list_values('alpha')[0]:g}"
    axes = grid.add_panel(title, "x (arena units)", "y (arena units)")
    true_lines = axes.plot(*observed.transpose(2, 0, 1), color=BLACK, alpha=0.35, linewidth=0.7)
    predicted_lines = axes.plot(*predicted.transpose(2, 0, 1), "--", color=BLUE, linewidth=0.7)
    start_points = axes.plot(*observed[0].T, ".", color=BLACK, markersize=2)
    axes.set_aspect("equal", "datalim")
    add_legend(
        axes,
        handles=[true_lines[0], predicted_lines[0], *start_points],
        labels=["True", "NIS+", "Start"],
        ncols=3,
        loc=9,
        columnspacing=0.8,
    )


def compute_boid_attributions(record: JobRecord) -> np.ndarray:
    """[variable, boid]: the attributions of each boid's channels, over the variable's maximum."""
    by_boid = record.arrays["attributions"].reshape(-1, BOID_COUNT, len(COORDINATES)).sum(-1)
    return by_boid / by_boid.max(1, keepdims=True).clip(1e-300)


def _draw_attributions(grid: PanelGrid, record: JobRecord, start: str) -> None:
    matrix = compute_boid_attributions(record)
    axes = grid.add_panel(f"Attribution, {start}", "Boid (flock 1 | flock 2)", "Macro variable")
    bounds = 0.5, BOID_COUNT + 0.5, len(matrix) + 0.5, 0.5
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=bounds)
    axes.plot(1 + matrix.argmax(1), 1 + np.arange(len(matrix)), "o", color=VERMILION, mec="w")
    axes.axvline(FLOCK_SIZE + 0.5, color=BLACK, linewidth=1)
    axes.set(xticks=[1, 4, 8, 12, 16], yticks=1 + np.arange(len(matrix)))
    grid.figure.colorbar(image, label="Share of the maximum (dot)")


def _draw_training_curves(grid: PanelGrid, sweep: Sweep, start: str) -> None:
    training_measures = sweep.training_measures
    titles = {f"delta_j{suffix}": f"ΔJ, {start}" for suffix in CONVENTIONS}
    for column, title in (titles | {"mae": f"One-step error, {start}"}).items():
        axes = grid.add_panel(title, "step", column)
        for series_index, (q, rows) in enumerate(training_measures.groupby("q")):
            draw_curve(axes, rows, "step", column, series_index, f"q = {q:g}")
        if column == "mae":
            axes.set_ylim(0, None)
        add_headroom(axes, 0.3)
        add_legend(axes, ncols=2, loc="upper right")


def _draw_radius_generalization(grid: PanelGrid, sweep: Sweep) -> None:
    radius = sweep.rows["sim.test_radius"].astype(float).fillna(sweep.rows["sim.radius"])
    axes = grid.add_panel("Wider starts", "Start radius (arena units)", "mae_rollout", span=2)
    draw_model_curves(axes, sweep.assign_column("radius", radius), "radius", "mae_rollout")
    axes.axvline(
        sweep.list_values("sim.radius")[0], color=GREY, linestyle=":", label="As in training"
    )
    add_legend(axes, loc="upper center", ncols=3)


def draw_figure(sweep: Sweep) -> Figure:
    with_curves = sweep.select_coarsest().filter_rows({"measures.curves": True})
    without_curves = sweep.select_coarsest().filter_rows({"measures.curves": False})
    noise = with_curves.list_values("delta_max")[0]
    title = f"Boids: (a–c) without observation noise, the rest at δmax = {noise:g}; (d–k) NIS+"
    grid, alphas = (
        PanelGrid(title, sweep, 4, 4, zoom=0.95),
        sorted(without_curves.list_values("alpha")),
    )
    for alpha in (alphas[0], alphas[-1]):
        _draw_tracks(
            grid,
            without_curves.filter_rows({"sim.test_radius": None}, model="nisplus", alpha=alpha),
        )
    _draw_radius_generalization(grid, without_curves.filter_rows(alpha=alphas[0]))
    for start, name in START_LABELS.items():
        subset = with_curves.filter_rows({"sim.start": start}, model="nisplus")
        _draw_training_curves(grid, subset, name)
        _draw_attributions(
            grid, subset.filter_rows(q=without_curves.list_values("q")[0]).first_record, name
        )
    for start, name in START_LABELS.items():
        subset = with_curves.filter_rows({"sim.start": start})
        draw_delta_j_by_scale(grid, subset, f"ΔJ, {name}", shows_published=start == "paper")
    return grid.figure


def draw_noise(sweep: Sweep) -> Figure:
    sweep = sweep.select_coarsest()
    grid = PanelGrid(
        f"Boids against noise, NIS+ at q = {sweep.list_values('q')[0]}", sweep, 2, 4, 0.92
    )
    for noise, other_noise in (("delta_max", "alpha"), ("alpha", "delta_max")):
        fixed_value = sweep.rows[other_noise].mode()[0]
        rows, condition = (
            sweep.filter_rows({other_noise: fixed_value}).rows,
            f"{NOISE_SYMBOLS[other_noise]} = {fixed_value:g}",
        )
        for suffix in CONVENTIONS:
            axes = grid.add_panel(f"ΔJ at {condition}", noise, f"delta_j{suffix}")
            draw_curve(axes, rows, noise, f"delta_j{suffix}", label="NIS+")
            if suffix:
                draw_published_points(axes, published.BOIDS_DELTA_J[noise])
            elif len(capped := rows[rows["at_floor"]].groupby(noise)["delta_j"].mean()):
                circle_points(axes, capped.index, capped, "J at its cap")
            add_legend(axes)
        axes = grid.add_panel(f"Rosas' Ψ at {condition}", noise, "psi")
        draw_reference_line(axes, 0)
        draw_curve(axes, rows, noise, "psi")
        add_legend(draw_nmae_panel(grid, rows, noise))
    return grid.figure
