"""The Game of Life: a glider over several steps, a random board, and ΔJ for NIS+ and NIS."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nisrun.data_gen.life import BLOCK_SIDE, BLOCKS, GENERATIONS, SIDE, to_boards
from nisrun.figures.panels import CONVENTIONS, PanelGrid, draw_model_points
from nisrun.figures.sweep import Sweep
from nisrun.report.charts import draw_reference_line

PATTERNS = {"random": "Random boards", "glider": "Gliders"}
SHOWN_STEPS = 6
COLUMN_COUNT = 4


def _list_board_series(sweep: Sweep) -> dict[str, NDArray]:
    """[step, row, column] images of the first test trajectory, from its second frame on.

    Of a frame's two generations, the first is shown. A macro state fills its block.
    """
    arrays = {
        name: values[0]
        for name, values in sweep.first_record.arrays.items()
        if name.startswith("examples/")
    }
    macro = arrays["examples/macro"][1:].reshape(
        len(arrays["examples/one_step"]), BLOCKS, BLOCKS, -1
    )
    series = {
        "true": to_boards(arrays["examples/observed"][1:])[:, 0],
        "macro": macro[..., 0].repeat(BLOCK_SIDE, 1).repeat(BLOCK_SIDE, 2),
        "one_step": to_boards(arrays["examples/one_step"])[:, 0],
        "rollout": to_boards(arrays["examples/rollout"])[:, 0],
    }
    return {name: images[:SHOWN_STEPS] for name, images in series.items()}


def compute_centering_shift(boards: NDArray) -> tuple[int, ...]:
    """The roll, in whole blocks, that centres the live cells of [step, row, column] boards."""
    phases = np.exp(2j * np.pi * np.arange(SIDE) / SIDE)
    centers = (np.angle(boards.sum((0, axis)) @ phases) / (2 * np.pi) for axis in (2, 1))
    return tuple(BLOCK_SIDE * round((0.5 - center) * BLOCKS) for center in centers)


def _draw_board_series(grid: PanelGrid, title: str, boards: NDArray, is_macro: bool) -> None:
    """One row of boards, side by side."""
    axes = grid.add_panel(title, y="Row (cells)", span=COLUMN_COUNT)
    starts = (SIDE + 1) * np.arange(len(boards))
    style: dict = {"cmap": "Greys", "vmin": 0, "vmax": 1}
    if is_macro:
        style = {"cmap": "cividis", "vmin": boards.min(), "vmax": boards.max()}
    for start, board in zip(starts.tolist(), boards, strict=True):
        axes.imshow(board, extent=(start, start + SIDE, SIDE, 0), **style)
        axes.fill(start + np.array([0, SIDE, SIDE, 0]), [0, 0, SIDE, SIDE], fill=False, lw=0.6)
    labels = [f"t + {GENERATIONS * step}" for step in range(1, len(boards) + 1)]
    axes.set_xticks(starts + SIDE / 2, labels)
    axes.set(xlim=(-0.2, starts[-1] + SIDE + 0.2), ylim=(SIDE + 0.2, -0.2), yticks=[0, SIDE])
    axes.spines[:].set_visible(False)


def draw_figure(sweep: Sweep) -> Figure:
    title = "Game of Life, learned from random boards. Boards show NIS+; grey is a probability"
    grid = PanelGrid(title, sweep, 7, COLUMN_COUNT, zoom=0.62)
    sweeps = {key: sweep.filter_rows({"sim.test_pattern": key}) for key in PATTERNS}
    glider, random = (
        _list_board_series(sweeps[key].filter_rows(model="nisplus")) for key in ("glider", "random")
    )
    shift = compute_centering_shift(glider["true"])
    for name, title in (
        ("true", "A glider"),
        ("macro", "Its macro state"),
        ("one_step", "Predicted from the frame before"),
        ("rollout", "Predicted from t alone"),
    ):
        _draw_board_series(grid, title, np.roll(glider[name], shift, (1, 2)), name == "macro")
    _draw_board_series(grid, "A random board", random["true"], False)
    _draw_board_series(grid, "Predicted from the frame before", random["one_step"], False)
    for key, name in PATTERNS.items():
        for suffix in CONVENTIONS:
            axes = grid.add_panel(name, y="ΔJ, papers' (nats)" if suffix else "ΔJ (nats)")
            draw_reference_line(axes, 0)
            draw_model_points(axes, sweeps[key], f"delta_j{suffix}")
            axes.margins(y=0.15)
    return grid.figure
