"""Monomials of several variables, and the dynamical systems that are sums of them."""

from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, groupby

import numpy as np

from nisrun.core.types import Array

type Monomial = tuple[int, ...]
"""The sorted indices of its factors: (0, 0, 1) is y1² y2, and () is 1."""


def list_monomials(variable_count: int, degree: int) -> list[Monomial]:
    """All monomials up to `degree`, the lower degrees first."""
    indices = range(variable_count)
    return list(chain(*(combinations_with_replacement(indices, d) for d in range(degree + 1))))


def evaluate_monomials(monomials: list[Monomial], y: Array) -> Array:
    """[n, monomial] for y [n, q]. `monomials` are those of `list_monomials`."""
    columns: dict[Monomial, Array] = {(): np.ones(len(y))}
    columns.update(((k,), y[:, k].copy()) for k in range(y.shape[1]))
    for monomial in monomials[len(columns) :]:
        columns[monomial] = columns[monomial[:-1]] * columns[monomial[-1:]]
    return np.stack([columns[monomial] for monomial in monomials], axis=1)


def evaluate_unbiased_monomials(monomials: list[Monomial], y: Array, noise: Array) -> Array:
    """Hermite polynomials: for y = s + n, their mean over n is the monomials of s.

    That is exact up to degree 3, for symmetric n of covariance `noise` [q, q].
    """
    variances, axes = np.linalg.eigh(noise)
    shifts = (axes * np.sqrt(len(noise) * variances.clip(0))).T
    smoothed = sum(evaluate_monomials(monomials, y + shift) for shift in (*shifts, *-shifts))
    return 2 * evaluate_monomials(monomials, y) - smoothed / (2 * len(noise))


def format_monomial(monomial: Monomial) -> str:
    """Such as `y1^2*y2`, or `1`."""
    powers = ((index + 1, len(list(group))) for index, group in groupby(monomial))
    return "*".join(f"y{k}^{power}" if power > 1 else f"y{k}" for k, power in powers) or "1"


@dataclass(frozen=True)
class PolynomialSystem:
    """dy/dt = f(y), or y(t + 1) − y(t) = f(y(t)) if `is_map`, with t in frames.

    Attributes:
        coefficients: [monomial, q], of f.
    """

    monomials: list[Monomial]
    coefficients: Array
    is_map: bool

    def compute_rates(self, y: Array) -> Array:
        """f(y), [n, q]."""
        return evaluate_monomials(self.monomials, y) @ self.coefficients

    def advance_states(self, y: Array, frame_count: int = 1) -> Array:
        """The states [n, q] `frame_count` frames later; a flow takes Runge–Kutta steps."""
        for _ in range(frame_count):
            change = first = self.compute_rates(y)
            if not self.is_map:
                second = self.compute_rates(y + first / 2)
                third = self.compute_rates(y + second / 2)
                change = (first + 2 * second + 2 * third + self.compute_rates(y + third)) / 6
            y = y + change
        return y
