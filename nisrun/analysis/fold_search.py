"""One fold's share of a search by collective skill: its models, and their gains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.model_comparison import CandidateScores, CollectiveScores, is_preferred
from nisrun.analysis.nonlinear import Candidate, Recipe
from nisrun.core.types import Array
from nisrun.measures.collective_skill import (
    LinearPredictor,
    ModelPredictor,
    Predictor,
    compute_pair_errors,
    get_windows,
    select_window_pairs,
)
from nisrun.measures.evaluation import Evaluation
from nisrun.models.collective import (
    CollectiveFit,
    CollectiveProblem,
    LaggedMoments,
    compute_gain,
)
from nisrun.models.collective_models import create_macro_model, create_micro_model
from nisrun.models.regression_model import RegressionModel


@dataclass(frozen=True)
class ScoredModel:
    """One fold's model at one scale.

    Attributes:
        gain: Its collective gain on validation data.
        recipe: What fitted it; None for the linear model.
    """

    candidate: Candidate
    predictor: Predictor
    gain: float
    recipe: Recipe | None = None


class FoldSearch:
    """The fits of one fold, by q."""

    def __init__(self, problem: CollectiveProblem, index: int) -> None:
        self.problem, self.fold, self.index = problem, problem.fold, index
        self.linear_fits: dict[int, CollectiveFit] = {0: problem.own_fit}
        self.own_predictor = LinearPredictor(problem, problem.own_fit)

    def fit_linear(self, q: int) -> CollectiveFit:
        """Each scale starts from the largest power of two below it, whatever else was fitted."""
        if q not in self.linear_fits:
            start = self.fit_linear((1 << (q - 1).bit_length()) // 2)
            self.linear_fits[q] = self.problem.fit_scale(
                q, start, self.fold.constants.collective_iterations
            )
        return self.linear_fits[q]

    def score_linear(self, q: int, micro_rank: int) -> ScoredModel:
        """The linear model at q. The micro model is the fit of `micro_rank`, with its own terms."""
        problem, is_micro = self.problem, q == self.fold.p
        fit = self.fit_linear(micro_rank if is_micro else q)
        model = (create_micro_model if is_micro else create_macro_model)(problem, fit)
        return ScoredModel(
            Candidate(model), LinearPredictor(problem, fit), problem.compute_gain(fit)
        )

    def compute_errors(self, predictor: Predictor, windows: NDArray) -> Array:
        return compute_pair_errors(predictor, self.problem.weights, windows)

    def measure_gain(self, predictor: Predictor, windows: NDArray) -> float:
        errors = (
            self.compute_errors(each, windows).mean() for each in (predictor, self.own_predictor)
        )
        return compute_gain(*errors)

    @cached_property
    def validation_windows(self) -> NDArray:
        return get_windows(self.fold, self.fold.validation, self.fold.constants.collective_values)

    def get_test_windows(self, max_values: int) -> NDArray:
        return get_windows(self.fold, self.fold.test, max_values)

    @cached_property
    def _test_moments(self) -> LaggedMoments:
        return LaggedMoments.from_pairs(self.fold, self.fold.test, self.problem.train.mean)

    def measure_test_errors(self, predictor: Predictor) -> list[float]:
        """The mean weighted errors of `predictor` and of the own past alone, on the test set."""
        problem = self.problem
        if isinstance(predictor, LinearPredictor):
            fits = predictor.fit, problem.own_fit
            return [problem.weights @ problem.compute_errors(f, self._test_moments) for f in fits]
        windows = self.get_test_windows(self.fold.constants.collective_values)
        return [self.compute_errors(p, windows).mean() for p in (predictor, self.own_predictor)]

    def score_recipe(self, recipe: Recipe, linear: ScoredModel) -> ScoredModel | None:
        assert isinstance(linear.candidate.model, RegressionModel)
        if not (candidate := recipe(self.fold, self.index, linear.candidate.model)):
            return None
        predictor, windows = (
            ModelPredictor.from_model(self.fold, candidate.model),
            self.validation_windows,
        )
        # The difference on the same windows, so that the gain compares with those from moments.
        change = self.measure_gain(predictor, windows) - self.measure_gain(
            linear.predictor, windows
        )
        return ScoredModel(candidate, predictor, linear.gain + change, recipe)

    def _create_evaluation(self, scored: ScoredModel) -> Evaluation:
        """The model on the pairs of `validation_windows`."""
        fold = self.fold
        pairs = select_window_pairs(fold, fold.validation, fold.constants.collective_values)
        return Evaluation(scored.candidate.model, fold, pairs)

    def compute_total_skill(self, scored: ScoredModel) -> float:
        """On validation data."""
        return self._create_evaluation(scored).prediction.skill

    def is_better(self, new: ScoredModel, old: ScoredModel) -> bool:
        """`is_preferred`, with the collective errors."""

        def create_scores(scored: ScoredModel) -> CandidateScores:
            errors = np.sqrt(self.compute_errors(scored.predictor, self.validation_windows))
            collective = CollectiveScores(scored.gain, errors)
            return CandidateScores(self._create_evaluation(scored), collective)

        return is_preferred(create_scores(new), create_scores(old))
