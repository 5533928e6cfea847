"""ΔJ, J and MAE against one swept key, with a line for each setting of the other keys."""

from collections.abc import Iterator
from os.path import commonprefix

import numpy as np
from matplotlib.axes import Axes

from nisrun.core.types import Row
from nisrun.report.blocks import Section
from nisrun.report.charts import BOTTOM_MARGIN, create_axes, render_chart, set_x_scale
from nisrun.report.formatting import format_key, format_overrides, format_setting
from nisrun.report.style import PALETTE, draw_mean_with_band
from nisrun.storage.settings import group_by_setting

MEASURE_TITLES = {"delta_j": "ΔJ", "j": "J", "mae": "MAE"}
MAX_KEYS, MAX_TICKS, MAX_TICK_LENGTH = 3, 12, 14
MAX_UPRIGHT_CHARACTERS = 36  # of all tick labels together; longer labels are rotated
ROTATED_BOTTOM_MARGIN = 1.35  # inches


def _parse_positions(labels: list[str]) -> dict[str, float] | None:
    """The value of each label, or None unless all are finite numbers."""
    try:
        positions = {label: float(label) for label in labels}
    except ValueError:
        return None
    return positions if np.isfinite(list(positions.values())).all() else None


def _abbreviate_labels(labels: list[str]) -> list[str]:
    """Truncate long labels, such as paths, to the part where they begin to differ."""
    prefix_length = len(commonprefix(labels))  # noqa: RUF071 (by character, not by component)
    start = max(min(prefix_length - 6, max(map(len, labels)) - MAX_TICK_LENGTH), 0)
    stop, prefix = start + MAX_TICK_LENGTH, "…" if start else ""
    return [prefix + label[start:stop] + ("…" if len(label) > stop else "") for label in labels]


def _set_category_ticks(axes: Axes, labels: list[str], is_rotated: bool) -> None:
    stride = (len(labels) - 1) // MAX_TICKS + 1
    axes.set_xticks(range(0, len(labels), stride), labels[::stride])
    axes.set_xlim(-0.5, len(labels) - 0.5)
    for tick in axes.get_xticklabels() if is_rotated else []:
        tick.set(rotation=45, ha="right", rotation_mode="anchor", fontsize=8)


def _describe_charts(rows: list[Row], key: str, line_count: int) -> str:
    sentences = []
    if key != "seed":
        sentences.append("Means, with one standard deviation over any seeds as a band or bar.")
    if any(row["q_setting"] == "auto" for row in rows):
        sentences.append("A scan is shown at its best scale.")
    if line_count > len(PALETTE):
        sentences.append(f"{len(PALETTE)} of {line_count:,} lines are drawn.")
    return " ".join(sentences)


def _build_key_section(rows: list[Row], key: str, other_keys: list[str]) -> Section:
    labels = list(dict.fromkeys(format_setting(row[key]) for row in rows))
    numbers, lines = _parse_positions(labels), group_by_setting(rows, other_keys)
    positions = numbers or {label: float(index) for index, label in enumerate(labels)}
    shown_lines, ticks, charts = lines[: len(PALETTE)], _abbreviate_labels(labels), []
    is_rotated = not numbers and len(ticks) * max(map(len, ticks)) > MAX_UPRIGHT_CHARACTERS
    is_connected = bool(numbers) and key != "seed"

    def get_position(seed_rows: list[Row]) -> float:
        return positions[format_setting(seed_rows[0][key])]

    for measure, title in MEASURE_TITLES.items():
        margin = ROTATED_BOTTOM_MARGIN if is_rotated else BOTTOM_MARGIN
        axes = create_axes(format_key(key), measure, margin)
        for index, line in enumerate(shown_lines):
            points = sorted(group_by_setting(line, [key]), key=get_position)
            offset = 0 if numbers else 0.07 * (index - (len(shown_lines) - 1) / 2)
            x = [get_position(seed_rows) + offset for seed_rows in points]
            samples = [[row[measure] for row in seed_rows] for seed_rows in points]
            label = format_overrides(line[0], other_keys) or None
            draw_mean_with_band(axes, x, samples, index, label, is_connected)
        if numbers:
            set_x_scale(axes, list(numbers.values()))
        else:
            _set_category_ticks(axes, ticks, is_rotated)
        charts.append(render_chart(axes, f"{title} against {format_key(key)}"))
    return Section(f"Against {format_key(key)}", _describe_charts(rows, key, len(lines)), charts)


def _label_fitted_models(rows: list[Row]) -> list[Row]:
    """The rows, with a `model` that also names what was fitted wherever that is another model."""
    labels = {}
    for model in {row["model"] for row in rows}:
        fitted = sorted({row.get("fitted_model") or model for row in rows if row["model"] == model})
        labels[model] = model if fitted == [model] else f"{'/'.join(fitted)} ({model})"
    return [row | {"model": labels[row["model"]]} for row in rows]


def build_sweep_sections(rows: list[Row], keys: list[str]) -> Iterator[Section]:
    """A section for each of the MAX_KEYS `keys` with the most values in the successful `rows`."""
    rows = _label_fitted_models(rows)
    counts = {key: len({format_setting(row[key]) for row in rows}) for key in keys}
    varying_keys = sorted((key for key in keys if counts[key] > 1), key=lambda key: -counts[key])
    x_keys = [key for key in varying_keys if key != "condition"]
    for key in x_keys[:MAX_KEYS] or ["seed"]:
        yield _build_key_section(rows, key, [other for other in varying_keys if other != key])
