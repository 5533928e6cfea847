"""The search for the scale with the most J among those that keep the total micro skill."""

from collections.abc import Iterable

from nisrun.analysis.model_selection import fit_models
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.tasks import create_task
from nisrun.models.subspace import count_dimensions
from nisrun.training.regression import add_history
from nisrun.training.results import TrainingResult
from nisrun.training.task import Task


class TotalSkillSearch(ScaleSearch):
    """A named network is trained at every scale.

    Where the kind of model is chosen, the other folds train a network only if it won on the first.
    Where the test trajectories are separate, as a simulator's are, all folds use the first fold's
    network at the scales that the search only passes through.
    """

    constraint = "total"

    def _create_task(self, q: int, fold_index: int, trains: bool) -> Task:
        task = create_task(q, self.folds[fold_index], self.config, fold_index)
        skips = self.config.selects_model and not trains and not task.has_custom_encoder
        return task.replace_with_linear_model() if skips else task

    def fit_scales(
        self, scales: Iterable[int], trains: bool = True, is_provisional: bool = False
    ) -> None:
        missing = [q for q in dict.fromkeys(scales) if q not in self.fitted]
        first_results = fit_models((self._create_task(q, 0, trains) for q in missing), self.trainer)
        fold, pending = self.folds[0], []
        can_share = is_provisional and fold.test.source is not fold.train.source
        for first in first_results.values():
            if can_share and not (model := first.get_models()[-1]).is_linear:
                self._add_scale([add_history(model, fold)], [first])
            else:
                pending.append(first)
        self._fit_other_folds(pending)

    def _fit_other_folds(self, first_results: list[TrainingResult]) -> None:
        others = [
            [
                self._create_task(first.task.q, k, not all(m.is_linear for m in first.get_models()))
                for k in range(1, len(self.folds))
            ]
            for first in first_results
        ]
        trained = fit_models((task for tasks in others for task in tasks), self.trainer)
        for first, tasks in zip(first_results, others, strict=True):
            results = [first, *(trained[task] for task in tasks)]
            for models in zip(*(result.get_models() for result in results), strict=True):
                if models[0].q not in self.fitted:
                    self._add_scale(list(map(add_history, models, self.folds)), results)

    def _complete_best_scale(self, share: float) -> None:
        """Give the best scale a model for each fold, so that its interval includes training."""
        while len((scale := self.fitted[q := self.select_scale(share)]).models) < len(self.folds):
            del self.fitted[q]
            self._fit_other_folds(list(filter(None, scale.trainings)))

    def _keeps_skill(self, q: int, share: float) -> bool:
        """Also true where the micro model has no skill to lose."""
        return not self.get_skill_kept(q) < share

    def select_scale(self, share: float) -> int:
        if not self.is_predictable:
            return self.p
        rank = count_dimensions(self.folds[0])
        kept = [q for q in self.fitted if q == self.p or (q < rank and self._keeps_skill(q, share))]
        return max(kept, key=lambda q: self.fitted[q].j)

    def search_scales(self, shares: Iterable[float]) -> None:
        """Fit 1, 2, 4, ... and p, then bisect toward the best scale for each share.

        Where the kind of model is chosen, networks are no longer trained once two successive
        powers keep the skill, and between powers only beside a scale where they helped.
        """
        shares, sites = sorted(shares, reverse=True), self.folds[0].site_count
        self.fit_scales([self.p])
        if self.config.model.codec == "identity":
            return
        if self.config.train.stacked:
            self.fit_scales([sites])
            return
        successes = 0
        for q in (sites << power for power in range((self.p // sites - 1).bit_length())):
            self.fit_scales([q], trains=successes < 2, is_provisional=True)
            successes = successes + 1 if self._keeps_skill(q, shares[0]) else 0
        for share in shares:
            while self.is_predictable and (next_q := self._select_next_scale(share)):
                neighbors = (self.fitted[q].models[0] for q in self._find_neighbors(next_q))
                trains = not all(model.is_linear for model in neighbors)
                self.fit_scales([next_q], trains, is_provisional=True)
        self._complete_best_scale(shares[0])

    def _find_neighbors(self, q: int) -> tuple[int, int]:
        below = max((other for other in self.fitted if other < q), default=q)
        return below, min((other for other in self.fitted if other > q), default=q)

    def _select_next_scale(self, share: float) -> int | None:
        """Halve the gap below the best scale, and then try the scale just above it."""
        best, sites = self.select_scale(share), self.folds[0].site_count
        below, above = self._find_neighbors(best)
        resolution = sites * max(best // sites // self.constants.scale_resolution, 1)
        if best - below > resolution:
            return below + (best - below) // sites // 2 * sites
        return best + resolution if above - best > resolution else None
