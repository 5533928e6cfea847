"""Student intervals for a measure that is a weighted mean over independent groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Estimate:
    """A value, its standard error, and the degrees of freedom of that error."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def from_groups(cls, values: NDArray, weights: NDArray) -> "Estimate":
        """The weighted mean of `values` [group], with its jackknife error."""
        value = float(np.average(values, weights=weights))
        if len(values) < 2:
            return cls(value, np.inf, 1)
        shares = weights / weights.sum()
        deviations = shares * (values - value) / (1 - shares)
        error = np.sqrt((len(values) - 1) * np.var(deviations))
        return cls(value, float(error), max(1 / np.square(shares).sum() - 1, 1))

    @classmethod
    def from_folds(
        cls, values: NDArray, weights: NDArray, folds: NDArray, confidence: float = 0.95
    ) -> "Estimate":
        """The weighted mean of `values` [group], with the wider of two intervals.

        The spread between groups shows the sampling of subjects. Groups of one of `folds` [group]
        share a seed and a training set, whose effect shows only in the spread between folds.
        """
        index = np.unique(folds, return_inverse=True)[1]
        totals = np.bincount(index, weights)
        by_group = cls.from_groups(values, weights)
        if len(totals) < 2:
            return by_group
        by_fold = cls.from_groups(np.bincount(index, weights * values) / totals, totals)
        return max(by_group, by_fold, key=lambda estimate: estimate.get_interval(confidence)[1])

    def get_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        from scipy.special import stdtrit  # scipy is slow to import

        quantile = stdtrit(self.degrees_of_freedom, (1 + confidence) / 2)
        half_width = float(quantile * self.standard_error)
        return self.value - half_width, self.value + half_width

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        from scipy.special import stdtr

        statistic = abs(self.value) / max(self.standard_error, 1e-300)
        return float(2 * stdtr(self.degrees_of_freedom, -statistic))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent estimates, by Welch's formula."""
        a, b = self.standard_error**2 + 1e-100, other.standard_error**2 + 1e-100
        degrees = (a + b) ** 2 / (a**2 / self.degrees_of_freedom + b**2 / other.degrees_of_freedom)
        return Estimate(self.value - other.value, (a + b) ** 0.5, degrees if a + b < np.inf else 1)
