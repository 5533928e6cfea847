"""The transforms that options request: sines and cosines, velocities, regression and scaling."""

import numpy as np

from nisrun.core.file_config import FileConfig
from nisrun.preprocessing.periodic import wrap_steps
from nisrun.preprocessing.recording import Floats, Recording, list_segments


def get_raw_name(name: str, raw_names: list[str], config: FileConfig) -> str:
    """The channel from which `derive_channels` makes the channel `name`."""
    options = {"velocity": config.velocity, "sin": config.period, "cos": config.period}
    stem, _, suffix = name.rpartition(".")
    return stem if options.get(suffix) and (stem in raw_names or name not in raw_names) else name


def derive_channels(
    recording: Recording, periods: Floats, resolution: Floats, config: FileConfig
) -> Floats:
    """Replace periodic channels by sin and cos of 2π·x / period, and add velocities x(t) − x(t−1).

    Velocities are taken across the wrap. `periods` and `resolution` are [channel]; the result is
    the resolution of the new channels.
    """
    values, is_periodic = recording.values, periods > 0
    columns: list[tuple[int, str, Floats, float]] = []  # source, suffix, values, resolution gain
    for index in range(len(periods)) if config.velocity != "only" else ():
        if is_periodic[index]:
            gain = 2 * np.pi / periods[index]
            angles = gain * values[:, index]
            columns += [
                (index, ".sin", np.sin(angles), gain),
                (index, ".cos", np.cos(angles), gain),
            ]
        else:
            columns.append((index, "", values[:, index], 1.0))
    if config.velocity:
        steps = np.diff(values, axis=0, prepend=values[:1])
        steps[:, is_periodic] = wrap_steps(steps[:, is_periodic], periods[is_periodic])
        columns += [(i, ".velocity", steps[:, i], np.sqrt(2)) for i in range(len(periods))]
    names, parts = recording.channels, recording.parts
    recording.values = np.stack([column for _, _, column, _ in columns], axis=1, dtype=values.dtype)
    recording.channels = [names[index] + suffix for index, suffix, _, _ in columns]
    recording.parts = {
        names[i] + suffix: parts.get(names[i], names[i]) for i, suffix, _, _ in columns
    }
    if config.velocity:
        recording.drop_frames(recording.starts)
    return np.array([resolution[index] * gain for index, _, _, gain in columns])


def normalize_runs(recording: Recording, config: FileConfig) -> Floats:
    """Remove each run's trend and confounds in one regression, and standardise it.

    Returns [channel], the RMS over runs of the factor by which the values were scaled.
    """
    gains = []
    for segment in list_segments(recording.run_indices):
        frames, times = recording.values[segment], recording.times[segment]
        confounds = recording.runs[recording.run_indices[segment.start]].confounds
        mean = frames.mean(axis=0, dtype=np.float64)
        centered = frames - mean
        initial_std = centered.std(axis=0)
        regressors = [] if confounds is None else [confounds[recording.rows[segment]]]
        if config.detrend:
            regressors.append((times[:, None] - times[0]) / (np.ptp(times) or 1))
        if regressors:
            design = np.hstack(regressors)
            design -= design.mean(axis=0)
            centered -= design @ np.linalg.lstsq(design, centered, rcond=1e-10)[0]
        if config.standardize:
            std = centered.std(axis=0)
            std[(std <= 1e-10 * initial_std) | (np.ptp(frames, axis=0) == 0)] = np.inf
            frames[:] = centered / std
            gains.append(1 / std)
        else:
            frames[:] = centered + mean
    return np.sqrt(np.mean(np.square(gains), axis=0)) if gains else np.ones(len(recording.channels))
