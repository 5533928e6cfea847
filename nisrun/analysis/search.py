"""Cross-validated models at many scales: what every search for the best scale has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import ClassVar

import numpy as np

from nisrun.analysis.comparison import add_compared_measures
from nisrun.analysis.curves import FoldTraining, create_curve_tables
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import (
    FoldScores,
    PooledValues,
    create_summary_row,
    pool_groups,
    score_fold,
)
from nisrun.core.config import AnalysisConfig
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Row
from nisrun.data.folds import Fold
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import MeasureInput, select_measures
from nisrun.models.base import MacroModel
from nisrun.stats.losses import compute_skill_kept
from nisrun.training.calibration import calibrate_rollout
from nisrun.training.results import TrainingResult
from nisrun.training.trainer import Trainer

LOOSER_SHARES = (0.8, 0.5)  # of the columns best_q_80 and best_q_50


@dataclass(frozen=True)
class FittedScale:
    """The model of each fold at one q, and their mean J and skill on validation data.

    Attributes:
        models: One for each fold, or one that all folds share.
        trainings: That of each model; None where a model has none.
    """

    models: list[MacroModel]
    j: float
    skill: float
    trainings: Sequence[TrainingResult | None]


class ScaleSearch(Memoizing, ABC):
    """Fits scales on demand. Choices use validation data only, and scores test data.

    Attributes:
        constraint: Which skill a scale must keep.
        fitted: By q.
    """

    constraint: ClassVar[str]

    def __init__(self, folds: list[Fold], config: AnalysisConfig, trainer: Trainer) -> None:
        self.folds, self.config, self.trainer = folds, config, trainer
        self.p, self.constants = folds[0].p, config.constants
        self.fitted: dict[int, FittedScale] = {}
        self._scores: dict[int, list[FoldScores]] = {}
        self._baselines: list[Evaluation] = []

    @abstractmethod
    def fit_scales(self, scales: Iterable[int]) -> None:
        """Add each q of `scales` to `fitted`."""

    @abstractmethod
    def search_scales(self, shares: Iterable[float]) -> None:
        """Fit p, and enough other scales to find the best one for each share of the skill."""

    @abstractmethod
    def select_scale(self, share: float) -> int:
        """The best fitted scale that keeps `share` of the skill; p if there is none."""

    def _add_scale(
        self, models: list[MacroModel], trainings: Sequence[TrainingResult | None]
    ) -> None:
        def validate_model(model: MacroModel, fold: Fold) -> tuple[float, float]:
            pairs = fold.validation.subsample(max(self.constants.selection_pairs, 5 * fold.p))
            evaluation = Evaluation(model, fold, pairs)
            return evaluation.j, evaluation.prediction.skill

        scores = self.trainer.map(
            lambda k: validate_model(models[k], self.folds[k]), range(len(models))
        )
        j, skill = np.mean(scores, axis=0)
        self.fitted[models[0].q] = FittedScale(models, j, skill, trainings)

    def get_skill_kept(self, q: int) -> float:
        """The share of the micro model's total skill that q keeps, on validation data."""
        skill, micro_skill = self.fitted[q].skill, self.fitted[self.p].skill
        return compute_skill_kept(skill, micro_skill, self.constants.min_skill)

    @property
    def is_predictable(self) -> bool:
        return max(scale.skill for scale in self.fitted.values()) >= self.constants.min_skill

    @property
    def has_gain(self) -> bool:
        """Whether there is any of the skill that a scale must keep."""
        return self.is_predictable

    def _iterate_inputs(self, q: int) -> Iterator[MeasureInput]:
        if not self._baselines:
            models = zip(self.fitted[self.p].models, self.folds, strict=True)
            self._baselines = [Evaluation(model, fold, fold.test) for model, fold in models]
        for model, micro in zip(cycle(self.fitted[q].models), self._baselines, strict=False):
            macro = micro if q == self.p else Evaluation(model, micro.fold, micro.fold.test)
            yield MeasureInput(macro, micro, self.config)

    def get_scores(self, q: int) -> list[FoldScores]:
        """The main measures on each fold's test set."""
        if q not in self._scores:
            measures = select_measures("every_fold")

            def score_inputs(inputs: MeasureInput) -> FoldScores:
                scores = score_fold(measures, inputs)
                inputs.macro.release_states()
                inputs.micro.release_states()
                return scores

            self._scores[q] = self.trainer.map(score_inputs, self._iterate_inputs(q))
        return self._scores[q]

    def get_group_values(self, q: int, name: str = "delta_j") -> PooledValues:
        return pool_groups(self.get_scores(q), name)

    def get_search_columns(self, q: int) -> Row:
        return {"j_validation": self.fitted[q].j, "skill_kept_validation": self.get_skill_kept(q)}

    def _list_trainings(self, q: int) -> list[FoldTraining]:
        tests = (inputs.macro for inputs in self._iterate_inputs(q))
        return list(zip(self.fitted[q].trainings, tests, strict=False))

    def create_result(self, reported_q: int, scales: Iterable[int] = ()) -> AnalysisResult:
        """A row for each of `scales`, or else each fitted one, with `reported_q` first."""
        fold, order = (
            self.folds[0],
            sorted(scales or self.fitted, key=lambda q: (q != reported_q, q)),
        )
        scores = {q: self.get_scores(q) for q in order}

        def create_inputs(q: int) -> MeasureInput:
            model = calibrate_rollout(self.fitted[q].models[0], fold)
            return MeasureInput(Evaluation(model, fold, fold.test), self._baselines[0], self.config)

        def create_row(q: int) -> Row:
            inputs = reported if q == reported_q else create_inputs(q)
            return create_summary_row(scores[q], inputs) | self.get_search_columns(q)

        reported = create_inputs(reported_q)
        tables = create_curve_tables(*map(self._list_trainings, (reported_q, self.p)))
        rows, notes = self.trainer.map(create_row, order), create_notes(fold, self.config)
        result = AnalysisResult(fold.train.source, rows, reported.macro, tables, notes)
        add_compared_measures(result, list(self._iterate_inputs(reported_q)))
        return result
