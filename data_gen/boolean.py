"""A probabilistic Boolean network whose nodes update together and independently.

A state's index, and an input pattern's, is its bits with the first one most significant.
"""

from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, validate_call

from nisrun.core.errors import SettingError
from nisrun.data_gen.markov import label_equal_rows, sample_balanced_states
from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    RolloutSteps,
    Sample,
    Simulation,
    check_size,
    iterate,
)

MAX_NODES = 16  # all 2ⁿ states are listed


def _require_wiring(wiring: list[list[int]]) -> list[list[int]]:
    for node, inputs in enumerate(wiring):
        if len(set(inputs)) < len(inputs) or not set(inputs) <= set(range(len(wiring))):
            raise ValueError(f"node {node} must read distinct nodes from 0 to {len(wiring) - 1}")
    return wiring


def _convert_to_rows(table: Any) -> Any:
    """Turn a flat table, which all nodes share, into a single row."""
    is_flat = isinstance(table, Iterable) and not any(isinstance(row, Iterable) for row in table)
    return [table] if is_flat else table


Wiring = Annotated[
    list[list[int]], Field(min_length=2, max_length=MAX_NODES), AfterValidator(_require_wiring)
]
Table = Annotated[
    list[list[Annotated[float, Field(ge=0, le=1)]]], BeforeValidator(_convert_to_rows)
]


def _compute_bit_weights(width: int) -> NDArray:
    return 1 << np.arange(width)[::-1]


def _enumerate_states(node_count: int) -> NDArray:
    """The [2ⁿ, n] bits of every state."""
    return np.arange(2**node_count)[:, None] & _compute_bit_weights(node_count) > 0


def _compute_on_probabilities(wiring: Sequence[Sequence[int]], table: Sequence) -> NDArray:
    """The [2ⁿ, n] probabilities that each node is on after each state."""
    node_count, rows = len(wiring), list(_convert_to_rows(table))
    if len(rows) == 1:
        rows *= node_count
    if len(rows) != node_count:
        raise SettingError(f"sim.table needs one shared row or {node_count} rows, not {len(rows)}.")
    bits = _enumerate_states(node_count)
    on_probabilities = np.empty(bits.shape)
    for node, (inputs, row) in enumerate(zip(wiring, rows, strict=True)):
        if len(row) != 2 ** len(inputs):
            raise SettingError(
                f"sim.table needs {2 ** len(inputs)} probabilities for node {node}, one for each "
                f"pattern of its inputs in sim.wiring, not {len(row)}."
            )
        on_probabilities[:, node] = np.asarray(row)[
            bits[:, list(inputs)] @ _compute_bit_weights(len(inputs))
        ]
    return on_probabilities


def compute_transition_matrix(wiring: Sequence[Sequence[int]], table: Sequence) -> NDArray:
    """The [2ⁿ, 2ⁿ] matrix of P(next state | state). The arguments are those of `simulate`."""
    on_probabilities = _compute_on_probabilities(wiring, table)
    matrix = np.ones((len(on_probabilities), 1))
    for node_probabilities in on_probabilities.T:
        off_or_on = np.stack([1 - node_probabilities, node_probabilities], axis=-1)
        matrix = (matrix[:, :, None] * off_or_on[:, None]).reshape(len(on_probabilities), -1)
    return matrix


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    wiring: Wiring,
    table: Table,
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
) -> Simulation:
    """Run the network from uniform starts. The truth is the state's class of equal transition rows.

    Args:
        wiring: The inputs of each node, counted from 0.
        table: P(on) for each input pattern: one list for all nodes, or one for each.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        0/1 observations [trajectory, steps + 1, node] and truth [trajectory, steps + 1, 1].
    """
    node_count = len(wiring)
    check_size(node_count, trajectories, steps, test_trajectories, test_steps)
    on_probabilities = _compute_on_probabilities(wiring, table)
    classes = label_equal_rows(on_probabilities)
    bits, bit_weights = (
        _enumerate_states(node_count).astype(np.float32),
        _compute_bit_weights(node_count),
    )

    def draw_sample(
        generator: np.random.Generator, trajectory_count: int, step_count: int
    ) -> Sample:
        def step(state: NDArray) -> NDArray:
            return (
                generator.random((trajectory_count, node_count)) < on_probabilities[state]
            ) @ bit_weights

        states = iterate(
            step, sample_balanced_states(generator, len(bits), trajectory_count), step_count
        )
        return Sample(bits[states], classes[states, None])

    train_rng, test_rng = rng.spawn(2)
    return Simulation(
        train=draw_sample(train_rng, trajectories, steps),
        test=draw_sample(test_rng, test_trajectories, test_steps),
        channels=tuple(ascii_uppercase[:node_count]),
        truth_names=("group",),
    )
