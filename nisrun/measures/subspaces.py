"""The spectral form of dynamical dependence, and its minimisation from many starts at once.

With whitened noise and the spectrum Sⱼ at F frequencies, neither needs a constraint on L:

    f(L)  = meanⱼ ln det(LᵀSⱼL) − ln det(LᵀL)
    ∇f(L) = 2 meanⱼ Re[SⱼL (LᵀSⱼL)⁻¹] − 2 L (LᵀL)⁻¹

The frequencies are the midpoints of F equal bins of (0, π). That rule converges as fast as the
trapezoid rule, and stays finite for a unit root. Bases are stored transposed, as [start, m, n].
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array
from nisrun.measures.autoregression import LinearProcess

CHUNK_ENTRIES = 1_000_000
FREQUENCY_CHUNK = 64
MEMORY_LENGTH = 10  # curvature pairs of L-BFGS
SUFFICIENT_DECREASE = 1e-4
INITIAL_STEP_LENGTH = 0.1
MIN_STEP = 1e-8


def list_frequencies(count: int) -> Array:
    return (np.arange(count) + 0.5) * np.pi / count


def compute_noise_factor(model: LinearProcess) -> Array:
    """G, with G Gᵀ the covariance of the innovations. A basis L is GᵀL after whitening."""
    return np.linalg.cholesky(np.asarray(model.covariance, dtype=float))


def compute_whitened_transfer(model: LinearProcess, frequencies: Array) -> NDArray:
    factor = compute_noise_factor(model)
    return np.linalg.inv(factor) @ model.compute_transfer(frequencies) @ factor


def orthonormalize_bases(bases: Array) -> Array:
    return np.linalg.qr(bases.mT).Q.mT


def integrate_dependence(model: LinearProcess, bases: Array, frequency_count: int) -> Array:
    """[start], f of whitened `bases` [start, m, n], in bounded memory."""
    frequencies, totals = list_frequencies(frequency_count), np.zeros(len(bases))
    rows = orthonormalize_bases(bases).reshape(-1, bases.shape[2])
    for chunk in np.split(frequencies, range(FREQUENCY_CHUNK, frequency_count, FREQUENCY_CHUNK)):
        projected = (rows @ compute_whitened_transfer(model, chunk)).reshape(-1, *bases.shape)
        totals += np.linalg.slogdet(projected @ projected.conj().mT).logabsdet.sum(0)
    return totals / frequency_count


def _invert_in_place(matrices: NDArray) -> Array:
    """Invert positive definite [m, m, ...] matrices by Gauss–Jordan steps; return their ln det.

    With the batch axes last, this is several times faster than LAPACK for small m.
    """
    log_determinants = np.zeros(matrices.shape[2:])
    for k in range(len(matrices)):
        pivot, column = matrices[k, k].real.copy(), matrices[:, k].copy()
        log_determinants += np.log(pivot)
        column[k], matrices[:, k], matrices[k, k] = 0, 0, 1
        matrices[k] *= 1 / pivot
        matrices -= column[:, None] * matrices[k]
    return log_determinants


@dataclass(frozen=True)
class SpectralObjective:
    """f and its gradient.

    Attributes:
        spectra: [n, 2 · F · n], the real and the imaginary parts of all Sⱼ side by side.
    """

    spectra: Array

    @classmethod
    def from_model(cls, model: LinearProcess, frequency_count: int) -> "SpectralObjective":
        transfer = compute_whitened_transfer(model, list_frequencies(frequency_count))
        spectra = transfer @ transfer.conj().mT
        return cls(np.hstack([*spectra.real, *spectra.imag]))

    def _evaluate_chunk(self, bases: Array) -> tuple[Array, Array]:
        count, m, n = bases.shape
        products = (bases.reshape(-1, n) @ self.spectra).reshape(count, -1, n)
        parts = (products @ bases.mT).reshape(count, m, 2, -1, m).transpose(2, 1, 4, 0, 3)
        projected = np.empty(parts.shape[1:], complex)  # [m, m, start, frequency]
        projected.real, projected.imag = parts
        values = _invert_in_place(projected).mean(1)
        weights = np.stack([projected.real, -projected.imag]).transpose(3, 1, 2, 0, 4)
        gradients = weights.reshape(count, m, -1) @ products / projected.shape[-1]
        gram = bases @ bases.mT
        values -= np.linalg.slogdet(gram).logabsdet
        return values, 2 * (gradients - np.linalg.inv(gram) @ bases)

    def evaluate(self, bases: Array) -> tuple[Array, Array]:
        """The values [start] and gradients [start, m, n] of whitened `bases`."""
        size = max(CHUNK_ENTRIES // (bases.shape[1] * self.spectra.shape[1]), 1)
        chunks = [self._evaluate_chunk(bases[k : k + size]) for k in range(0, len(bases), size)]
        values, gradients = map(np.concatenate, zip(*chunks, strict=True))
        return values, gradients


def _compute_directions(gradients: Array, steps: Array, changes: Array, scales: Array) -> Array:
    """The two-loop recursion of L-BFGS. `steps` and `changes` are [memory, start, variable]."""
    curvatures = np.vecdot(steps, changes)
    inverses = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    directions, weights = -gradients, np.empty_like(inverses)
    for k in reversed(range(len(steps))):
        weights[k] = inverses[k] * np.vecdot(steps[k], directions)
        directions -= weights[k, :, None] * changes[k]
    directions *= scales[:, None]
    for k in range(len(steps)):
        corrections = weights[k] - inverses[k] * np.vecdot(changes[k], directions)
        directions += corrections[:, None] * steps[k]
    return directions


def minimize_in_batch(
    evaluate: Callable[[Array], tuple[Array, Array]],
    starts: Array,
    max_evaluations: int,
    tolerance: float,
) -> Array:
    """L-BFGS with backtracking from each of `starts` [start, ...], in one batch.

    A start leaves the batch when its step predicts a decrease below `tolerance`.
    """

    def evaluate_rows(rows: Array) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore", divide="ignore"):  # a NaN rejects the trial step
            values, gradients = evaluate(rows.reshape(-1, *starts.shape[1:]))
        return values, gradients.reshape(rows.shape)

    results = starts.reshape(len(starts), -1).copy()
    active, lengths = np.arange(len(starts)), np.ones(len(starts))
    values, gradients = evaluate_rows(results)
    scales = INITIAL_STEP_LENGTH / np.linalg.norm(gradients, axis=1).clip(min=MIN_STEP)
    steps, changes = np.zeros((2, MEMORY_LENGTH, *results.shape))
    for _ in range(max_evaluations):
        directions = _compute_directions(gradients, steps, changes, scales)
        slopes = np.vecdot(gradients, directions)
        if not (mask := (slopes < -tolerance) & (lengths > MIN_STEP)).any():
            break
        if not mask.all():
            active, lengths, values, gradients, scales, directions, slopes = (
                array[mask]
                for array in (active, lengths, values, gradients, scales, directions, slopes)
            )
            steps, changes = steps[:, mask], changes[:, mask]
        step = lengths[:, None] * directions
        new_values, new_gradients = evaluate_rows(results[active] + step)
        is_accepted = new_values <= values + SUFFICIENT_DECREASE * lengths * slopes
        change = new_gradients - gradients
        curvatures = np.vecdot(step, change)
        is_convex = is_accepted & (curvatures > 0)
        for memory, latest in ((steps, step), (changes, change)):
            memory[:-1, is_convex], memory[-1, is_convex] = memory[1:, is_convex], latest[is_convex]
        scales[is_convex] = (curvatures / np.vecdot(change, change).clip(min=1e-300))[is_convex]
        results[active[is_accepted]] += step[is_accepted]
        values = np.where(is_accepted, new_values, values)
        gradients = np.where(is_accepted[:, None], new_gradients, gradients)
        lengths = np.where(is_convex, 1.0, lengths * np.where(is_accepted, 2.0, 0.3))
    return results.reshape(starts.shape)
