"""The one function that fits a scale, for fits, scans, studies and windows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

from nisrun.analysis.candidates import Candidate, FittedScale, is_preferred
from nisrun.analysis.linear_scales import LinearScales
from nisrun.analysis.nonlinear import (
    ModelFactory,
    fit_micro_kernel,
    fit_slow_features,
    fit_unfolded_network,
    list_kernel_factories,
)
from nisrun.analysis.tasks import create_tasks, fit_models, is_too_short_for_networks
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.memoization import Memoizing
from nisrun.data.folds import Fold
from nisrun.measures.collective_skill import LinearPredictor
from nisrun.measures.transitions import has_exact_states
from nisrun.models.collective_models import create_macro_model, create_micro_model
from nisrun.models.kernel import MAX_KERNEL_SCALE
from nisrun.models.subspace import count_dimensions
from nisrun.training.regression import add_history
from nisrun.training.results import TrainingResult
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer


def has_lagged_moments(fold: Fold) -> bool:
    """Whether regressions on the channels' pasts apply, which `LinearScales` needs."""
    return not fold.is_wide and not has_exact_states(fold)


def uses_collective_skill(fold: Fold, config: AnalysisConfig) -> bool:
    """Collective skill needs the closed-form linear model at every q, and so a warm start."""
    is_warm = config.train.warm and not config.train.stacked and config.model.codec != "identity"
    return config.scan.constraint == "collective" and is_warm and has_lagged_moments(fold)


