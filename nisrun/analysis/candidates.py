"""The fitted models of one scale, their validation scores, and the rule that compares two kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nisrun.core.constants import Constants
from nisrun.core.types import Array
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.collective_skill import (
    LinearPredictor,
    ModelPredictor,
    Predictor,
    compute_pair_errors,
    get_windows,
)
from nisrun.measures.evaluation import Evaluation
from nisrun.models.base import MacroModel
from nisrun.models.collective import compute_gain
from nisrun.stats.effective_information import Information
from nisrun.training.results import TrainingResult

VALIDATION_FRACTION = 0.25  # of an estimate's budget of pairs, in each fold
J_TOLERANCE = 0.03  # nats; a model that loses more J must have the linear micro model's skill
MIN_UNFOLDING_GAIN = 0.1  # the relative fall in total error that shows a curved state


def _compute_own_errors(fold: Fold, pairs: LaggedPairs) -> Array:
    return compute_pair_errors(fold, None, get_windows(fold, pairs))


@dataclass(frozen=True, eq=False)
class Candidate:
    """One fold's model.

    Attributes:
        linear_predictor: Its regression on the channels' own pasts, if that came with the fit.
    """

    model: MacroModel
    fold: Fold
    training: TrainingResult | None = None
    linear_predictor: LinearPredictor | None = None

    @cached_property
    def validation(self) -> Evaluation:
        pairs = self.fold.validation.limit_size(VALIDATION_FRACTION)
        return Evaluation(self.model, self.fold, pairs, self.test)

    @cached_property
    def test(self) -> Evaluation:
        return Evaluation(self.model, self.fold, self.fold.test)

    @cached_property
    def predictor(self) -> Predictor:
        return self.linear_predictor or ModelPredictor.from_model(self.fold, self.model)

    def measure_validation(self, is_collective: bool) -> None:
        """Compute the validation scores that a search reads."""
        self.validation.measure_scores(has_terms=False)
        _ = is_collective and self.validation_errors

    def measure_errors(self, pairs: LaggedPairs) -> Array:
        """[2, window], the collective errors on `pairs`: with the model, and of the own past."""
        errors = compute_pair_errors(self.fold, self.predictor, get_windows(self.fold, pairs))
        return np.array([errors, self.fold.derive(_compute_own_errors, pairs)])

    @cached_property
    def validation_errors(self) -> Array:
        return self.measure_errors(self.fold.validation)

    @cached_property
    def test_errors(self) -> Array:
        return self.measure_errors(self.fold.test)


@dataclass(frozen=True, eq=False)
class FittedScale:
    """One kind of model at one q, on each fold. Scores are of all validation sets together."""

    candidates: list[Candidate]

    @property
    def models(self) -> list[MacroModel]:
        return [candidate.model for candidate in self.candidates]

    @cached_property
    def j(self) -> float:
        return Information.from_folds([c.validation.information for c in self.candidates]).j

    @cached_property
    def skill(self) -> float:
        return float(np.mean([c.validation.prediction.skill for c in self.candidates]))

    @cached_property
    def gain(self) -> float:
        return compute_gain(*np.mean([c.validation_errors.mean(1) for c in self.candidates], 0))

    @cached_property
    def test_gain(self) -> float:
        return compute_gain(*np.hstack([c.test_errors for c in self.candidates]).mean(1))

    @property
    def test_information(self) -> Information:
        return Information.from_folds([c.test.information for c in self.candidates])


def has_clear_gain(old_errors: Array, new_errors: Array, constants: Constants) -> bool:
    """Whether the mean error falls by `min_error_gain` of itself, and by two standard errors.

    Args:
        old_errors, new_errors: [pair], of two models on the same pairs.
    """
    gains = old_errors - new_errors
    margin = 2 * gains.std() / len(gains) ** 0.5
    return bool(gains.mean() >= max(margin, constants.min_error_gain * old_errors.mean(), 1e-30))


def _lowers_total_error(new: FittedScale, old: FittedScale, margin: float) -> bool:
    new_losses, old_losses = (
        np.concatenate([c.validation.losses for c in scale.candidates[: len(new.candidates)]])
        for scale in (new, old)
    )
    return has_clear_gain((1 - margin) * old_losses, new_losses, new.candidates[0].fold.constants)


def is_preferred(
    new: FittedScale,
    old: FittedScale,
    min_skill: float,
    fit_total_linear: Callable[[], FittedScale] | None = None,
) -> bool:
    """Whether `new` replaces the simpler `old`, on the folds that `new` has.

    It must lower the total error clearly. That does not count for a model that loses J and has less
    skill than `min_skill`: that is a macro space folded through the data.

    Args:
        fit_total_linear: Given under the collective constraint, where a clearly lower collective
            error also suffices. To replace linear variables by its total error, `new` must then
            beat this model too, by MIN_UNFOLDING_GAIN: it may only have found a slow channel.
    """
    old = FittedScale(old.candidates[: len(new.candidates)])
    constants = old.candidates[0].fold.constants
    if fit_total_linear:
        new_errors, old_errors = (
            np.sqrt(np.concatenate([c.validation_errors[0] for c in scale.candidates]))
            for scale in (new, old)
        )
        if new.gain > old.gain and has_clear_gain(old_errors, new_errors, constants):
            return True
        if not old.models[0].is_linear:
            if has_clear_gain(new_errors, old_errors, constants):
                return False
        elif not (
            _lowers_total_error(new, old, MIN_UNFOLDING_GAIN)
            and _lowers_total_error(new, fit_total_linear(), MIN_UNFOLDING_GAIN)
        ):
            return False
    if not _lowers_total_error(new, old, 0):
        return False
    return new.skill >= min_skill or new.j >= old.j - J_TOLERANCE
