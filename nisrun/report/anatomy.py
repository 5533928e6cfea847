"""Values of channels, drawn on a brain or a scalp."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from nisrun.report.charts import CHART_WIDTH
from nisrun.report.style import GREY
from nisrun.storage.records import JobRecord

MAP_HEIGHT = 2.1  # inches
# Each view's left edge and width as shares of the figure, and the coordinates that it shows.
SCALP_VIEWS = {"From above": (0.0, 0.84, [0, 1])}
BRAIN_VIEWS = {"From above": (0.0, 0.38, [0, 1]), "From the right": (0.39, 0.46, [1, 2])}
OUTLINE_MARGIN = 1.12
MIN_NAMED_SHARE = 0.8  # of the channels, that must have a standard electrode's name
STANDARD_MONTAGE = "spherical_1005"
OLD_ELECTRODE_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}


@dataclass(frozen=True)
class Anatomy:
    """`positions` [channel, 3] are right, anterior and superior; NaN where unknown."""

    positions: NDArray
    is_scalp: bool


def find_standard_positions(channels: Sequence[str]) -> NDArray | None:
    """[channel, 3] on a sphere, by names such as Cz, `Fc5.` or `EEG Fp1-Ref`. It needs MNE."""
    names = [c.casefold().removeprefix("eeg ").removesuffix("-ref").strip(". ") for c in channels]
    names = [OLD_ELECTRODE_NAMES.get(name, name) for name in names]
    if not any(name.endswith("z") or name.startswith("fp") for name in names):
        return None  # c1, c2, ... are column numbers more often than electrodes
    try:
        from mne.channels import make_standard_montage  # type: ignore[import-untyped]
    except ImportError:
        return None
    montage = make_standard_montage(STANDARD_MONTAGE).get_positions()["ch_pos"]
    known = {name.casefold(): xyz for name, xyz in montage.items()}
    positions = np.array([known.get(name, np.full(3, np.nan)) for name in names])
    return positions if np.isfinite(positions[:, 0]).mean() >= MIN_NAMED_SHARE else None


def find_anatomy(record: JobRecord) -> Anatomy | None:
    """From the labels' centroids, the file's montage, or the channels' names."""
    if "centroids" in record.arrays:
        return Anatomy(record.arrays["centroids"], False)
    if (positions := record.arrays.get("sensor_positions")) is not None:
        design = np.c_[2 * positions, np.ones(len(positions))]
        sphere, _, rank, _ = np.linalg.lstsq(design, np.square(positions).sum(1))
        return Anatomy(positions - sphere[:3] * (rank == 4), True)
    positions = find_standard_positions(record.texts["channels"])
    return None if positions is None else Anatomy(positions, True)


def _draw_outline(axes: Axes, points: NDArray) -> None:
    from scipy.spatial import ConvexHull, QhullError  # scipy is slow to import

    try:
        hull = points[ConvexHull(points).vertices]
    except QhullError:  # the points lie on a line
        return
    hull = hull.mean(0) + OUTLINE_MARGIN * (hull - hull.mean(0))
    for _ in range(3):  # Chaikin's corner cutting
        following = np.roll(hull, -1, axis=0)
        hull = np.stack([3 * hull + following, hull + 3 * following], axis=1).reshape(-1, 2) / 4
    axes.fill(*hull.T, facecolor="#EEEEEE", edgecolor=GREY, linewidth=0.6, zorder=0)


def _project_scalp(axes: Axes, positions: NDArray) -> NDArray:
    """Draw the head from above, and return the azimuthal equidistant projection [channel, 2]."""
    radii = np.hypot(positions[:, 0], positions[:, 1])
    angles = np.arctan2(radii, positions[:, 2]) / (np.pi / 2)
    axes.add_patch(Circle((0, 0), 1, facecolor="#EEEEEE", edgecolor=GREY, linewidth=0.6, zorder=0))
    axes.plot([-0.12, 0, 0.12], [0.99, 1.14, 0.99], color=GREY, linewidth=0.6, zorder=0)
    return positions[:, :2] * (angles / np.maximum(radii, 1e-12))[:, None]


def draw_channel_map(anatomy: Anatomy, values: NDArray, is_clear: NDArray, limit: float) -> Axes:
    """A new figure of `values` [channel], coloured from −`limit` to `limit`.

    Channels that are not `is_clear` [channel] are drawn small.
    """
    figure, order = Figure((CHART_WIDTH, MAP_HEIGHT)), np.argsort(np.abs(values))
    sizes = np.where(is_clear, 1, 0.2) * np.clip(4000 / len(values), 8, 70)
    for title, (left, width, columns) in (SCALP_VIEWS if anatomy.is_scalp else BRAIN_VIEWS).items():
        axes = figure.add_axes((left, 0, width, 0.9), aspect="equal")
        axes.set_axis_off()
        figure.text(left + width / 2, 0.93, title, ha="center", fontsize=8, color=GREY)
        if anatomy.is_scalp:
            points = _project_scalp(axes, anatomy.positions)
        else:
            _draw_outline(axes, points := anatomy.positions[:, columns])
        x, y = points[order].T
        dots = axes.scatter(
            x, y, sizes[order], values[order], cmap="RdBu_r", vmin=-limit, vmax=limit, lw=0
        )
    figure.colorbar(
        dots,
        figure.add_axes((0.86, 0.15, 0.025, 0.65)),
        boundaries=np.linspace(-limit, limit, 22),  # few enough to stay vector graphics
        ticks=[-limit, 0, limit],
        format="{x:.2g}",
    )
    return axes
