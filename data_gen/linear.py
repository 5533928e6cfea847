"""Stationary linear Gaussian systems, x' = A x + N(0, Σ)."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, PositiveInt, validate_call

from nisrun.core.errors import SettingError
from nisrun.data_gen.simulation import (
    SIMULATOR_CONFIG,
    RolloutSteps,
    Sample,
    Simulation,
    SquareMatrix,
    check_size,
    iterate,
)


def stationary_covariance(a: ArrayLike, covariance: ArrayLike) -> NDArray:
    """Solve C = A C Aᵀ + Σ for a stable [n, n] A, by doubling the terms of Σₖ Aᵏ Σ (Aᵏ)ᵀ."""
    power, total = np.asarray(a, float), np.asarray(covariance, float)
    _require_stable(power)
    for _ in range(64):
        total = total + power @ total @ power.T
        power = power @ power
        if np.abs(power).max() < 1e-30:
            break
    return (total + total.T) / 2


def _require_stable(a: ArrayLike) -> ArrayLike:
    radius = np.abs(np.linalg.eigvals(np.asarray(a))).max()
    if radius > 1 - 1e-12:
        raise ValueError(f"must be stable, but has an eigenvalue of modulus {radius:.4g}")
    return a


def _require_covariance(covariance: ArrayLike) -> ArrayLike:
    matrix = np.asarray(covariance)
    tolerance = 1e-9 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance or np.linalg.eigvalsh(matrix)[0] < -tolerance:
        raise ValueError("must be symmetric and positive semi-definite")
    return covariance


def _compute_square_root(covariance: ArrayLike) -> NDArray:
    """The symmetric square root, which a singular covariance has too."""
    variances, eigenvectors = np.linalg.eigh(np.asarray(covariance))
    return eigenvectors * np.sqrt(variances.clip(min=0)) @ eigenvectors.T


def _find_slowest_mode(a: NDArray) -> NDArray:
    """The unit left eigenvector of largest |λ|; for a complex pair, its real part."""
    eigenvalues, vectors = np.linalg.eig(a.T)
    vector = vectors[:, np.abs(eigenvalues).argmax()]
    mode = (vector / vector[np.abs(vector).argmax()]).real
    return mode / np.linalg.norm(mode)


@validate_call(config=SIMULATOR_CONFIG)
def simulate(
    rng: np.random.Generator,
    *,
    a: Annotated[SquareMatrix, AfterValidator(_require_stable)],
    covariance: Annotated[SquareMatrix, AfterValidator(_require_covariance)],
    trajectories: PositiveInt,
    steps: PositiveInt,
    test_trajectories: PositiveInt,
    test_steps: RolloutSteps,
) -> Simulation:
    """Start from the stationary distribution. The truth is the projection on the slowest mode.

    Args:
        a: A, [n, n], with spectral radius below 1.
        covariance: Σ, [n, n], symmetric and positive semi-definite.
        trajectories, steps: The number of training trajectories, and the steps of each.
        test_trajectories, test_steps: The same for the test sample.

    Returns:
        Observations [trajectory, steps + 1, n] and truth [trajectory, steps + 1, 1].
    """
    size = len(a)
    if len(covariance) != size:
        raise SettingError(f"sim.covariance must be {size} × {size}, as sim.a is.")
    check_size(size, trajectories, steps, test_trajectories, test_steps)
    matrix = np.array(a)
    start_root = _compute_square_root(stationary_covariance(matrix, covariance))
    noise_root = _compute_square_root(covariance)
    mode = _find_slowest_mode(matrix)

    def draw_sample(
        generator: np.random.Generator, trajectory_count: int, step_count: int
    ) -> Sample:
        def step(state: NDArray) -> NDArray:
            return state @ matrix.T + generator.standard_normal(state.shape) @ noise_root

        states = iterate(
            step, generator.standard_normal((trajectory_count, size)) @ start_root, step_count
        )
        return Sample(states, states @ mode[:, None])

    train_rng, test_rng = rng.spawn(2)
    return Simulation(
        train=draw_sample(train_rng, trajectories, steps),
        test=draw_sample(test_rng, test_trajectories, test_steps),
        channels=tuple(f"x{index + 1}" for index in range(size)),
        truth_names=("slowest_mode",),
    )
