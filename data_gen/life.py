"""Conway's Game of Life on a torus, observed in blocks of 3 × 3 cells and two generations.

A frame's channels run over [block row, block column, generation, cell row, cell column].
"""

from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, validate_call

from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    RolloutSteps,
    Sample,
    Simulation,
    check_size,
    iterate,
)

BLOCKS = 6  # along each side of the board
BLOCK_SIDE = 3
SIDE = BLOCKS * BLOCK_SIDE
GENERATIONS = 2  # in one frame
BURN_IN_GENERATIONS = 100
GLIDER = ((0, 1, 0), (0, 0, 1), (1, 1, 1))
GLIDER_PERIOD = 4

# The position of each channel in a flattened [generation, row, column] array.
_CELL_OF_CHANNEL = (
    np.arange(GENERATIONS * SIDE * SIDE)
    .reshape(GENERATIONS, BLOCKS, BLOCK_SIDE, BLOCKS, BLOCK_SIDE)
    .transpose(1, 3, 0, 2, 4)
    .ravel()
)
_CELL_NAMES = [
    f"row{row + 1:02}_col{column + 1:02}_gen{generation + 1}"
    for generation, row, column in product(range(GENERATIONS), range(SIDE), range(SIDE))
]
CHANNELS = tuple(_CELL_NAMES[cell] for cell in _CELL_OF_CHANNEL)


def to_boards(frames: NDArray) -> NDArray:
    """Rearrange [..., 648] frames into [..., generation, row, column] boards, [..., 2, 18, 18]."""
    cells = np.take(frames, _CELL_OF_CHANNEL.argsort(), axis=-1)
    return cells.reshape(*frames.shape[:-1], GENERATIONS, SIDE, SIDE)


def _pack_boards(boards: NDArray) -> NDArray:
    """Turn [..., row, column] cells into [..., row] integers whose bit c is column c."""
    return boards.astype(np.uint32) @ (1 << np.arange(SIDE, dtype=np.uint32))


def _unpack_boards(rows: NDArray) -> NDArray:
    octets = rows.astype("<u4", copy=False)[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=SIDE, bitorder="little")


def _add_bits(a: NDArray, b: NDArray, c: NDArray) -> tuple[NDArray, NDArray]:
    """The low and high bits of a + b + c, at every bit position."""
    return a ^ b ^ c, a & b | c & (a ^ b)


def _advance_generation(rows: NDArray) -> NDArray:
    """Conway's rule on packed [..., row] boards: live with 3 neighbours, or stay alive with 2."""
    left = (rows << 1 | rows >> SIDE - 1) & (1 << SIDE) - 1
    right = (rows >> 1 | rows << SIDE - 1) & (1 << SIDE) - 1
    low, high = _add_bits(left, rows, right)
    odd, carry = _add_bits(np.roll(low, 1, -1), np.roll(low, -1, -1), left ^ right)
    twos, fours = _add_bits(np.roll(high, 1, -1), np.roll(high, -1, -1), left & right)
    two_or_three = (twos ^ carry) & ~fours  # neighbours = odd + 2·(carry + twos) + 4·fours
    return two_or_three & (odd | rows)


def _sample_random_boards(rng: np.random.Generator, trajectory_count: int) -> NDArray:
    """Packed [trajectory, row] boards, initialised at density 1/2, after the burn-in."""
    rows = rng.integers(1 << SIDE, size=(trajectory_count, SIDE), dtype=np.uint32)
    for _ in range(BURN_IN_GENERATIONS):
        rows = _advance_generation(rows)
    return rows


def _sample_glider_boards(rng: np.random.Generator, trajectory_count: int) -> NDArray:
    """Packed [trajectory, row] boards of one glider, in a random position, direction and phase."""
    board = np.pad(GLIDER, (0, SIDE - len(GLIDER)))
    directions = _pack_boards(
        np.stack([np.rot90(board, quarter_turns) for quarter_turns in range(4)])
    )
    shapes = _unpack_boards(
        iterate(_advance_generation, directions, GLIDER_PERIOD - 1).reshape(-1, SIDE)
    )
    shape = rng.integers(len(shapes), size=(trajectory_count, 1, 1))
    shifted = (
        np.arange(SIDE) + rng.integers(SIDE, size=(2, trajectory_count, 1))
    ) % SIDE  # rows, columns
    return _pack_boards(shapes[shape, shifted[0, :, :, None], shifted[1, :, None, :]])


def _draw_sample(starts: NDArray, steps: int) -> Sample:
    boards = _unpack_boards(iterate(_advance_generation, starts, GENERATIONS * (steps + 1) - 1))
    frames = np.take(boards.reshape(len(starts), steps + 1, -1), _CELL_OF_CHANNEL, axis=-1)
    blocks = frames.reshape(len(starts), steps + 1, BLOCKS**2, -1)
    return Sample(frames.astype(np.float32), blocks.sum(axis=-1, dtype=np.float32))


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    test_pattern: Literal["random", "glider"],
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
) -> Simulation:
    """Run random boards from generation 100, two generations a step.

    The truth is the number of live cells in each block, over both generations: 0 to 18.

    Args:
        test_pattern: Whether the test boards are random too, or hold one glider each.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        0/1 observations [trajectory, steps + 1, 648] and truth [trajectory, steps + 1, 36].
    """
    check_size(len(CHANNELS), trajectories, steps, test_trajectories, test_steps)
    sample_test_boards = (
        _sample_glider_boards if test_pattern == "glider" else _sample_random_boards
    )
    train_rng, test_rng = rng.spawn(2)
    return Simulation(
        train=_draw_sample(_sample_random_boards(train_rng, trajectories), steps),
        test=_draw_sample(sample_test_boards(test_rng, test_trajectories), test_steps),
        channels=CHANNELS,
        truth_names=tuple(
            f"block{row + 1}_{column + 1}" for row, column in product(range(BLOCKS), repeat=2)
        ),
        lattice=(BLOCKS, BLOCKS),
    )
