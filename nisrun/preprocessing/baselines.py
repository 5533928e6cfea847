"""Whether runs have different fixed offsets, which a model takes for very slow dynamics."""

import numpy as np

from nisrun.core.constants import Constants
from nisrun.core.errors import DataError
from nisrun.core.types import Indices
from nisrun.data.pairs import select_evenly
from nisrun.data.trajectories import Trajectories

MAX_RUNS, MAX_FRAMES = 50, 2000
BASELINE_ADVICE = (
    "Add sim.standardize=true to remove them, "
    "or sim.standardize=false if they are part of the state."
)


def get_frame_runs(data: Trajectories) -> Indices:
    """[frame], the index of each frame's run."""
    return np.repeat(np.arange(len(data.lengths)) if data.runs is None else data.runs, data.lengths)


def describe_baseline_differences(data: Trajectories, constants: Constants) -> str:
    """A sentence if baselines differ and the user has not said what they are, and else "".

    Slow dynamics also separate runs, but they move within each recording too.
    """
    if data.baselines_confirmed:
        return ""
    frame_runs, means, drifts, variances = get_frame_runs(data), [], [], []
    is_long = np.bincount(frame_runs) >= constants.baseline_min_frames
    if len(runs := select_evenly(np.flatnonzero(is_long), MAX_RUNS)) < 2:
        return ""
    for run in runs:
        frames = data.frames[select_evenly(np.flatnonzero(frame_runs == run), MAX_FRAMES)]
        early, late = (half.mean(0, dtype=float) for half in np.array_split(frames, 2))
        means.append((early + late) / 2)
        drifts.append(((early - late) / 2) ** 2)
        variances.append(frames.var(0, dtype=float))
    between, drift, within = np.var(means, 0, ddof=1), np.mean(drifts, 0), np.mean(variances, 0)
    is_stable = drift < constants.baseline_max_drift * np.minimum(between, within)
    differs = is_stable & (between > constants.baseline_min_variance * within)
    if differs.mean() < constants.baseline_channel_share:
        return ""
    return (
        f"The subjects or runs have different baselines in {differs.sum()} of {len(differs)} "
        f"channels, which would count as slow dynamics. {BASELINE_ADVICE}"
    )


def check_baselines(data: Trajectories, constants: Constants) -> None:
    """Baselines alone can turn a verdict either way, and only the user knows what they are."""
    if message := describe_baseline_differences(data, constants):
        raise DataError(message)
