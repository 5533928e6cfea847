"""Film and rest: error and ΔJ at each scale, and the attributions of the coarsest one."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nisrun.figures.panels import CONVENTIONS, PanelGrid, add_legend, draw_model_curves, set_q_ticks
from nisrun.figures.sweep import Sweep
from nisrun.report.attributions import normalize_attributions
from nisrun.report.charts import draw_reference_line
from nisrun.report.style import BLUE

CONDITIONS = ("Film", "Rest")  # in the order of sim.path
SHARE_LABEL = "Attribution (1 = average)"


def compute_region_attributions(sweep: Sweep) -> np.ndarray:
    """[seed, region]: each region's share of the macro state, where 1 is an even share."""
    shares = np.stack(
        [normalize_attributions(record.arrays["attributions"]).mean(0) for record in sweep.records]
    )
    return shares * shares.shape[1]


def average_by_network(sweep: Sweep) -> pd.DataFrame:
    """[network, seed] mean attributions; [region, seed] if the regions have no networks."""
    texts = sweep.first_record.texts
    names = texts.get("channel_groups") or texts["channels"]
    return (
        pd.DataFrame(compute_region_attributions(sweep).T)
        .groupby(np.array(names), sort=False)
        .mean()
    )


def _draw_attribution_panels(grid: PanelGrid, sweep: Sweep, condition: str) -> None:
    title = f"{condition}: NIS+, q = {sweep.rows['q'].min()}"
    networks = average_by_network(sweep)
    top = networks.loc[networks.mean(axis=1).nlargest(17).index[::-1]]
    bar_axes = grid.add_panel(
        title,
        SHARE_LABEL,
        "Network" if sweep.first_record.texts.get("channel_groups") else "Region",
    )
    bar_axes.barh(top.index, top.mean(axis=1), xerr=top.std(axis=1).fillna(0), color=BLUE)
    bar_axes.set_yticks(range(len(top)), [name or "(none)" for name in top.index], fontsize=7.5)
    if (centroids := sweep.first_record.arrays.get("centroids")) is None:
        return
    values = compute_region_attributions(sweep).mean(0)
    order = np.argsort(values)
    for view, x_axis, y_axis in (("from above", 0, 1), ("from the side", 1, 2)):
        axes = grid.add_panel(
            f"{condition}, {view}", f"{'xyz'[x_axis]} (mm)", f"{'xyz'[y_axis]} (mm)"
        )
        points = axes.scatter(
            centroids[order, x_axis],
            centroids[order, y_axis],
            22,
            values[order],
            cmap="viridis",
            vmin=0,
        )
        axes.set_aspect("equal", "datalim")
    grid.figure.colorbar(points, label=SHARE_LABEL)


def draw_figure(sweep: Sweep) -> Figure:
    paths = sweep.list_values("sim.path")
    sweeps = {
        name: sweep.filter_rows({"sim.path": path})
        for name, path in zip(CONDITIONS, paths, strict=False)
    }
    has_centroids = "centroids" in sweep.first_record.arrays
    grid = PanelGrid(
        "fMRI: a film beside rest", sweep, len(sweeps) + (len(sweeps) if has_centroids else 1), 3
    )
    titles = {"mae_rollout": "error"} | {
        f"delta_j{suffix}": f"ΔJ, {convention}" for suffix, convention in CONVENTIONS.items()
    }
    for condition, subset in sweeps.items():
        for column, title in titles.items():
            axes = grid.add_panel(f"{condition}: {title}", "q", column)
            draw_model_curves(axes, subset, "q", column)
            set_q_ticks(axes, sorted(subset.list_values("q")))
            if column != "mae_rollout":
                draw_reference_line(axes, 0)
            add_legend(axes)
    for condition, subset in sweeps.items():
        _draw_attribution_panels(grid, subset.filter_rows(model="nisplus"), condition)
    return grid.figure
