"""Deterministic systems in continuous time, for the benchmarks and the tests of the equations."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

BURN_IN_FRAMES = 400


def integrate_flow(
    compute_rates: Callable[[NDArray], NDArray], y: NDArray, time_step: float, frame_count: int
) -> NDArray:
    """[frame, variable], by Runge–Kutta steps from y, after a burn-in."""
    states = []
    for _ in range(BURN_IN_FRAMES + frame_count):
        first = compute_rates(y)
        second = compute_rates(y + time_step / 2 * first)
        third = compute_rates(y + time_step / 2 * second)
        fourth = compute_rates(y + time_step * third)
        states.append(y := y + time_step / 6 * (first + 2 * second + 2 * third + fourth))
    return np.array(states[BURN_IN_FRAMES:])


def compute_lorenz_rates(states: NDArray) -> NDArray:
    x, y, z = states.T
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]).T


def sample_lorenz(rng: np.random.Generator, frame_count: int) -> NDArray:
    """[frame, 3], 0.01 time units apart."""
    return integrate_flow(compute_lorenz_rates, rng.normal([0, 0, 25], 5), 0.01, frame_count)


def sample_random_network(rng: np.random.Generator, frame_count: int) -> NDArray:
    """30 of the 200 units of a chaotic rate network, with 5% noise."""
    weights = rng.normal(0, 2.5 / 200**0.5, (200, 200))
    start = rng.standard_normal(200)
    x = integrate_flow(lambda y: weights @ np.tanh(y) - y, start, 0.25, frame_count)[:, :30]
    return x + 0.05 * x.std(0) * rng.standard_normal(x.shape)
