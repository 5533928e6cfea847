"""Whether runs have different fixed offsets, which a model takes for very slow dynamics."""

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.types import Indices
from nisrun.data.pairs import select_evenly
from nisrun.data.trajectories import Trajectories

MAX_RUNS, MAX_FRAMES = 50, 2000
MIN_RUN_FRAMES = 50  # from which a run's own baseline and trend are estimated
MAX_DRIFT = 0.1  # a baseline is fixed if its halves differ by under this fraction of the variances
MIN_VARIANCE_RATIO = 0.05  # of the baselines to the values around them, from which they matter
MIN_CHANNEL_FRACTION = 0.4  # with such baselines, at which an analysis stops
BASELINE_ADVICE = (
    "Add sim.standardize=true to remove them, "
    "or sim.standardize=false if they are part of the state."
)


def get_frame_runs(data: Trajectories) -> Indices:
    """[frame], the index of each frame's run."""
    return np.repeat(np.arange(len(data.lengths)) if data.runs is None else data.runs, data.lengths)


def describe_baseline_differences(data: Trajectories) -> str:
    """A sentence if baselines differ and the user has not said what they are, and else "".

    Slow dynamics also separate runs, but they move within each run too.
    """
    if data.baselines_confirmed:
        return ""
    frame_runs, means, drifts, variances = get_frame_runs(data), [], [], []
    is_long = np.bincount(frame_runs) >= MIN_RUN_FRAMES
    if len(runs := select_evenly(np.flatnonzero(is_long), MAX_RUNS)) < 2:
        return ""
    for run in runs:
        frames = data.frames[select_evenly(np.flatnonzero(frame_runs == run), MAX_FRAMES)]
        early, late = (half.mean(0, dtype=float) for half in np.array_split(frames, 2))
        means.append((early + late) / 2)
        drifts.append(((early - late) / 2) ** 2)
        variances.append(frames.var(0, dtype=float))
    between, drift, within = np.var(means, 0, ddof=1), np.mean(drifts, 0), np.mean(variances, 0)
    is_stable = drift < MAX_DRIFT * np.minimum(between, within)
    differs = is_stable & (between > MIN_VARIANCE_RATIO * within)
    if differs.mean() < MIN_CHANNEL_FRACTION:
        return ""
    return (
        f"The subjects or runs have different baselines in {differs.sum()} of {len(differs)} "
        f"channels, which would count as slow dynamics. {BASELINE_ADVICE}"
    )


def check_baselines(data: Trajectories) -> None:
    """Baselines alone can give any ΔJ, and only the user knows what they are."""
    if message := describe_baseline_differences(data):
        raise DataError(message)
