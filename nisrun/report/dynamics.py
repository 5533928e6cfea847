"""The fitted model's macro time series and predictions."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nisrun.io.messages import format_count
from nisrun.report.attributions import normalize_attributions
from nisrun.report.blocks import Chart, Section
from nisrun.report.charts import create_axes, render_chart, set_integer_ticks
from nisrun.report.rows import get_lag
from nisrun.report.style import BLACK, BLUE, PALETTE, VERMILION
from nisrun.report.training import build_training_section
from nisrun.storage.records import JobRecord

MAX_FRAMES, MAX_TRAJECTORIES, MAX_VARIABLES = 300, 12, 5
MAX_CHANNELS, MAX_STEPS = 2, 60


def _select_macro_segments(record: JobRecord) -> list[NDArray]:
    """The [frame, variable] macro states of the first trajectories, standardised together."""
    ends = np.cumsum(record.arrays["macro_lengths"][:MAX_TRAJECTORIES])
    macro = record.arrays["macro"][: min(ends[-1], MAX_FRAMES), :MAX_VARIABLES].astype(float)
    deviations = macro.std(0)
    standardized = (macro - macro.mean(0)) / np.where(deviations > 0, deviations, 1)
    return np.split(standardized, ends[ends < len(macro)])


def _describe_segments(record: JobRecord, segments: list[NDArray]) -> str:
    caption = f"The first {format_count(sum(map(len, segments)), 'frame')}"
    if subjects := dict.fromkeys(record.texts.get("macro_subjects", [])[: len(segments)]):
        caption += f" of {', '.join(subjects)}"
    if len(segments) > 1:
        caption += f", in {len(segments)} trajectories"
    variables = format_count(record.arrays["macro"].shape[1], "variable")
    return f"{caption}; {segments[0].shape[1]} of {variables}."


def _build_macro_charts(record: JobRecord) -> Iterator[Chart]:
    segments = _select_macro_segments(record)
    variable_count = segments[0].shape[1]
    axes, start = create_axes("frame", "Standardised, and offset"), 0
    axes.set_prop_cycle(color=PALETTE[:variable_count])
    offsets = -np.arange(variable_count) * max(1.05 * np.ptp(np.concatenate(segments)), 1)
    for segment in segments:
        marker = "." if len(segment) < 3 else ""
        axes.plot(start + np.arange(len(segment)), segment + offsets, marker=marker, linewidth=1)
        start += len(segment)
    axes.set_yticks(offsets, [f"y{index + 1}" for index in range(variable_count)])
    set_integer_ticks(axes)
    yield render_chart(axes, "Macro time series", _describe_segments(record, segments))
    if variable_count > 1:
        axes = create_axes("y1 (standard deviations)", "y2 (standard deviations)")
        for segment in segments:
            axes.plot(*segment.T[:2], color=BLUE, linewidth=0.7, marker="o", markevery=[0])
        caption = "The same frames; a dot marks the start of a trajectory."
        yield render_chart(axes, "The first two macro variables", caption)


def _build_channel_chart(record: JobRecord, channel: int) -> Chart:
    observed, one_step, rollout = (
        record.arrays[f"examples/{name}"][0, :length, channel].astype(float)
        for name, length in (
            ("observed", MAX_STEPS + 1),
            ("one_step", MAX_STEPS),
            ("rollout", MAX_STEPS),
        )
    )
    time = np.arange(len(observed)) * get_lag(record)
    bounded_values = np.concatenate([observed, one_step[np.isfinite(one_step)]])
    in_range = np.abs(rollout - bounded_values.mean()) < 10 * (np.ptp(bounded_values) or 1)
    rollout = np.where(in_range, rollout, np.nan)
    axes, marker = create_axes("frame", "Value (data units)"), "o" if len(time) < 20 else ""
    axes.plot(time, observed, color=BLACK, marker=marker, linewidth=1, label="data")
    axes.plot(time[1:], one_step, color=BLUE, marker=marker, label="one step ahead")
    axes.plot(time[1:], rollout, "--", color=VERMILION, marker=marker, label="rollout from frame 0")
    set_integer_ticks(axes)
    caption = "" if in_range.all() else "The rollout diverges, and is truncated there."
    return render_chart(axes, f"Channel {record.texts['channels'][channel]}", caption)


def _build_prediction_charts(record: JobRecord) -> Iterator[Chart]:
    shares = normalize_attributions(record.arrays["attributions"]).sum(0)
    for channel in np.argsort(-shares, kind="stable")[:MAX_CHANNELS]:
        yield _build_channel_chart(record, int(channel))
    axes, errors = create_axes("horizon", "mae"), record.arrays["rollout_mae"]
    axes.plot(np.arange(len(errors)) + 1, errors, color=VERMILION, marker="o")
    axes.set_ylim(bottom=0)
    set_integer_ticks(axes)
    caption = "Over all channels, from many held-out initial states."
    yield render_chart(axes, "Rollout error", caption)


def build_dynamics_sections(record: JobRecord) -> Iterator[Section]:
    condition_note = " This is the first condition's model." if "contrast" in record.tables else ""
    if "macro" in record.arrays:
        yield Section("Macro variables in time", condition_note, list(_build_macro_charts(record)))
    if "examples/observed" in record.arrays:
        text = "The macro model on a held-out segment, for the channels with the most attribution."
        charts = list(_build_prediction_charts(record))
        yield Section("Predictions against data", text + condition_note, charts)
    if any(row["step"] for row in record.tables.get("curves", ())):
        yield build_training_section(record, condition_note)
