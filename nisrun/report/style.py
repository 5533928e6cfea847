"""The style that every figure shares: colours, fonts, axis labels, and bands over seeds."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import NullLocator, StrMethodFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's colour-blind-safe palette, with the colours that show best on white first.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, YELLOW = "#CC79A7", "#56B4E9", "#000000", "#F0E442"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, YELLOW)
MARKERS = "os^Dv<>p"
GREY = "#6B6B6B"

RC_PARAMS: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "text.usetex": False,
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "svg.fonttype": "none",  # the viewer's fonts draw the text, whatever its script
    "svg.hashsalt": "nisrun",
    "pdf.fonttype": 42,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
}

AXIS_LABELS = {
    "q": "Macro dimensions q",
    "ei": "EI (nats)",
    "j": "J (nats per dimension)",
    "delta_j": "ΔJ (nats per dimension)",
    "mae": "MAE (data units)",
    "nmae": "nMAE (standard deviations)",
    "skill_kept": "Skill kept (macro / micro)",
    "collective_skill_kept": "Collective skill kept",
    "collective_gain": "Collective gain (share)",
    "step": "Training steps",
    "frame": "Time (frames)",
    "horizon": "Steps ahead",
    "sigma": "Observation noise σ (data units)",
    "delta_max": "Observation noise δmax (data units)",
    "alpha": "Turning noise α (share of π)",
    "lag": "Lag (frames)",
}


def get_axis_label(name: str) -> str:
    """The label of a results column, with its unit. Any other text is returned unchanged."""
    return AXIS_LABELS.get(name, name)


@contextmanager
def use_style() -> Iterator[None]:
    """Apply RC_PARAMS in place of the user's matplotlibrc, and restore rcParams on exit."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(RC_PARAMS)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def set_plain_tick_labels(axis: Axis) -> None:
    """Label a logarithmic axis without mathtext, which the style turns off."""
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def draw_mean_with_band(
    axes: Axes,
    x: ArrayLike,
    samples: Sequence[Sequence[float]],
    series_index: int = 0,
    label: str | None = None,
    is_connected: bool = True,
) -> None:
    """Plot the mean of the samples at each x, with a band of one standard deviation.

    Args:
        x: [n] positions.
        samples: n sequences of values, such as one value for each seed.
        series_index: Selects the colour and the marker.
        is_connected: Whether a line joins the means. If not, error bars replace the band.
    """
    x, means = np.asarray(x), np.array([np.mean(values) for values in samples])
    deviations = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in samples])
    color, marker = PALETTE[series_index % len(PALETTE)], MARKERS[series_index % len(MARKERS)]
    is_connected = is_connected and len(x) > 1
    lower, upper = means - deviations, means + deviations
    if deviations.any() and is_connected:
        axes.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0)
    elif deviations.any():
        axes.vlines(x, lower, upper, color=color)
    line_style = "-" if is_connected else ""
    axes.plot(x, means, color=color, marker=marker, linestyle=line_style, label=label)
