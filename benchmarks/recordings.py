"""Synthetic recordings with coloured noise, filters, artefacts and curved states.

Each function returns [..., time, channel].
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, lfilter, resample_poly, sosfiltfilt

from benchmarks.systems import NULL_KINDS, Planted, sample_autoregressive, sample_null

NOISE_KINDS = ("white", "equal_ar", "mixed_ar", "pink", "filtered", "oversampled")
DRIFT_KINDS = ("decay", "step", "warm_up")
ARTEFACT_KINDS = (
    *("average_reference", "total", "converted_copy", "shared_white", "shared_fast"),
    *("volume_conduction", "trends", "run_offsets"),
)


def create_pink_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Independent channels of variance 1 with a 1/f spectrum."""
    spectrum = np.fft.rfft(rng.standard_normal(shape), axis=-2)
    gain = np.r_[0, np.arange(1, spectrum.shape[-2]) ** -0.5]
    noise = np.fft.irfft(spectrum * gain[:, None], shape[-2], axis=-2)
    return noise / noise.std()


def apply_low_pass(x: NDArray, cutoff: float) -> NDArray:
    """A zero-phase Butterworth filter, with `cutoff` as a share of the Nyquist frequency."""
    return sosfiltfilt(butter(4, cutoff, output="sos"), x, axis=-2)


@dataclass(frozen=True)
class PlantedRecording:
    """A sample of `system`, and its channel noise's AR(1) coefficients where it has them."""

    frames: NDArray
    system: Planted
    noise_coefficients: NDArray | None

    def compute_delta_j(self, lag: int, history: int) -> float:
        """Exact, for the best linear estimate of the slow variables from one frame."""
        system, p = self.system, self.frames.shape[-1]
        assert self.noise_coefficients is not None
        covariances = [
            system.mixing.T * system.a ** (lag * t) @ system.mixing
            + np.diag(system.noise**2 * self.noise_coefficients ** (lag * t))
            for t in range(history + 1)
        ]

        def compute_j(basis: NDArray) -> float:
            size, taps = basis.shape[1], range(history + 1)
            joint = np.block(
                [[basis.T @ covariances[abs(a - b)] @ basis for a in taps] for b in taps]
            )
            present, past, whole = (
                np.linalg.slogdet(each)[1]
                for each in (joint[:size, :size], joint[size:, size:], joint)
            )
            return (present + past - whole) / (2 * size)

        return float(compute_j(system.mixing.T) - compute_j(np.eye(p)))


def create_planted(
    rng: np.random.Generator, kind: str, k: int, shape: tuple[int, ...]
) -> PlantedRecording:
    """k slow variables in channel noise of one of NOISE_KINDS."""
    *sizes, p = shape
    system = Planted(rng, k, p)
    if kind == "filtered":
        return PlantedRecording(
            apply_low_pass(system.sample(rng, *sizes), rng.uniform(0.2, 0.6)), system, None
        )
    if kind == "oversampled":
        x = system.sample(rng, *sizes)
        return PlantedRecording(resample_poly(x, 10, 1, axis=-2, padtype="line"), system, None)
    coefficients = {
        "white": np.zeros(p),
        "equal_ar": np.full(p, rng.uniform(0.3, 0.8)),
        "mixed_ar": rng.uniform(0.2, 0.8, p),
    }.get(kind)
    noise = (
        create_pink_noise(rng, shape)
        if coefficients is None
        else sample_autoregressive(rng, shape, coefficients)
    )
    signal = sample_autoregressive(rng, (*sizes, k), system.a) @ system.mixing
    return PlantedRecording(signal + system.noise * noise, system, coefficients)


