"""Matplotlib figures of one result, for Python. They leave pyplot and rcParams unchanged."""

from io import BytesIO

import numpy as np
from matplotlib.figure import Figure

from nisrun.core.errors import SettingError
from nisrun.report.attributions import NO_GRADIENTS, compute_channel_shares
from nisrun.report.charts import CHART_WIDTH, PLOT_HEIGHT
from nisrun.report.rows import normalize_record
from nisrun.report.scale_map import MAP_TITLES, compute_map_height, draw_scale_map
from nisrun.report.scales import draw_against_q, select_scale_measures
from nisrun.report.style import use_style
from nisrun.storage.records import JobRecord

DECORATION_HEIGHT = 1.1  # inches for the title, labels and legend of one row of axes
BAR_PITCH = 0.22  # inches


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        with use_style():
            self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_scales(record: JobRecord) -> Figure:
    """Plot J (nats per dimension) and skill kept against q, for each fitted scale.

    A scan of recordings also gets maps of ΔJ and of collective skill kept over q and lag, above
    them. A skill ratio that is undefined at every scale gets no axes.
    """
    record = normalize_record(record)
    measures = select_scale_measures(record)
    heights = [PLOT_HEIGHT + DECORATION_HEIGHT]
    if has_map := "scale_map" in record.tables:
        heights.insert(0, compute_map_height(record) + DECORATION_HEIGHT)
    column_count = max(len(measures), len(MAP_TITLES)) if has_map else len(measures)
    with use_style():
        figure = NotebookFigure((CHART_WIDTH * column_count, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        if has_map:
            for index, (measure, title) in enumerate(MAP_TITLES.items(), start=1):
                axes = rows[0].add_subplot(1, len(MAP_TITLES), index, title=title)
                draw_scale_map(axes, record, measure)
            rows[0].legend(handles=axes.lines, loc="outside lower center", ncols=2)
        for index, measure in enumerate(measures, start=1):
            axes = rows[-1].add_subplot(1, len(measures), index)
            draw_against_q(axes, record, measure)
            axes.legend()
    return figure


def plot_attributions(record: JobRecord) -> Figure:
    """Plot the 20 channels with the largest share of the attributions, as horizontal bars.

    A share is the mean over the macro variables; the shares of all channels sum to 1. A contrast
    gets a bar for each condition.
    """
    if not len(record.arrays["attributions"]):
        raise SettingError(NO_GRADIENTS)
    shares, channels = compute_channel_shares(record), record.texts["channels"]
    order, bar_count = shares.rank_rows(), len(shares.means)
    positions, bar_height = np.arange(len(order)), 0.8 / bar_count
    with use_style():
        size = 6, DECORATION_HEIGHT + BAR_PITCH * len(order)
        figure = NotebookFigure(size, layout="constrained")
        axes = figure.add_subplot()
        for index, label in enumerate(shares.mean_labels):
            offset = (index - (bar_count - 1) / 2) * bar_height
            axes.barh(positions + offset, shares.means[index, order], bar_height, label=label)
        axes.set_yticks(positions, [channels[index] for index in order], parse_math=False)
        axes.set(xlabel="Share of attribution", ylim=(len(order) - 0.5, -0.5))
        if bar_count > 1:
            figure.legend(loc="outside upper center", ncols=bar_count)
    return figure
