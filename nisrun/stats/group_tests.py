"""Tests of a linear model with repeated measures, and the reliability of repeated values."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array, Indices
from nisrun.stats.intervals import Estimate

RANK_TOLERANCE = 1e-9
MAX_CORRELATION = 0.999  # of the working covariance; 1 would leave nothing between subjects


def encode_covariate(values: Sequence[float] | Sequence[str] | NDArray) -> Array:
    """[n, column]: standardised numbers, or a centred indicator of each level but the first."""
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return ((array - array.mean()) / (array.std() if np.ptp(array) else np.inf))[:, None]
    indicators = array[:, None] == np.unique(array)[1:]
    return indicators - indicators.mean(0)


def _project_rows(gram: Array) -> tuple[Array, Array]:
    """The pseudo-inverse of each Gram matrix, and the projection on its design's row space."""
    inverse = np.linalg.pinv(gram, RANK_TOLERANCE, hermitian=True)
    return inverse, inverse @ gram


def _is_in_row_space(projections: Array, contrast: Array) -> bool:
    return bool(np.abs(projections @ contrast - contrast).max() < 1e-5)


def is_estimable(design: Array, contrast: Array) -> bool:
    """Whether the design matrix [n, k] determines contrast · β, for `contrast` [k]."""
    return _is_in_row_space(_project_rows(design.T @ design)[1], contrast)


def _sum_by_index(values: Array, indices: Indices) -> Array:
    sums = np.zeros((indices.max() + 1, *values.shape[1:]))
    np.add.at(sums, indices, values)
    return sums


def _estimate_correlation(residuals: Array, subjects: Indices) -> float:
    """The correlation between two residuals of one subject; 0 if no subject has two."""
    counts, squares = np.bincount(subjects), np.square(residuals)
    if counts.max() < 2 or not squares.any():
        return 0.0
    products = np.square(np.bincount(subjects, residuals)).sum() - squares.sum()
    correlation = products / (counts * (counts - 1)).sum() / squares.mean()
    return float(np.clip(correlation, 0, MAX_CORRELATION))


@dataclass(frozen=True)
class RepeatedMeasuresFit:
    """y = X β + u(subject) + ε, by feasible generalised least squares.

    Standard errors are the jackknife's over subjects, so they hold for unequal variances and any
    dependence within a subject. With complete pairs and no covariate, this is the paired t-test.

    Attributes:
        residuals: [n], y − X β.
        weights: [k, n], from the whitened values to β.
        influences: [subject, k], what β loses if each subject is deleted.
        projections: [subject, k, k], on the row space of X without each subject.
    """

    coefficients: Array
    residuals: Array
    subjects: Indices
    weights: Array
    influences: Array
    projections: Array
    residual_degrees: float

    @classmethod
    def from_values(cls, values: Array, design: Array, subjects: NDArray) -> "RepeatedMeasuresFit":
        """From `values` [n], the design matrix [n, k] of any rank, and `subjects` [n]."""
        from statsmodels.regression.linear_model import OLS  # statsmodels is slow to import

        _, index, counts = np.unique(subjects, return_inverse=True, return_counts=True)
        columns = np.column_stack([values, design])
        with warnings.catch_warnings(action="ignore"):  # of a low rank, which contrasts check
            correlation = _estimate_correlation(OLS(values, design).fit().resid, index)
            shares = 1 - np.sqrt((1 - correlation) / (1 + (counts - 1) * correlation))
            columns -= (_sum_by_index(columns, index) * (shares / counts)[:, None])[index]
            fit = OLS(columns[:, 0], x := columns[:, 1:]).fit()
        grams = _sum_by_index(x[:, :, None] * x[:, None, :], index)
        inverses, projections = _project_rows(grams.sum(0) - grams)
        scores = _sum_by_index(x * fit.resid[:, None], index)
        return cls(
            fit.params,
            values - design @ fit.params,
            index,
            fit.model.pinv_wexog,
            np.matvec(inverses, scores),
            projections,
            fit.df_resid,
        )

    def estimate_contrast(self, contrast: Array, folds: Indices) -> Estimate | None:
        """contrast · β; None unless it can be estimated without any one subject.

        Subjects of one fold share a fitted model. Where their influences covary, that covariance
        is added to the variance, with the folds' few degrees of freedom (Satterthwaite).

        Args:
            folds: [n], the fold that held each value out.
        """
        if not _is_in_row_space(self.projections, contrast):
            return None
        count = len(self.influences)
        influences = self.influences @ contrast * (count - 1) / count
        influences -= influences.mean()
        variance = count * influences.var(ddof=1) + 1e-100
        shares = np.bincount(self.subjects, np.square(contrast @ self.weights))
        degrees = max(
            min(shares.sum() ** 2 / np.square(shares).sum() - 1, self.residual_degrees), 1
        )
        subject_folds = folds[np.unique(self.subjects, return_index=True)[1]]
        totals = np.bincount(np.unique(subject_folds, return_inverse=True)[1], influences)
        fold_degrees = len(totals) - 1
        excess = len(totals) * totals.var(ddof=1) - variance if 0 < fold_degrees < count - 1 else 0
        total = variance + max(excess, 0)
        if excess > 0:
            degrees = min(degrees, total**2 / (variance**2 / degrees + excess**2 / fold_degrees))
        return Estimate(float(contrast @ self.coefficients), float(np.sqrt(total)), degrees)


def adjust_p_values(p_values: Sequence[float]) -> Array:
    """Holm's correction, which holds under any dependence. NaN stays NaN and is not counted."""
    adjusted = np.array(p_values, dtype=float)  # statsmodels' version runs gc.collect() each time
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def estimate_icc(values: Array, subjects: NDArray, confidence: float) -> tuple[float, float, float]:
    """ICC(1,1) and its F interval, from a one-way analysis of variance with any group sizes.

    It is the share of one value's variance that lies between subjects. `values` and `subjects` are
    [n], with at least two subjects, and a repeated one.
    """
    from scipy.special import fdtri  # scipy is slow to import

    _, index, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    means, degrees = np.bincount(index, values) / counts, len(counts) - 1
    between = counts @ np.square(means - values.mean()) / degrees
    within = np.square(values - means[index]).sum() / (len(values) - len(counts))
    size = (len(values) - counts @ counts / len(values)) / degrees
    quantiles = fdtri(degrees, len(values) - len(counts), 0.5 + np.array([1, -1]) * confidence / 2)
    ratios = between / (within + 1e-100) / np.r_[1, quantiles]
    icc, low, high = (ratios - 1) / (ratios + size - 1)
    return float(icc), float(low), float(high)
