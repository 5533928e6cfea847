"""Instrumental-variable regression of a noisy series' rate of change on its monomials.

Over a window of frames, the least-squares slope of y is a weighted mean of f(y). Regressing one on
the other directly would mistake the decay of observation noise for dynamics. The instruments are
functions of earlier frames, whose noise is independent of the window's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nisrun.core.types import Array, Indices
from nisrun.stats.polynomials import Monomial, PolynomialSystem, evaluate_monomials

RANK_TOLERANCE = 1e-12  # of a variance, relative to the largest


@dataclass(frozen=True)
class Segments:
    """Runs of consecutive states y [frame, q], laid end to end, with their `lengths`."""

    y: Array
    lengths: Indices

    @cached_property
    def typical_length(self) -> int:
        """The length of the segment that holds the median frame."""
        return int(np.sort(np.repeat(self.lengths, self.lengths))[len(self.y) // 2])

    def list_starts(self, span: int, stride: int = 1) -> Indices:
        """The first frames of runs of `span` frames, `stride` apart within each segment."""
        ends = np.repeat(np.cumsum(self.lengths), self.lengths)
        remaining = ends - np.arange(len(self.y)) - span
        return np.flatnonzero((remaining >= 0) & (remaining % stride == 0))


class Design(NamedTuple):
    """Which frames a regression reads.

    Attributes:
        window: The frames of a slope.
        gap: The frames from the last instrument to the window.
        depth: The earlier frames whose mean is the instrument.
        is_map: Whether f gives the change to the next frame, instead of the derivative.
    """

    window: int
    gap: int
    depth: int
    is_map: bool = False

    @property
    def lead(self) -> int:
        """The frames before the window."""
        return self.gap + self.depth - 1

    @property
    def span(self) -> int:
        return self.lead + self.window

    def list_starts(self, segments: Segments) -> Indices:
        """The first frame of each window. A window overlaps at most about eight others."""
        return segments.list_starts(self.span, max(self.window // 4, 1)) + self.lead

    def compute_slopes(self, y: Array, starts: Indices) -> Array:
        times = np.arange(self.window) - (self.window - 1) / 2
        return sum_windows(y, starts, times / np.square(times).sum())

    def average_rates(self, rates: Array, starts: Indices) -> Array:
        """The slopes that `rates` [frame, k] imply. A flow's are interpolated by local cubics."""
        shares = np.arange(1, self.window) * np.arange(self.window - 1, 0, -1.0)
        shares /= shares.sum()  # of each step in the slope
        if self.is_map:
            return sum_windows(rates, starts, shares)
        weights, powers = np.zeros(self.window), np.arange(min(self.window, 4))
        for step, share in enumerate(shares):
            nodes = powers + min(max(step - 1, 0), self.window - len(powers))
            weights[nodes] += share * np.linalg.solve(
                (nodes - step) ** powers[:, None], 1 / (powers + 1)
            )
        return sum_windows(rates, starts, weights)


def sum_windows(values: Array, starts: Indices, weights: Array) -> Array:
    """Σₖ weights[k] · values[starts + k], as [start, column]."""
    total = np.zeros((len(starts), values.shape[1]))
    for offset, weight in enumerate(weights):
        total += weight * values.take(starts + offset, axis=0)
    return total


def average_windows(values: Array, starts: Indices, count: int) -> Array:
    """The mean of `count` rows from each of `starts`."""
    return sum_windows(values, starts, np.full(count, 1 / count))


@dataclass(frozen=True)
class Library:
    """An orthonormal basis of the polynomials of standardised states.

    Attributes:
        block_length: Windows in different blocks of this many frames count as independent.
    """

    segments: Segments
    monomials: list[Monomial]
    block_length: int

    @cached_property
    def _whitening(self) -> Array:
        values = evaluate_monomials(self.monomials, self.segments.y)
        variances, axes = np.linalg.eigh(values.T @ values / len(values))
        varies = variances > RANK_TOLERANCE * variances[-1]
        return axes[:, varies] / np.sqrt(variances[varies])

    def evaluate_basis(self, y: Array) -> Array:
        return evaluate_monomials(self.monomials, y) @ self._whitening

    @cached_property
    def values(self) -> Array:
        """[frame, basis]."""
        return self.evaluate_basis(self.segments.y)

    def create_flow(self, coefficients: Array) -> PolynomialSystem:
        """The flow whose f has `coefficients` [basis, q]."""
        return PolynomialSystem(self.monomials, self._whitening @ coefficients, is_map=False)

    def compute_coordinates(self, functions: Array) -> Array:
        """[basis, k], of polynomials whose values are `functions` [frame, k]."""
        return self.values.T @ functions / len(functions)

    @cached_property
    def linear(self) -> Array:
        """[q, basis], the covariances of the states with the basis."""
        return self.compute_coordinates(self.segments.y).T

    def split_blocks(self, rows: Array, starts: Indices) -> list[Array]:
        """The `rows` of windows that begin at `starts`, for each block."""
        edges = np.arange(self.block_length, len(self.segments.y), self.block_length)
        return np.split(rows, np.searchsorted(starts, edges))


