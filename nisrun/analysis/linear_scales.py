"""The linear models of every scale at one lag and history, from the folds' lagged moments."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nisrun.core.config import AnalysisConfig
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.models.collective import CollectiveFit, CollectiveProblem, compute_gain
from nisrun.models.collective_models import compute_macro_products, compute_micro_products
from nisrun.stats.canonical import compute_information
from nisrun.training.trainer import Trainer


@dataclass(frozen=True)
class LinearScale:
    """One fit for each fold, and its collective gain and J on all validation sets together."""

    fits: list[CollectiveFit]
    gain: float
    j: float


def _pool_j(products: list[Array], dimensions: int) -> float:
    rank = min(each.shape[1] for each in products)
    return float(compute_information(np.sum([each[:, :rank] for each in products], 0)) / dimensions)


class LinearScales(Memoizing):
    """A scale depends on the folds and on q alone, whatever else was fitted."""

    def __init__(self, folds: list[Fold], config: AnalysisConfig, trainer: Trainer) -> None:
        self.folds, self.config, self.trainer = folds, config, trainer
        self.problems = trainer.map(CollectiveProblem.from_fold, folds)
        self.rank = min(problem.rank for problem in self.problems)
        self._fits = {0: trainer.map(lambda problem: problem.own_fit, self.problems)}

    def _minimize_error(self, q: int) -> list[CollectiveFit]:
        """The fits with the lowest collective error, from the largest power of two below q."""
        if q not in self._fits:
            starts = self._minimize_error((1 << (q - 1).bit_length()) // 2)
            self._fits[q] = self.trainer.map(
                lambda k: self.problems[k].fit_scale(q, starts[k]), range(len(starts))
            )
        return self._fits[q]

    def compute_gain(self, fits: list[CollectiveFit]) -> float:
        """The median fold's error would hide a rare event, so it is that of the mean errors."""
        return compute_gain(*(np.mean([f.error for f in each]) for each in (fits, self._fits[0])))

    @cached_property
    def doubling_gains(self) -> dict[int, float]:
        """The gain at q = 0, 1, 2, 4, ... up to the rank, or until two in a row add nothing."""
        gains, q = {0: 0.0}, 0
        while q < self.rank and (len(gains) < 4 or max(gains, key=gains.__getitem__) >= q // 2):
            q = min(max(2 * q, 1), self.rank)
            gains[q] = self.compute_gain(self._minimize_error(q))
        return gains

    @property
    def micro_fits(self) -> list[CollectiveFit]:
        """The micro model is the scale with the most gain, with the channels' own terms."""
        return self._fits[max(self.doubling_gains, key=self.doubling_gains.__getitem__)]

    @cached_property
    def micro(self) -> LinearScale:
        fits = self.micro_fits
        products = self.trainer.map(
            lambda k: compute_micro_products(self.problems[k], fits[k]), range(len(fits))
        )
        return LinearScale(fits, self.compute_gain(fits), _pool_j(products, self.rank))

    def fit_scale(self, q: int) -> LinearScale:
        """Of the candidate variables that keep the collective skill, those with the most J.

        Where none keeps it, they may lose the same amount against the best candidate. None may
        gain less than the principal components. Without a real gain, all qualify.
        """
        return self.derive(LinearScales._fit_scale, q)

    def _fit_scale(self, q: int) -> LinearScale:
        starts, indices = self._minimize_error(q), range(len(self.folds))
        by_fold = self.trainer.map(
            lambda k: [starts[k], *self.problems[k].fit_alternatives(starts[k])], indices
        )
        candidates = [list(fits) for fits in zip(*by_fold, strict=True)]
        gains, micro_gain = (
            list(map(self.compute_gain, candidates)),
            self.compute_gain(self.micro_fits),
        )
        limit = self.config.scan.skill_kept * micro_gain
        if max(gains) < limit:
            limit += max(gains) - micro_gain
        if micro_gain < self.config.constants.min_collective_gain:
            limit = -np.inf

        def score_fits(fits: list[CollectiveFit]) -> LinearScale:
            products = list(map(compute_macro_products, self.problems, fits))
            return LinearScale(fits, self.compute_gain(fits), _pool_j(products, q))

        kept = (
            c for c, gain in zip(candidates, gains, strict=True) if gain >= max(limit, gains[-1])
        )
        return max(self.trainer.map(score_fits, kept), key=lambda scale: scale.j)
