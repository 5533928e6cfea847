"""A finite Markov chain, observed one-hot."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, PositiveInt, validate_call

from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    RolloutSteps,
    Sample,
    Simulation,
    SquareMatrix,
    check_size,
    iterate,
)

ROW_SUM_TOLERANCE = 1e-4  # lets 1/7 be typed as 0.142857


def label_equal_rows(rows: NDArray) -> NDArray:
    """[n] labels, equal for equal rows of [n, m] `rows`, from 0 in order of first appearance."""
    _, first, inverse = np.unique(rows.round(12), axis=0, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse.ravel()]


def sample_balanced_states(
    rng: np.random.Generator, state_count: int, trajectory_count: int
) -> NDArray:
    """[trajectory] state indices in random order, whose frequencies differ by at most one."""
    return rng.permutation(np.resize(rng.permutation(state_count), trajectory_count))


def _require_stochastic(rows: list[list[float]]) -> list[list[float]]:
    for number, row in enumerate(rows, start=1):
        if min(row) < 0:
            raise ValueError(f"row {number} has a negative probability")
        if abs(sum(row) - 1) > ROW_SUM_TOLERANCE:
            raise ValueError(f"row {number} must sum to 1, not {sum(row):.6g}")
    return rows


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    matrix: Annotated[SquareMatrix, AfterValidator(_require_stochastic)],
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
) -> Simulation:
    """Run the chain from uniform starts. The truth is the state's class of equal rows.

    Args:
        matrix: [n, n], with matrix[i][j] = P(next state j | state i).
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        One-hot observations [trajectory, steps + 1, n] and truth [trajectory, steps + 1, 1].
    """
    size = len(matrix)
    check_size(size, trajectories, steps, test_trajectories, test_steps)
    cumulative = np.cumsum(matrix, axis=1)
    cumulative /= cumulative[:, -1:]
    classes = label_equal_rows(cumulative)
    one_hot = np.eye(size, dtype=np.float32)

    def draw_sample(
        generator: np.random.Generator, trajectory_count: int, step_count: int
    ) -> Sample:
        def step(state: NDArray) -> NDArray:
            return (generator.random((trajectory_count, 1)) < cumulative[state]).argmax(axis=1)

        states = iterate(
            step, sample_balanced_states(generator, size, trajectory_count), step_count
        )
        return Sample(one_hot[states], classes[states, None])

    train_rng, test_rng = rng.spawn(2)
    return Simulation(
        train=draw_sample(train_rng, trajectories, steps),
        test=draw_sample(test_rng, test_trajectories, test_steps),
        channels=tuple(f"state{index + 1}" for index in range(size)),
        truth_names=("group",),
    )