def _predict_across_blocks(library: Library, starts: Indices, past: Array, targets: Array) -> Array:
    """Polynomial forecasts of `targets` from `past`; even and odd blocks predict each other.

    They make stronger instruments than `past` itself, which is returned if a linear forecast is as
    accurate.
    """
    basis, is_odd = library.evaluate_basis(past), starts // library.block_length % 2 == 1
    predicted = np.empty_like(targets)
    for mask in (is_odd, ~is_odd):
        fitted = basis[~mask]
        predicted[mask] = (
            basis[mask] @ np.linalg.lstsq(fitted.T @ fitted, fitted.T @ targets[~mask])[0]
        )
    linear = np.c_[np.ones(len(past)), past]
    residuals = targets - linear @ np.linalg.lstsq(linear.T @ linear, linear.T @ targets)[0]
    return predicted if np.linalg.norm(targets - predicted) < np.linalg.norm(residuals) else past


@dataclass(frozen=True)
class RateRegression:
    """The moment conditions Σ z · (slope − x · β) = 0 of one design, summed within each block.

    Attributes:
        cross, targets: [block, basis, basis] of z xᵀ, and [block, basis, q] of z · slopeᵀ.
        gram: [basis, basis], the sum of z zᵀ.
    """

    cross: Array
    targets: Array
    gram: Array
    design: Design

    @classmethod
    def from_library(cls, library: Library, design: Design) -> "RateRegression":
        y, starts = library.segments.y, design.list_starts(library.segments)
        past = average_windows(y, starts - design.lead, design.depth)
        means = _predict_across_blocks(
            library, starts, past, average_windows(y, starts, design.window)
        )
        instruments, size = library.evaluate_basis(means), library.values.shape[1]
        columns = np.c_[
            design.average_rates(library.values, starts), design.compute_slopes(y, starts)
        ]
        blocks = zip(
            *(library.split_blocks(a, starts) for a in (instruments, columns)), strict=True
        )
        moments = np.stack([z.T @ x for z, x in blocks])
        return cls(moments[..., :size], moments[..., size:], instruments.T @ instruments, design)

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.pinv(self.cross.sum(0))

    @cached_property
    def coefficients(self) -> Array:
        """[basis, q], the β of all basis functions."""
        return self._inverse @ self.targets.sum(0)

    def compute_scores(self, coefficients: Array) -> Array:
        """[block, basis, q], the blocks' moments at β = `coefficients`."""
        return self.targets - self.cross @ coefficients

    @cached_property
    def influence(self) -> Array:
        """[block, basis, q], each block's contribution to the error of `coefficients`."""
        return self._inverse @ self.compute_scores(self.coefficients)

    def measure_memory(self, library: Library, window: int) -> Array:
        """[q] z-scores of the covariance of the residual slopes of two windows, one gap apart.

        Noise that outlasts the gap makes it negative, and a smooth hidden variable positive.
        """
        y, design = library.segments.y, self.design._replace(window=window, depth=window)
        rates, starts = library.values @ self.coefficients, design.list_starts(library.segments)
        later, earlier = (
            design.compute_slopes(y, first) - design.average_rates(rates, first)
            for first in (starts, starts - design.lead)
        )
        blocks = np.stack([each.sum(0) for each in library.split_blocks(later * earlier, starts)])
        return blocks.sum(0) / np.linalg.norm(blocks, axis=0).clip(1e-300)

    def estimate_noise(self, library: Library, coefficients: Array) -> Array:
        """The covariance [q, q] of the observation noise: the part of a state that does not last.

        It is −Cov(y(t + k) − y(t) − ∫ f, y(t)), for k beyond the noise's memory, and f
        with `coefficients` [basis, q].
        """
        y, design = library.segments.y, self.design
        step_count = design.gap
        starts, rates = library.segments.list_starts(step_count + 1), library.values @ coefficients
        weights = np.convolve(np.ones(step_count), [1.0] if design.is_map else [0.5, 0.5])
        change = sum_windows(rates, starts, weights)
        residual = y[starts + step_count] - y[starts] - change
        covariance = (residual - residual.mean(0)).T @ y[starts] / len(starts)
        # The noise of y(t) also enters f, through its mean Jacobian.
        slopes = np.linalg.lstsq(y, rates)[0].T
        noise = -np.linalg.pinv(np.eye(len(slopes)) + weights[0] * slopes, 0.1) @ covariance
        return (noise + noise.T) / 2
