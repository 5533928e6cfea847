"""The linear models of every scale at one lag and history, from the folds' lagged moments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from nisrun.core.config import AnalysisConfig
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.models.collective import (
    CollectiveFit,
    CollectiveProblem,
    compute_gain,
    get_noise_basis,
)
from nisrun.models.collective_models import compute_macro_products, compute_micro_products
from nisrun.stats.canonical import compute_information
from nisrun.training.trainer import Trainer


@dataclass(frozen=True)
class LinearScale:
    """One fit for each fold, and its collective gain and J on all validation sets together.

    Attributes:
        j_by_fold: [fold].
    """

    fits: list[CollectiveFit]
    gain: float
    j: float
    j_by_fold: Array


def _compute_j(products: list[Array], dimensions: int) -> tuple[float, Array]:
    """J from the `products` [3, axis] of all folds together, and of each one."""
    stacked = np.array([each[:, : min(p.shape[1] for p in products)] for each in products])
    pooled, by_fold = (compute_information(each) / dimensions for each in (stacked.sum(0), stacked))
    return float(pooled), by_fold


class LinearScales(Memoizing):
    """A scale depends on the folds and on q alone, whatever else was fitted.

    Each fit is one round of alternating least squares from the largest power of two below its q,
    which is enough to compare lags. `create_refined_scales` gives the converged fits.
    """

    def __init__(self, folds: list[Fold], config: AnalysisConfig, trainer: Trainer) -> None:
        self.folds, self.config, self.trainer = folds, config, trainer
        self.problems = CollectiveProblem.from_folds(folds, trainer.map)
        self.rank, self._is_refined = min(trainer.map(lambda p: p.rank, self.problems)), False
        self._fits = {0: trainer.map(lambda problem: problem.own_fit, self.problems)}

    def create_refined_scales(self) -> "LinearScales":
        """The same scales, of which `fit_scale` and `micro` iterate until they converge."""
        refined = object.__new__(LinearScales)
        shared = "folds", "config", "trainer", "problems", "rank", "_fits"
        vars(refined).update({name: vars(self)[name] for name in shared}, _is_refined=True)
        return refined

    def _map_folds[Item, Output](
        self, function: Callable[[CollectiveProblem, Item], Output], items: Iterable[Item]
    ) -> list[Output]:
        return self.trainer.map(
            lambda pair: function(*pair), zip(self.problems, items, strict=True)
        )

    def _start_fits(self, q: int) -> list[CollectiveFit]:
        if q not in self._fits:
            starts = self._start_fits((1 << (q - 1).bit_length()) // 2)
            self._fits[q] = self._map_folds(lambda problem, fit: problem.update_fit(q, fit), starts)
        return self._fits[q]

    def _minimize_error(self, q: int) -> list[CollectiveFit]:
        fits = self._start_fits(q)
        return self._map_folds(CollectiveProblem.refine_fit, fits) if self._is_refined else fits

    def compute_gain(self, fits: list[CollectiveFit]) -> float:
        """The collective gain of `fits`, from the mean of the folds' validation errors."""
        return compute_gain(*(np.mean([f.error for f in each]) for each in (fits, self._fits[0])))

    @cached_property
    def doubling_gains(self) -> dict[int, float]:
        """The gain at q = 0, 1, 2, 4, ... up to the rank, or until two in a row add nothing."""
        gains, q = {0: 0.0}, 0
        while q < self.rank and (len(gains) < 4 or max(gains, key=gains.__getitem__) >= q // 2):
            q = min(max(2 * q, 1), self.rank)
            gains[q] = self.compute_gain(self._start_fits(q))
        return gains

    @cached_property
    def best_fits(self) -> list[CollectiveFit]:
        """Those of the doubling scale with the most gain."""
        return self._minimize_error(max(self.doubling_gains, key=self.doubling_gains.__getitem__))

    @cached_property
    def _alternative_bases(self) -> list[list[Array]]:
        return self._map_folds(CollectiveProblem.list_alternative_bases, self.best_fits)

    @cached_property
    def micro(self) -> LinearScale:
        """`best_fits` with the channels' own terms, or plain least squares if that has more J.

        The channels' errors hardly show a precise direction, which a penalty would blur.
        """

        def fit_least_squares(problem: CollectiveProblem) -> CollectiveFit:
            return problem.fit_coefficients(get_noise_basis(problem.fold, problem.rank))

        def score_fits(fits: list[CollectiveFit]) -> LinearScale:
            products = self._map_folds(compute_micro_products, fits)
            return LinearScale(fits, self.compute_gain(fits), *_compute_j(products, self.rank))

        candidates = self.best_fits, self.trainer.map(fit_least_squares, self.problems)
        gains = list(map(self.compute_gain, candidates))
        is_kept = gains[1] >= self.config.scan.skill_kept * gains[0]
        return max(map(score_fits, candidates[: 1 + is_kept]), key=lambda scale: scale.j)

    def fit_scale(self, q: int) -> LinearScale:
        """Of the candidate variables that keep the collective skill, those with the most J.

        Where none keeps it, they may lose the same amount against the best candidate. None may
        gain less than the principal components. Without a real gain, all qualify.
        """
        return self.derive(LinearScales._fit_scale, q)

    def _fit_scale(self, q: int) -> LinearScale:
        starts, bases = self._minimize_error(q), self._alternative_bases

        def fit_candidates(problem: CollectiveProblem, index: int) -> list[CollectiveFit]:
            start = starts[index]
            return [
                start,
                *(problem.fit_coefficients(b[:, :q].copy(), start.ridges) for b in bases[index]),
            ]

        by_fold = self._map_folds(fit_candidates, range(len(starts)))
        candidates = [list(fits) for fits in zip(*by_fold, strict=True)]
        gains, share = list(map(self.compute_gain, candidates)), self.config.scan.skill_kept
        best_gain = self.compute_gain(self.best_fits)
        is_kept = np.array(gains) >= gains[-1]
        if best_gain >= self.config.constants.min_collective_gain:
            kept = np.array(gains) / best_gain
            is_kept &= kept >= (share if kept.max() >= share else kept.max() - (1 - share))

        def score_fits(fits: list[CollectiveFit]) -> LinearScale:
            products = list(map(compute_macro_products, self.problems, fits))
            return LinearScale(fits, self.compute_gain(fits), *_compute_j(products, q))

        scales = self.trainer.map(score_fits, compress(candidates, is_kept))
        return max(scales, key=lambda scale: scale.j)