class ScaleFitter(Memoizing):
    """Fits scales on every fold. A scale does not depend on which others were fitted.

    Attributes:
        is_collective: Whether the skill to keep is the collective one, and not the total one.
        fitted: By q.
    """

    def __init__(
        self,
        folds: list[Fold],
        config: AnalysisConfig,
        trainer: Trainer,
        linear_scales: LinearScales | None = None,
    ) -> None:
        self.folds, self.config, self.trainer, self.p = folds, config, trainer, folds[0].p
        self.is_collective = all(uses_collective_skill(fold, config) for fold in folds)
        self.fitted: dict[int, FittedScale] = {}
        self._linear_scales = linear_scales

    @cached_property
    def linear_scales(self) -> LinearScales:
        return (
            self._linear_scales or LinearScales(self.folds, self.config, self.trainer)
        ).create_refined_scales()

    @cached_property
    def rank(self) -> int:
        return min(map(count_dimensions, self.folds))

    def _create_scale(self, results: list[TrainingResult], q: int) -> FittedScale:
        def create_candidate(result: TrainingResult) -> Candidate:
            model, fold = next(m for m in result.get_models() if m.q == q), result.task.fold
            return Candidate(add_history(model, fold), fold, result)

        return FittedScale(self.trainer.map(create_candidate, results))

    def _fit_tasks(self, tasks: list[Task], q: int) -> FittedScale:
        return self._create_scale(list(fit_models(tasks, self.trainer).values()), q)

    def _fit_linear(self, q: int) -> FittedScale:
        """The closed-form linear model for the skill to keep."""
        if self.is_collective:
            return self._fit_collective(q)
        return self.derive(ScaleFitter._minimize_total_error, q)

    def _minimize_total_error(self, q: int) -> FittedScale:
        tasks = create_tasks(q, self.folds, self.config)
        return self._fit_tasks([task.replace_with_linear_model() for task in tasks], q)

    def _fit_collective(self, q: int) -> FittedScale:
        return self.derive(ScaleFitter._create_collective_scale, q)

    def _create_collective_scale(self, q: int) -> FittedScale:
        linear, is_micro = self.linear_scales, q == self.p
        if linear.rank < q < self.p:
            raise DataError(
                f"q={q} is more than the {linear.rank} independent channels of the data."
            )
        fits = (linear.micro if is_micro else linear.fit_scale(q)).fits
        create_model = create_micro_model if is_micro else create_macro_model

        def create_candidate(index: int) -> Candidate:
            problem, fit = linear.problems[index], fits[index]
            return Candidate(
                create_model(problem, fit), problem.fold, None, LinearPredictor(problem, fit)
            )

        return FittedScale(self.trainer.map(create_candidate, range(len(fits))))

    def _is_preferred(self, new: FittedScale, old: FittedScale) -> bool:
        min_skill = self.config.scan.skill_kept * self._fit_linear(self.p).skill
        is_continuous = self.folds[0].kind == "continuous"
        fit_total = partial(self.derive, ScaleFitter._minimize_total_error, new.models[0].q)
        return is_preferred(
            new, old, min_skill * is_continuous, fit_total if self.is_collective else None
        )

    def _apply_factory(self, factory: ModelFactory, q: int, indices: Iterable[int]) -> FittedScale:
        """The factory's model on the folds `indices`; the linear one where it has none."""

        def create_candidate(index: int) -> Candidate:
            model = factory(self.folds[index], starts[index].model)
            return Candidate(model, self.folds[index]) if model else linear[index]

        linear, starts = self._fit_linear(q).candidates, self._fit_collective(q).candidates
        return FittedScale(self.trainer.map(create_candidate, indices))

    def _screen_factories(
        self, trials: list[tuple[ModelFactory, int]]
    ) -> list[tuple[ModelFactory, FittedScale]]:
        """Each factory that beats the linear model at its q on the first fold, with its model."""
        linear = {q: self._fit_linear(q) for q in (self.p, *(q for _, q in trials))}
        for q in linear:
            self._fit_collective(q)  # once, before the threads share it

        def run_trial(trial: tuple[ModelFactory, int]) -> FittedScale | None:
            first = self._apply_factory(*trial, [0])
            return first if self._is_preferred(first, linear[trial[1]]) else None

        outcomes = zip(trials, self.trainer.map(run_trial, trials), strict=True)
        return [(factory, first) for (factory, _), first in outcomes if first]

    @cached_property
    def _compares_kinds(self) -> bool:
        config = self.config
        is_short = is_too_short_for_networks(self.folds[0], config)
        return config.selects_model and bool(config.train.steps) and not is_short

    @cached_property
    def _has_kernels(self) -> bool:
        is_flow = self.config.model.codec == "flow" and not self.config.train.stacked
        return is_flow and has_lagged_moments(self.folds[0])

    @cached_property
    def is_nonlinear(self) -> bool:
        """Whether a kernel model beats the linear one on the first fold, at q = 2 or at q = p."""
        if not self.config.train.steps or is_too_short_for_networks(self.folds[0], self.config):
            return False
        q = max(min(2, self.rank - 1), 1)
        trials = [(factory, q) for factory in list_kernel_factories(q, self.p, self.rank)]
        trials.append(
            (partial(fit_micro_kernel, input_count=min(MAX_KERNEL_SCALE, self.rank)), self.p)
        )
        return bool(self._screen_factories(trials))

    def _select_kernel_model(self, q: int) -> tuple[ModelFactory | None, FittedScale]:
        """The best closed-form model. The first fold screens them, and all folds decide."""
        best: tuple[ModelFactory | None, FittedScale] = None, self._fit_linear(q)
        factories = list_kernel_factories(q, self.p, self.rank) if self.is_nonlinear else []
        for factory, first in self._screen_factories([(factory, q) for factory in factories]):
            if self._is_preferred(first, best[1]):
                others = self._apply_factory(factory, q, range(1, len(self.folds)))
                scale = FittedScale(first.candidates + others.candidates)
                best = (factory, scale) if self._is_preferred(scale, best[1]) else best
        return best

    def _select_model(self, q: int) -> FittedScale:
        """The best of the linear, kernel and network models on validation data.

        Where kernel models apply, a network is trained only if one of them has won, or if the
        measures of a training were asked for. A flow starts from linear coordinates and cannot
        unfold a curved state, so the network for that starts from the kernel encoder.
        """
        factory, best = (
            self._select_kernel_model(q) if self._has_kernels else (None, self._fit_linear(q))
        )
        tasks = create_tasks(q, self.folds, self.config)
        is_watched = tasks[0].callback and tasks[0].callback.has_optional_measures
        if self._has_kernels and not factory and not is_watched:
            return best

        def train_networks(indices: range) -> list[Candidate]:
            if factory is not fit_slow_features:
                return self._fit_tasks([tasks[k] for k in indices], q).candidates
            unfold = partial(fit_unfolded_network, seed=self.config.seed)
            return self._apply_factory(unfold, q, indices).candidates

        networks = train_networks(range(1))
        if self._is_preferred(FittedScale(networks), best):
            networks += train_networks(range(1, len(self.folds)))
            if self._is_preferred(scale := FittedScale(networks), best):
                return scale
        first = best.candidates[0]
        if training := networks[0].training:  # its curves are kept
            levels = first.training.levels if first.training else [first.model]
            first = replace(first, training=replace(training, levels=levels, best_step=0))
        return FittedScale([first, *best.candidates[1:]])

    def fit_scales(self, scales: Iterable[int]) -> None:
        """Add each q of `scales` to `fitted`, and the finer levels of a stacked encoder too.

        A named network or a user's encoder is trained, at all of `scales` together.
        """
        tasks = {
            q: create_tasks(q, self.folds, self.config)
            for q in sorted(scales)
            if q not in self.fitted
        }
        named = [task for each in tasks.values() for task in each if task.is_named]
        trained = fit_models(named, self.trainer)
        for q, own in tasks.items():
            if q in self.fitted:
                continue
            if own[0].is_named:
                self.fitted[q] = self._create_scale([trained[task] for task in own], q)
            elif self._compares_kinds and own[0].train.steps:
                self.fitted[q] = self._select_model(q)
            else:
                self.fitted[q] = self._fit_linear(q)
            results = [c.training for c in self.fitted[q].candidates if c.training]
            for level in results[0].levels[:-1] if results else ():
                self.fitted.setdefault(level.q, self._create_scale(results, level.q))
