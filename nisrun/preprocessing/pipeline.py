"""The cleaning steps, in order: raw values are validated before any transform."""

from dataclasses import replace

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.data.folds import MAX_CHANNELS
from nisrun.data.trajectories import Trajectories, time_steps_differ
from nisrun.preprocessing.channels import (
    ChannelStatistics,
    find_shared_channels,
    match_channels,
    select_valid_channels,
)
from nisrun.preprocessing.missing import find_padding, interpolate_gaps, mark_missing
from nisrun.preprocessing.notes import Notes, format_count, format_list
from nisrun.preprocessing.outliers import handle_outliers
from nisrun.preprocessing.periodic import check_wraps, resolve_periods
from nisrun.preprocessing.recording import Floats, Recording, concatenate_recordings
from nisrun.preprocessing.resolution import estimate_resolution
from nisrun.preprocessing.transforms import derive_channels, get_raw_name, normalize_runs

MIN_PAIRS = 50  # with fewer pairs of frames, there must be more pairs than channels


def _check_time_steps(recordings: list[Recording]) -> None:
    for unit in {recording.time_unit for recording in recordings}:
        steps = {r.time_step: r.source for r in recordings if r.time_step and r.time_unit == unit}
        if time_steps_differ(list(steps)):
            raise DataError(
                f"The time step is {min(steps):g}{unit} in {steps[min(steps)]} but "
                f"{max(steps):g}{unit} in {steps[max(steps)]}: resample them to one step, or add "
                "sim.time_step=SECONDS if they really share one."
            )


def _check_size(recording: Recording, notes: Notes, is_for_fitting: bool) -> None:
    frame_count, width = recording.values.shape
    pair_count = int((~recording.starts).sum())
    if width > MAX_CHANNELS:
        problem = f"has {width:,} channels, and nisrun takes up to {MAX_CHANNELS:,}"
    elif is_for_fitting and width < 2:
        problem = f"has {format_count(width, 'usable channel')}, and at least 2 are needed"
    elif not frame_count or (is_for_fitting and pair_count < min(width, MIN_PAIRS)):
        is_wide = width > 2 * frame_count > 0 and not recording.named
        hint = " (add sim.axes=[channel,time] if channels are in rows)" if is_wide else ""
        problem = (
            f"is too short, with {format_count(pair_count, 'pair')} of consecutive complete frames "
            f"for {format_count(width, 'channel')}{hint}"
        )
    else:
        return
    sources = format_list(dict.fromkeys(run.source for run in recording.runs), 1)
    raise DataError(" ".join([f"{sources} {problem}.", *notes.format_sentences()]))


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def clean_recordings(
    recordings: list[Recording],
    config: FileConfig,
    notes: Notes,
    expected: tuple[str, ...] | None = None,
    excluded: tuple[str, ...] = (),
) -> Trajectories:
    """Concatenate, validate and transform `recordings`, and empty that list to free their memory.

    Args:
        expected: The channels to return, in order; None selects the valid ones.
        excluded: Channels that may be present besides the `expected` ones.
    """
    _check_time_steps(recordings)
    recording = concatenate_recordings(recordings, find_shared_channels(recordings, config, notes))
    recordings.clear()
    all_channels = list(recording.channels)

    def select_channels(names: list[str] | None, others: set[str], has_missing: bool) -> list[int]:
        if not len(recording.values):
            _check_size(recording, notes, expected is None)
        stats = ChannelStatistics(recording, has_missing)
        if names is None:
            indices = select_valid_channels(stats, config, notes)
        else:
            indices = match_channels(stats, names, others, config, notes)
        recording.keep_channels(indices)
        recording.channels = names or recording.channels
        return indices

    def list_raw_names(names: tuple[str, ...]) -> list[str]:
        return list(dict.fromkeys(get_raw_name(name, all_channels, config) for name in names))

    has_missing = mark_missing(recording.values, config.missing)
    padding = find_padding(recording) if len(recording.values) else recording.starts
    notes.add_count("Dropped {} of padding: zeros, or one frame repeated.", padding.sum(), "frame")
    recording.drop_frames(padding)
    periods = resolve_periods(all_channels, config)
    if config.fill:
        count = interpolate_gaps(recording, config.fill, periods)
        notes.add_count("Interpolated {} (sim.fill).", count, "value")
    raw_names = None if expected is None else list_raw_names(expected)
    periods = periods[select_channels(raw_names, set(list_raw_names(excluded)), has_missing)]
    if has_missing:
        incomplete = np.isnan(recording.values).any(axis=1)
        template = "Dropped {} with missing values, which break the trajectory (see sim.fill)."
        notes.add_count(template, incomplete.sum(), "frame")
        recording.drop_frames(incomplete)
    if not recording.values.size:
        _check_size(recording, notes, expected is None)

    check_wraps(recording, periods)
    handle_outliers(recording, config, notes, periods > 0, raw=True)
    resolution = estimate_resolution(recording.values[recording.list_source_segments()[0]])

    raw_channels = recording.channels
    if config.velocity or config.period:
        resolution = derive_channels(recording, periods, resolution, config)
        all_channels = [name for name in all_channels if name not in raw_channels]
        all_channels += recording.channels
        names = None if expected is None else list(expected)
        resolution = resolution[select_channels(names, set(recording.channels), False)]
    _check_size(recording, notes, expected is None)
    if config.detrend or config.standardize or config.confounds:
        resolution = resolution * normalize_runs(recording, config)
    if config.velocity or config.standardize:  # which bring out jumps, and a quiet run's spikes
        handle_outliers(recording, config, notes, np.zeros(len(resolution), bool), raw=False)
    kept = set(recording.channels)
    data = _create_trajectories(
        recording, resolution, [n for n in all_channels if n not in kept], expected, notes
    )
    return replace(data, frame_span=2) if config.velocity is True else data


def _create_trajectories(
    recording: Recording,
    resolution: Floats,
    excluded: list[str],
    expected: tuple[str, ...] | None,
    notes: Notes,
) -> Trajectories:
    degenerate: list[str] = []
    if expected:
        stats = ChannelStatistics(recording, has_missing=False)
        constant = stats.find_constant().any(axis=0)
        copies = stats.find_copies(~constant)
        degenerate = [name for i, name in enumerate(expected) if constant[i] or i in copies]
        notes.add("Constant here, or a copy of another channel: {}.", degenerate, warn=False)
    starts = np.flatnonzero(recording.starts)
    runs = [recording.runs[index] for index in recording.run_indices[starts]]
    empty = {run.source for run in recording.runs} - {run.source for run in runs}
    notes.add("No complete frame is in {}.", sorted(empty))
    subjects = {name: i for i, name in enumerate(dict.fromkeys(run.subject for run in runs))}
    labels = [recording.parts.get(name, name) for name in recording.channels]
    parts = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return Trajectories(
        frames=recording.values,
        lengths=np.diff(starts, append=len(recording.values)),
        subjects=np.array([subjects[run.subject] for run in runs], np.int64),
        subject_names=tuple(subjects),
        channels=tuple(recording.channels),
        excluded_channels=tuple(excluded),
        degenerate_channels=tuple(degenerate),
        sources=tuple(run.source for run in runs),
        rows=recording.rows,
        time_step=recording.time_step or None,
        time_unit=recording.time_unit,
        runs=np.unique(recording.run_indices[starts], return_inverse=True)[1],
        parts=np.array([parts[label] for label in labels]) if len(parts) < len(labels) else None,
        resolution=resolution.astype(np.float64),
    )
