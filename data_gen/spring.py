"""A harmonic oscillator, observed by two sensors whose errors cancel."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, validate_call

from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    NoiseLevel,
    RolloutSteps,
    Sample,
    Simulation,
    check_size,
    iterate,
)

DT = 0.1
START_RANGE = 10.0
MAX_STEPS = 2000  # each Euler step multiplies the amplitude by √(1 + dt²): 21,000 times in all
CHANNELS = ("z1", "v1", "z2", "v2")


def step(state: NDArray) -> NDArray:
    """One Euler step z' = z + dt·v, v' = v − dt·z, on [..., 2] states (z, v)."""
    return state + DT * np.stack([state[..., 1], -state[..., 0]], axis=-1)


def observe(state: NDArray) -> NDArray:
    """The noise-free [..., 4] observation (z, v, z, v) of [..., 2] states."""
    return np.concatenate([state, state], axis=-1)


def _draw_sample(
    rng: np.random.Generator, trajectory_count: int, steps: int, sigma: float
) -> Sample:
    states = iterate(step, rng.uniform(-START_RANGE, START_RANGE, (trajectory_count, 2)), steps)
    error = sigma * rng.standard_normal(states.shape)
    return Sample(observe(states) + np.concatenate([-error, error], axis=-1), states)


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    sigma: NoiseLevel,
    trajectories: PositiveInt,
    steps: Annotated[PositiveInt, Field(le=MAX_STEPS)],
    test_trajectories: PositiveInt,
    test_steps: Annotated[RolloutSteps, Field(le=MAX_STEPS)],
) -> Simulation:
    """Observe s = (z, v), started uniformly on [−10, 10]², as (s − ξ, s + ξ) with ξ ~ N(0, σ²I).

    Args:
        sigma: σ, in the units of the state.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        Observations [trajectory, steps + 1, 4] and the true s, [trajectory, steps + 1, 2].
    """
    check_size(len(CHANNELS), trajectories, steps, test_trajectories, test_steps)
    train_rng, test_rng = rng.spawn(2)
    return Simulation(
        train=_draw_sample(train_rng, trajectories, steps, sigma),
        test=_draw_sample(test_rng, test_trajectories, test_steps, sigma),
        channels=CHANNELS,
        truth_names=("z", "v"),
    )
