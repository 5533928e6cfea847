"""The closed-form linear fit that every network starts from.

States are rows, so one step is x' ≈ x A. Everything is in standardised units.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from nisrun.core.types import Array, MapFunction
from nisrun.data.folds import Fold
from nisrun.models.subspace import (
    NULL_VARIANCE,
    UNDERDETERMINED_RIDGE,
    compute_rounding_variances,
    find_varying_axes,
    is_underdetermined,
)

type Eigenpairs = tuple[Array, Array]  # eigenvalues [k] and eigenvectors [p, k]

# Candidate penalties, in units of channels / pairs
RIDGE_FACTORS = 0, 0.3, 1, 3, 10, 30, 100
SINGULAR_VALUE_THRESHOLDS = 1, 2, 4.5, 8  # of squared whitened singular values
MAX_MOMENT_VALUES = 30_000_000


@dataclass(frozen=True)
class Moments:
    """The means [p] and the covariances [p, p] of `count` pairs (x, x')."""

    count: int
    mean: Array
    next_mean: Array
    covariance: Array
    cross_covariance: Array
    next_covariance: Array

    @classmethod
    def from_chunks(cls, chunks: Iterable[tuple[Array, Array]]) -> "Moments":
        """Accumulate chunks of standardised (x, x'), each [n, p]."""
        totals: list[Any] = [0] * 6
        for a, b in chunks:
            sums = len(a), a.sum(0), b.sum(0), a.T @ a, a.T @ b, b.T @ b
            totals = [total + term for total, term in zip(totals, sums, strict=True)]
        mean, next_mean, square, cross, next_square = (total / totals[0] for total in totals[1:])
        return cls(
            totals[0],
            mean,
            next_mean,
            square - np.outer(mean, mean),
            cross - np.outer(mean, next_mean),
            next_square - np.outer(next_mean, next_mean),
        )

    def create_error_function(self, axes: Array) -> Callable[[Array], Array]:
        """A function of A: the variance of x' − x A along each column of `axes`."""
        total, twice_cross = axes * (self.next_covariance @ axes), 2 * self.cross_covariance @ axes

        def compute_errors(step: Array) -> Array:
            projected = step @ axes
            return (total - projected * (twice_cross - self.covariance @ projected)).sum(0)

        return compute_errors


@dataclass(frozen=True)
class LinearFit:
    """A regularised step x' ≈ x · step + offset, and whitened coordinates z = x · basis.

    The columns of `basis` [p, p] come in order of how much of x' they predict, as in reduced-rank
    regression. Those from `rank` on do not vary.
    """

    moments: Moments
    step: Array
    basis: Array
    inverse_basis: Array
    rank: int

    def compute_macro_step(self, q: int) -> tuple[Array, Array]:
        """The matrix [q, q] and the offset [q] of the step on the first q coordinates."""
        m, basis = self.moments, self.basis[:, :q]
        matrix = self.inverse_basis[:q] @ self.step @ basis
        return matrix, m.next_mean @ basis - m.mean @ basis @ matrix

    def compute_backward_step(self, q: int) -> tuple[Array, Array]:
        """The least-squares matrix and offset from the next macro state to this one."""
        m, basis = self.moments, self.basis[:, :q]
        gram = basis.T @ m.next_covariance @ basis + NULL_VARIANCE * np.eye(q)
        matrix = np.linalg.inv(gram) @ basis.T @ m.cross_covariance.T @ basis
        return matrix, m.mean @ basis - m.next_mean @ basis @ matrix

    def rotate(self, rotation: Array) -> "LinearFit":
        """The same fit, with the varying coordinates multiplied by `rotation` [rank, rank]."""
        basis, inverse = self.basis.copy(), self.inverse_basis.copy()
        basis[:, : self.rank] = basis[:, : self.rank] @ rotation
        inverse[: self.rank] = rotation.T @ inverse[: self.rank]
        return replace(self, basis=basis, inverse_basis=inverse)

    def sort_by_predictability(self) -> "LinearFit":
        """Coordinates in order of canonical correlation, whatever their share of the variance."""
        return self.rotate(np.linalg.svd(self.compute_macro_step(self.rank)[0]).U)


def _generate_steps(
    m: Moments, prior: Array, states: Eigenpairs, noise: Eigenpairs
) -> Iterator[Array]:
    """Least squares, shrunk in several ways toward the diagonal step `prior` [p, p].

    Ridge suits many weak couplings. Shrinking the singular values of the whitened coefficients
    suits a few strong ones, since pure noise gives singular values below 2 √(p / n).
    """
    (variances, axes), (noise_variances, noise_axes), p = states, noise, len(prior)
    noise_scale = np.sqrt(np.maximum(noise_variances, NULL_VARIANCE))
    unexplained = axes.T @ (m.cross_covariance - m.covariance * np.diag(prior))
    for ridge in p / m.count * np.array([*RIDGE_FACTORS, np.inf]):
        yield prior + (axes / (variances + ridge)) @ unexplained
    whitened = (unexplained / np.sqrt(variances)[:, None]) @ noise_axes / noise_scale
    left, values, right = np.linalg.svd(whitened, full_matrices=False)
    left, right = axes / np.sqrt(variances) @ left, (right * noise_scale) @ noise_axes.T
    for threshold in p / m.count * np.array(SINGULAR_VALUE_THRESHOLDS):
        kept = values**2 > threshold
        yield prior + (left[:, kept] * np.sqrt(values[kept] ** 2 - threshold)) @ right[kept]


def fit_linear(
    train: Moments,
    validation: Moments,
    rounding: Array | float = 0.0,
    map_function: MapFunction = map,
) -> LinearFit:
    """Reduced-rank regression on `train`, with the shrinkage chosen on `validation`.

    Args:
        rounding: [p], the variance that rounding adds to each channel.
    """
    p = len(train.covariance)
    is_short = is_underdetermined(train.count, p)
    all_variances, all_axes = np.linalg.eigh(train.covariance)
    varying = find_varying_axes(all_variances, all_axes, rounding)
    variances, axes = all_variances[varying], all_axes[:, varying]
    explained = (axes / np.sqrt(variances)).T @ train.cross_covariance
    noise = np.linalg.eigh(train.next_covariance - explained.T @ explained)
    # Errors are compared along the noise's own axes, so that precise directions count too.
    compute_errors = validation.create_error_function(np.eye(p) if is_short else noise[1])

    def select_step(prior: Array) -> tuple[float, Array]:
        steps = _generate_steps(train, prior, (variances, axes), (noise[0], noise[1]))
        scored = ((np.log(compute_errors(a).clip(0) + 1e-12).sum(), a) for a in steps)
        return min(scored, key=itemgetter(0))

    own = np.diag(train.cross_covariance) / np.maximum(np.diag(train.covariance), NULL_VARIANCE)
    priors = np.zeros((p, p)), np.diag(own)  # no dynamics, and uncoupled channels
    _, step = min(map_function(select_step, priors), key=itemgetter(0))

    if is_short:
        variances, axes = all_variances + UNDERDETERMINED_RIDGE, all_axes
        varying = np.ones(p, dtype=bool)
    whitening, inverse_whitening = axes / np.sqrt(variances), (axes * np.sqrt(variances)).T
    # The small diagonal orders unpredictable directions by their variance.
    rotation = np.linalg.svd(inverse_whitening @ (step + 1e-4 * np.eye(p)), full_matrices=False).U
    inverse = rotation.T @ inverse_whitening
    signs = np.sign(inverse[np.arange(len(inverse)), np.abs(inverse).argmax(1)])
    null_axes = all_axes[:, ~varying]
    return LinearFit(
        moments=train,
        step=step,
        basis=np.hstack([whitening @ rotation * signs, null_axes]),
        inverse_basis=np.vstack([inverse * signs[:, None], null_axes.T]),
        rank=int(varying.sum()),
    )


def _fit_fold(fold: Fold, map_function: MapFunction) -> LinearFit:
    count = MAX_MOMENT_VALUES // fold.p
    train, validation = (
        Moments.from_chunks(fold.iterate_standardized(pairs.subsample(count)))
        for pairs in (fold.train, fold.validation)
    )
    rounding = compute_rounding_variances(fold)
    return fit_linear(train, validation, rounding, map_function)


def get_linear_fit(fold: Fold, map_function: MapFunction = map) -> LinearFit:
    """The closed-form fit of one site's channels, computed once for each fold."""
    return fold.derive(_fit_fold, map_function=map_function)