def create_null(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> NDArray:
    """One of NULL_KINDS, perhaps with the prefix `filtered_`, or one of ARTEFACT_KINDS."""
    *sizes, p = shape
    if kind.removeprefix("filtered_") in NULL_KINDS:
        x = sample_null(rng, kind.removeprefix("filtered_"), shape)
        return x if kind in NULL_KINDS else apply_low_pass(x, rng.uniform(0.2, 0.6))
    own = sample_null(rng, rng.choice(["equal_ar", "mixed_ar"]), shape)
    decimals, time = rng.integers(2, 5), np.linspace(-1, 1, sizes[-1])[:, None]
    if kind == "average_reference":
        return (own - own.mean(-1, keepdims=True)).round(decimals)
    if kind in ("total", "converted_copy"):
        own[..., 0] = own[..., 1:].sum(-1) if kind == "total" else 1.8 * own[..., 1] + 32
        return own.round(decimals)
    if kind in ("shared_white", "shared_fast"):
        shared = sample_autoregressive(rng, (*sizes, 1), 0.3 if kind == "shared_fast" else 0)
        return sample_autoregressive(rng, shape, rng.uniform(0.7, 0.95, p)) + shared * rng.normal(
            1, 0.3, p
        )
    if kind == "volume_conduction":
        return create_pink_noise(rng, (*sizes, 200)) @ create_lead_field(rng, 200, p)
    if kind == "trends":
        return own + time * rng.normal(0, 3, p)
    runs = own.reshape(-1, rng.choice([10, 25, 100]), p)
    return runs + rng.normal(0, 1, (len(runs), 1, rng.choice([1, p])))


def create_sensor_pairs(rng: np.random.Generator, k: int, run_count: int) -> NDArray:
    """k slow variables, each seen by two sensors with white noise, in 7,200 frames."""
    slow = sample_autoregressive(rng, (run_count, 7200 // run_count, k), rng.uniform(0.85, 0.97, k))
    return slow.repeat(2, -1) + rng.uniform(0.2, 0.8) * rng.standard_normal(
        (*slow.shape[:2], 2 * k)
    )


def create_drift(
    rng: np.random.Generator, kind: str, shape: tuple[int, int, int], varies: bool
) -> NDArray:
    """Uncoupled channels with one of DRIFT_KINDS. If it `varies`, each run has its own."""
    run_count, length, p = shape
    size, time = (run_count if varies else 1, 1, 1), np.linspace(0, 1, length)[:, None]
    if kind == "step":
        course = 1.0 * (time > rng.uniform(0.2, 0.8, size))
    else:
        course = np.exp(-time / rng.uniform(0.1, 0.6, size) / rng.uniform(0.7, 1.4, p))
        course = course if kind == "decay" else 1 - course**2
    amplitude = rng.uniform(2, 10) * rng.uniform(0.5, 1.5, size) * rng.uniform(0.5, 2, p)
    return sample_autoregressive(rng, shape, 0.5) + amplitude * course


def create_lead_field(rng: np.random.Generator, source_count: int, sensor_count: int) -> NDArray:
    """[source, sensor], falling with the distance between random points in a square."""
    sources, sensors = rng.random((source_count, 1, 2)), rng.random((sensor_count, 2))
    gains = 1 / (np.square(sources - sensors).sum(-1) + 0.02)
    return gains / np.sqrt(np.square(gains).sum(0).mean())


def create_rhythms(rng: np.random.Generator, seconds: int = 120, rate: int = 250) -> NDArray:
    """Three independent 10 Hz resonances in 32 sensors with 1/f noise."""
    radius = np.exp(-np.pi * 1.5 / rate)
    poles = [1, -2 * radius * np.cos(2 * np.pi * 10 / rate), radius**2]
    sources = lfilter([1], poles, rng.standard_normal((seconds * rate, 3)), axis=0)
    signal = sources / sources.std(0) @ rng.standard_normal((3, 32)) / 3**0.5
    return signal + create_pink_noise(rng, signal.shape)


def create_tuning_curves(rng: np.random.Generator, frame_count: int, p: int) -> NDArray:
    """A slow 2-D state behind p sinusoidal tuning curves, with white noise."""
    state = sample_autoregressive(rng, (frame_count, 2), 0.97)
    tuned = np.sin(state @ rng.normal(0, 1.5, (2, p)) + rng.uniform(0, 2 * np.pi, p))
    return tuned + 0.2 * rng.standard_normal(tuned.shape)


def create_spike_counts(rng: np.random.Generator, frame_count: int, p: int) -> NDArray:
    """Poisson neurons whose log rates are linear in two slow variables."""
    state = sample_autoregressive(rng, (frame_count, 2), 0.95)
    return rng.poisson(np.exp(state @ rng.normal(0, 0.5, (2, p)) + rng.uniform(-1, 1, p)))


def simulate_kuramoto(
    rng: np.random.Generator, frame_count: int, p: int, coupling: float
) -> NDArray:
    """Wrapped phases of noisy oscillators, at steps of 0.1."""
    phases, frequencies = rng.uniform(0, 2 * np.pi, (frame_count + 200, p)), rng.normal(1, 0.2, p)
    for t in range(1, len(phases)):
        unit = np.exp(1j * phases[t - 1])
        drift = frequencies + coupling * (unit.mean() / unit).imag
        phases[t] = phases[t - 1] + 0.1 * drift + 0.7 * 0.1**0.5 * rng.standard_normal(p)
    return phases[200:] % (2 * np.pi)


def simulate_vicsek(
    rng: np.random.Generator, frame_count: int, agent_count: int, radius: float
) -> NDArray:
    """[time, agent, 2], positions in a periodic box of side 5. Agents align within `radius`."""
    positions = rng.uniform(0, 5, (frame_count + 200, agent_count, 2))
    headings = np.exp(2j * np.pi * rng.random(agent_count))
    for t in range(1, len(positions)):
        offsets = (positions[t - 1, :, None] - positions[t - 1] + 2.5) % 5 - 2.5
        means = (np.square(offsets).sum(-1) <= radius**2) @ headings
        headings = np.exp(1j * (np.angle(means) + rng.uniform(-0.9, 0.9, agent_count)))
        positions[t] = (positions[t - 1] + 0.1 * np.c_[headings.real, headings.imag]) % 5
    return positions[200:]
