"""What the built-in simulators share: their result, their setting types and their time loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, ConfigDict, Field

from nisrun.core.errors import SettingError

MAX_VALUES = 2e9
SIMULATOR_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)
RolloutSteps = Annotated[int, Field(ge=10)]  # enough to score a 10-step rollout
NoiseLevel = Annotated[float, Field(ge=0, le=1e9)]


@dataclass(frozen=True)
class Sample:
    """Observed [trajectory, time, channel] states, and the true [trajectory, time, k] macro states.

    The truth is for tests and plots only.
    """

    observed: NDArray
    truth: NDArray


@dataclass(frozen=True)
class Simulation:
    """Trajectories to fit, and separate ones to test on.

    Attributes:
        channels: One name for each observed channel.
        truth_names: One name for each true macro variable.
        channel_groups: One label for each channel, such as its flock, or empty.
        lattice: The (rows, columns) of a torus of blocks, if the state is one. The channels then
            run block by block, in row-major order.
        step: The noise-free step of true states [..., k], if it depends on the settings.
    """

    train: Sample
    test: Sample
    channels: tuple[str, ...]
    truth_names: tuple[str, ...]
    channel_groups: tuple[str, ...] = ()
    lattice: tuple[int, int] | None = None
    step: Callable[[NDArray], NDArray] | None = None


def _require_square(rows: list[list[float]]) -> list[list[float]]:
    if len(rows) < 2 or any(len(row) != len(rows) for row in rows):
        raise ValueError("must be a square matrix with at least 2 rows")
    return rows


SquareMatrix = Annotated[list[list[float]], AfterValidator(_require_square)]


def check_size(
    channels: int, trajectories: int, steps: int, test_trajectories: int, test_steps: int
) -> None:
    """Raise a SettingError for more than MAX_VALUES values, naming the larger of the two samples.

    Args:
        channels: The number of channels.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.
    """
    train = channels * trajectories * (steps + 1)
    test = channels * test_trajectories * (test_steps + 1)
    if train + test > MAX_VALUES:
        prefix = "sim." if train >= test else "sim.test_"
        raise SettingError(
            f"{prefix}trajectories and {prefix}steps ask for {train + test:,} values in all; "
            f"the limit is {MAX_VALUES:,.0f}."
        )


def iterate(step: Callable[[NDArray], NDArray], starts: NDArray, steps: int) -> NDArray:
    """Apply `step` repeatedly to [trajectory, ...] starts, giving [trajectory, steps + 1, ...]."""
    states = np.empty((len(starts), steps + 1, *starts.shape[1:]), starts.dtype)
    states[:, 0] = state = starts
    for time in range(1, steps + 1):
        states[:, time] = state = step(state)
    return states
