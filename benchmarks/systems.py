"""Synthetic recordings with known answers, for the benchmarks and the tests."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.signal import lfilter

from nisrun.data_gen import sir
from nisrun.data_gen.simulation import iterate

NULL_KINDS = ("white", "heavy", "equal_ar", "mixed_ar", "one_slow", "walks")


def sample_autoregressive(
    rng: np.random.Generator, shape: tuple[int, ...], a: ArrayLike
) -> NDArray:
    """Independent stationary AR(1) channels of variance 1, as [..., time, channel]."""
    x = rng.standard_normal(shape)
    for channel, own in enumerate(np.broadcast_to(a, shape[-1])):
        x[..., 1:, channel] *= np.sqrt(1 - own**2)
        x[..., channel] = lfilter([1], [1, -own], x[..., channel])
    return x


def sample_null(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> NDArray:
    """Channels that share nothing."""
    p = shape[-1]
    if kind == "heavy":
        return rng.standard_t(3, shape)
    if kind == "walks":
        return rng.standard_normal(shape).cumsum(-2)
    coefficients = {
        "white": np.zeros(p),
        "equal_ar": np.full(p, rng.uniform(0.5, 0.95)),
        "mixed_ar": rng.uniform(0, 0.97, p),
        "one_slow": 0.97 * (np.arange(p) == 0),
    }
    return sample_autoregressive(rng, shape, coefficients[kind])


class Planted:
    """k slow AR(1) variables, mixed into p channels with white noise."""

    def __init__(self, rng: np.random.Generator, k: int, p: int) -> None:
        self.a = rng.uniform(0.85, 0.97, k)
        self.mixing = np.linalg.qr(rng.standard_normal((p, k))).Q.T * np.sqrt(p / k)
        self.noise = rng.uniform(0.5, 1.2)

    def sample(self, rng: np.random.Generator, *shape: int) -> NDArray:
        k, p = self.mixing.shape
        slow = sample_autoregressive(rng, (*shape, k), self.a)
        return slow @ self.mixing + self.noise * rng.standard_normal((*shape, p))

    @property
    def delta_j(self) -> float:
        """Exact, from the canonical correlations of x and x'."""
        k, p = self.mixing.shape
        correlations = self.a * (p / k) / (p / k + self.noise**2)
        return float(-np.log(1 - correlations**2).sum() / 2 * (1 / k - 1 / p))


def _add_observation_noise(rng: np.random.Generator, clean: NDArray) -> NDArray:
    return clean + 0.05 * clean.std(0) * rng.standard_normal(clean.shape)


def sample_henon(rng: np.random.Generator, frames: int) -> NDArray:
    """The Hénon map, mixed into 6 channels with 5% noise."""
    states = np.empty((frames + 100, 2))
    x, y = rng.uniform(0, 0.1, 2)
    for time in range(len(states)):
        states[time] = x, y = 1 - 1.4 * x * x + y, 0.3 * x
    return _add_observation_noise(rng, states[100:] @ rng.standard_normal((2, 6)))


def sample_curved_surface(
    rng: np.random.Generator, frames: int, kind: str = "polynomial"
) -> NDArray:
    """Two slow variables on a curved surface in 8 dimensions, with 5% noise."""
    slow = sample_autoregressive(rng, (frames, 2), 0.95)
    if kind == "waves":
        return _add_observation_noise(
            rng, np.sin(slow @ rng.normal(0, 1.2, (2, 8)) + rng.uniform(0, 6, 8))
        )
    u, v = slow.T
    return _add_observation_noise(
        rng, np.c_[u, v, u * u, v * v, u * v, np.sin(2 * u), np.cos(2 * v), np.tanh(u + v)]
    )


def sample_uneven_epidemics(
    rng: np.random.Generator, count: int, steps: int, sparse_share: float
) -> NDArray:
    """SIR at dt = 1 and σ = 0.01, as [count, steps + 1, 4].

    `sparse_share` of the trajectories start anywhere with I ≥ 0.3, and the rest with I ≤ 0.03.
    """
    is_sparse = rng.random(count) < sparse_share
    infected = np.where(is_sparse, rng.uniform(0.3, 1, count), rng.uniform(0, 0.03, count))
    starts = np.stack([(1 - infected) * rng.random(count), infected], axis=-1)
    clean = sir.observe(iterate(partial(sir.step, dt=1), starts, steps))
    return clean + 0.01 * rng.standard_normal(clean.shape)


def compute_sir_j(sigma: float) -> float:
    """SIR's macro J if its triangle were Gaussian; the micro J is half of it."""
    return float(-sum(np.log(1 - (v / (v + sigma**2 / 4)) ** 2) for v in (1 / 36, 3 / 36)) / 4)
