"""The SIR epidemic, with each of S and I observed twice through anticorrelated noise."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt, validate_call

from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    NoiseLevel,
    RolloutSteps,
    Sample,
    Simulation,
    check_size,
    iterate,
)

DT = 0.01
INFECTION_RATE = 1.0
RECOVERY_RATE = 0.5
NOISE_CORRELATION = -0.5
SUSCEPTIBLE_RANGE = {"whole": (0.0, 1.0), "partial": (1 / 3, 1.0), "outside": (0.0, 0.3)}
LINE_START_COUNT = 20
CHANNELS = ("S1", "I1", "S2", "I2")


def step(state: NDArray, dt: float = DT, sequential: bool | None = None) -> NDArray:
    """One Euler step of dS/dt = −βSI, dI/dt = βSI − γI, on [..., 2] states (S, I).

    Args:
        dt: The step size, in units of 1/β.
        sequential: Update I from the new S, as the authors' code does. None means only at dt = 1.
    """
    susceptible, infected = state[..., 0], state[..., 1]
    infections = INFECTION_RATE * susceptible * infected
    if sequential is None:
        sequential = dt == 1
    gain = INFECTION_RATE * (susceptible - dt * infections) * infected if sequential else infections
    return state + dt * np.stack([-infections, gain - RECOVERY_RATE * infected], axis=-1)


def observe(state: NDArray) -> NDArray:
    """The noise-free [..., 4] observation (S, I, S, I) of [..., 2] states."""
    return np.concatenate([state, state], axis=-1)


def _draw_starts(rng: np.random.Generator, region: str, trajectory_count: int) -> NDArray:
    if region == "line":
        line = np.linspace(*SUSCEPTIBLE_RANGE["outside"], LINE_START_COUNT)
        susceptible = np.resize(line, trajectory_count)
        return np.stack([susceptible, (1 - susceptible) / 2], axis=-1)
    low, high = SUSCEPTIBLE_RANGE[region]
    # On the uniform triangle, (1 − S)² is uniform, and so is I on [0, 1 − S].
    remainder = np.sqrt(rng.uniform((1 - high) ** 2, (1 - low) ** 2, trajectory_count))
    return np.stack([1 - remainder, remainder * rng.random(trajectory_count)], axis=-1)


def _draw_sample(rng: np.random.Generator, states: NDArray, sigma: float) -> Sample:
    first_noise, independent = rng.standard_normal((2, *states.shape))
    second_noise = NOISE_CORRELATION * first_noise + np.sqrt(1 - NOISE_CORRELATION**2) * independent
    return Sample(
        observe(states) + sigma * np.concatenate([first_noise, second_noise], axis=-1), states
    )


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    sigma: NoiseLevel,
    train_region: Literal["whole", "partial"],
    test_region: Literal["whole", "outside", "line"],
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
    dt: Annotated[float, Field(gt=0, le=1)] = DT,
    sequential: bool | None = None,
    outside_trajectories: NonNegativeInt = 0,
) -> Simulation:
    """Start uniformly on a region of the triangle S, I ≥ 0, S + I ≤ 1. The truth is (S, I).

    The partial region, S ≥ 1/3, gets `trajectories` times its share of the range of S, 2/3. So
    9,000 become 6,000, and 7 steps of each give the paper's 42,000 pairs.

    Args:
        sigma: The standard deviation of each sensor's noise, as a share of the population.
        train_region, test_region: Keys of SUSCEPTIBLE_RANGE, the range of the initial S. The
            `line` repeats the authors' 20 test starts, S = 0 to 0.3 with I = (1 − S) / 2.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.
        dt, sequential: As in `step`. Above dt = 1, S could become negative.
        outside_trajectories: Further training trajectories, which start at S ≤ 0.3.

    Returns:
        Observations [trajectory, steps + 1, 4] and truth [trajectory, steps + 1, 2].
    """
    low, high = SUSCEPTIBLE_RANGE[train_region]
    trajectory_count = round(trajectories * (high - low))
    total_count = trajectory_count + outside_trajectories
    check_size(len(CHANNELS), total_count, steps, test_trajectories, test_steps)
    train_rng, test_rng = rng.spawn(2)
    advance = partial(step, dt=dt, sequential=sequential)
    regions = (train_region, trajectory_count), ("outside", outside_trajectories)
    train_starts = np.concatenate([_draw_starts(train_rng, *region) for region in regions])
    test_starts = _draw_starts(test_rng, test_region, test_trajectories)
    return Simulation(
        train=_draw_sample(train_rng, iterate(advance, train_starts, steps), sigma),
        test=_draw_sample(test_rng, iterate(advance, test_starts, test_steps), sigma),
        channels=CHANNELS,
        truth_names=("S", "I"),
        step=advance,
    )
