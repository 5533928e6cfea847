"""Two flocks of boids that do not interact and turn in opposite directions.

Points and vectors of the plane are complex numbers, x + iy. Lengths are in arena units, and
velocities in units per step.
"""

from typing import Annotated, Literal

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
)

FLOCKS = ("flock1", "flock2")
FLOCK_SIZE = 8
COORDINATES = ("x", "y", "vx", "vy")
CHANNELS = tuple(
    f"boid{boid + 1:02}_{name}" for boid in range(len(FLOCKS) * FLOCK_SIZE) for name in COORDINATES
)

ARENA_SIDE = 300.0
WALL_MARGIN = 5.0
WALL_STIFFNESS = 0.06  # force per unit of depth into the margin: 0.3 at the wall
SEPARATION_RADIUS = 1.0
FLOCKING_RADIUS = 80.0  # of alignment and cohesion
SPREADING_RADIUS = 180.0
SPREADING_WEIGHT = 0.5
MAX_STEERING = 0.5
HEADING_WEIGHT = 0.2
CLOCKWISE_TURNS = (2 * np.pi / 256, -2 * np.pi / 192)  # of each flock's heading, radians per step

PAPER_CENTRES = (148 + 150j, 152 + 150j)
PAPER_HEADING = -1j
FREE_START_RANGE = 50.0
BURN_IN_STEPS = 20

Radius = Annotated[
    float, Field(ge=0, le=ARENA_SIDE / 2 - FREE_START_RANGE)
]  # every start is in the arena


def _clip_norm(vectors: NDArray) -> NDArray:
    return vectors * (MAX_STEERING / np.maximum(np.abs(vectors), MAX_STEERING))


def _normalize(vectors: NDArray) -> NDArray:
    return vectors / np.maximum(np.abs(vectors), 1e-300)


def _compute_steering(position: NDArray, velocity: NDArray) -> NDArray:
    """The norm-clipped sum of four clipped terms, each a sum over the flock within a radius."""
    offsets = position[..., None, :] - position[..., :, None]  # [..., boid, neighbour]
    squared_distances = offsets.real**2 + offsets.imag**2

    def sum_neighbors(vectors: NDArray, radius: float) -> NDArray:
        return _clip_norm(np.einsum("...j,...j->...", vectors, squared_distances < radius**2))

    separation = -sum_neighbors(offsets, SEPARATION_RADIUS)
    alignment = sum_neighbors(velocity[..., None, :], FLOCKING_RADIUS)
    cohesion = sum_neighbors(offsets, FLOCKING_RADIUS)
    spreading = -sum_neighbors(offsets, SPREADING_RADIUS)
    return _clip_norm(separation + alignment + cohesion + SPREADING_WEIGHT * spreading)


def _compute_wall_force(position: NDArray) -> NDArray:
    low, high = WALL_MARGIN, ARENA_SIDE - WALL_MARGIN
    nearest_interior = position.real.clip(low, high) + 1j * position.imag.clip(low, high)
    return WALL_STIFFNESS * (nearest_interior - position)


def step(
    position: NDArray, velocity: NDArray, heading: NDArray, turn: NDArray
) -> tuple[NDArray, NDArray]:
    """The next complex [..., boid] positions and velocities; the last axis is one flock.

    Each boid steers, is pushed along the flock's unit `heading` [..., 1], turns anticlockwise by
    `turn` [..., boid] radians, and moves one unit. A near wall then adds to its velocity.
    """
    velocity = _normalize(velocity + _compute_steering(position, velocity))
    velocity = _normalize(velocity + HEADING_WEIGHT * heading) * np.exp(1j * turn)
    position = position + velocity
    return position, velocity + _compute_wall_force(position)


def _sample_initial_states(
    rng: np.random.Generator, start: str, radius: float, trajectory_count: int
) -> tuple[NDArray, NDArray]:
    """[trajectory, flock, boid] positions, uniform on a disc; [trajectory, flock, 1] headings."""
    shape = (trajectory_count, len(FLOCKS), 1)
    area, angle = rng.random((2, trajectory_count, len(FLOCKS), FLOCK_SIZE))
    offsets = radius * np.sqrt(area) * np.exp(2j * np.pi * angle)
    if start == "paper":
        return np.array(PAPER_CENTRES)[:, None] + offsets, np.full(shape, PAPER_HEADING)
    x, y = ARENA_SIDE / 2 + rng.uniform(-FREE_START_RANGE, FREE_START_RANGE, (2, *shape))
    return x + 1j * y + offsets, np.exp(2j * np.pi * rng.random(shape))


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    start: Literal["paper", "free"],
    radius: Radius,
    test_radius: Radius | None,
    alpha: Annotated[float, Field(ge=0, le=1)],
    delta_max: NoiseLevel,
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
) -> Simulation:
    """Observe each boid's (x, y, vx, vy) plus N(0, δmax²). The truth is each flock's clean mean.

    Args:
        start: "paper" for fixed centres and headings, "free" for random ones.
        radius: Of the disc in which each flock starts.
        test_radius: The same for the test trajectories, or None for `radius`.
        alpha: Each boid turns by α · U(−π, π) radians per step.
        delta_max: The standard deviation δmax of the observation noise.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        Observations [trajectory, steps + 1, 64] and truth [trajectory, steps + 1, 8].
    """
    check_size(len(CHANNELS), trajectories, steps, test_trajectories, test_steps)
    rotation = np.exp(-1j * np.array(CLOCKWISE_TURNS))[:, None]

    def draw_sample(
        generator: np.random.Generator, start_radius: float, trajectory_count: int, step_count: int
    ) -> Sample:
        position, heading = _sample_initial_states(generator, start, start_radius, trajectory_count)
        velocity = np.broadcast_to(heading, position.shape)
        recorded = np.empty((trajectory_count, step_count + 1, len(FLOCKS), FLOCK_SIZE, 2), complex)
        for time in range(1 - BURN_IN_STEPS, step_count + 1):
            turn = alpha * generator.uniform(-np.pi, np.pi, position.shape)
            position, velocity = step(position, velocity, heading, turn)
            heading = heading * rotation
            if time >= 0:
                recorded[:, time] = np.stack([position, velocity], axis=-1)
        states = recorded.view(float)  # the last axis becomes (x, y, vx, vy)
        observed = states + delta_max * generator.standard_normal(states.shape)
        frame_shape = (trajectory_count, step_count + 1, -1)
        return Sample(observed.reshape(frame_shape), states.mean(axis=3).reshape(frame_shape))

    train_rng, test_rng = rng.spawn(2)
    test_start_radius = radius if test_radius is None else test_radius
    return Simulation(
        train=draw_sample(train_rng, radius, trajectories, steps),
        test=draw_sample(test_rng, test_start_radius, test_trajectories, test_steps),
        channels=CHANNELS,
        truth_names=tuple(f"{flock}_{name}" for flock in FLOCKS for name in COORDINATES),
        channel_groups=tuple(
            flock for flock in FLOCKS for _ in range(FLOCK_SIZE * len(COORDINATES))
        ),
    )
