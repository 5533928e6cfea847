"""The one rule by which a kind of model replaces another, on validation data."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nisrun.core.constants import Constants
from nisrun.core.types import Array
from nisrun.measures.evaluation import Evaluation
from nisrun.models.linear import get_linear_fit
from nisrun.stats.losses import compute_losses


class CollectiveScores(NamedTuple):
    """A model's collective gain, and its root mean square collective error [pair]."""

    gain: float
    errors: Array


@dataclass(frozen=True)
class CandidateScores:
    """One model on the validation pairs that all candidates share.

    Attributes:
        collective: Given where the collective skill is the one to keep.
    """

    evaluation: Evaluation
    collective: CollectiveScores | None = None

    @cached_property
    def keeps_micro_skill(self) -> bool:
        """Whether it has `min_embedding_skill` of the skill of the linear micro model."""
        fold, pairs = self.evaluation.fold, self.evaluation.pairs
        if fold.kind != "continuous":
            return True
        (mean, scale), step = fold.normalization, get_linear_fit(fold).step
        predicted = fold.normalization.apply(pairs.get_frames()) @ step * scale + mean
        losses = compute_losses(predicted, pairs.get_frames(1), fold)
        micro_skill = self.evaluation.compute_skill(float(losses.mean()))
        return self.evaluation.prediction.skill >= fold.constants.min_embedding_skill * micro_skill


def has_clear_gain(old_errors: Array, new_errors: Array, constants: Constants) -> bool:
    """Whether the mean error falls by `min_error_gain` of itself, and by two standard errors.

    Args:
        old_errors, new_errors: [pair], of two models on the same pairs.
    """
    gains = old_errors - new_errors
    margin = 2 * gains.std() / len(gains) ** 0.5
    return bool(gains.mean() >= max(margin, constants.min_error_gain * old_errors.mean(), 1e-30))


def is_preferred(new: CandidateScores, old: CandidateScores) -> bool:
    """Whether `new` replaces the simpler model `old`: it must predict clearly better.

    The collective error decides first, where there is one. If that is a tie, or there is none,
    the total error decides. A gain in it does not count for a model that loses J and still lacks
    the micro skill: that is a macro space folded through the data, whose dynamics are lost.
    """
    constants, margin = new.evaluation.fold.constants, 0.0
    if new.collective and old.collective:
        (new_gain, new_errors), (old_gain, old_errors) = new.collective, old.collective
        if new_gain > old_gain and has_clear_gain(old_errors, new_errors, constants):
            return True
        is_worse = has_clear_gain(new_errors, old_errors, constants)
        if is_worse or new_gain < constants.min_collective_gain:
            return False
        # A nonlinear encoder may only have found one slow channel, which gains little.
        margin = constants.min_unfolding_gain * old.evaluation.model.is_linear
    if not has_clear_gain((1 - margin) * old.evaluation.losses, new.evaluation.losses, constants):
        return False
    j_change = new.evaluation.j - old.evaluation.j
    return j_change >= -constants.min_j_gain or new.keeps_micro_skill
