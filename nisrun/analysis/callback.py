"""Measures taken on held-out data while a model trains."""

from dataclasses import dataclass, field, replace

import numpy as np

from nisrun.core.config import PaperConvention
from nisrun.core.types import Row
from nisrun.data.folds import Fold
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.paper_information import compute_paper_j
from nisrun.models.base import MacroModel
from nisrun.models.network_model import NetworkModel
from nisrun.stats.mutual_information import estimate_knn_entropy, estimate_ksg_information
from nisrun.training.task import Task

KSG_PAIRS = 1000
JACOBIAN_POINTS = 100


@dataclass(frozen=True)
class MetricCallback:
    """J on the validation pairs, by the estimator of the reported J, and the optional measures.

    The flags are `measures.curves`, `measures.information` and `measures.rollouts`.
    """

    curves: bool = False
    information: bool = False
    rollouts: bool = False
    paper: PaperConvention = field(default_factory=PaperConvention)

    @property
    def reads_test_pairs(self) -> bool:
        return self.rollouts

    @property
    def has_optional_measures(self) -> bool:
        return self.curves or self.information or self.rollouts

    def __call__(self, model: MacroModel, task: Task) -> Row:
        fold, evaluation = task.fold, Evaluation(model, task.fold, task.validation_pairs)
        is_affordable = model.q <= fold.constants.wide_channel_count  # J takes time ∝ q³
        metrics = {"j": evaluation.j if is_affordable or self.curves else np.nan}
        if self.curves:
            metrics["j_paper"] = compute_paper_j(evaluation, self.paper)
            metrics["mae"] = evaluation.prediction.mae
        if self.rollouts:
            metrics["mae_rollout"] = compute_rollout_error(model, fold)
        return metrics | (estimate_theorem_terms(model, fold) if self.information else {})


def compute_rollout_error(model: MacroModel, fold: Fold) -> float:
    """The MAE over ten steps on test data, in the data's units. It selects nothing.

    A flow that was trained with N(0, 1) in its dropped coordinates is decoded with it too, as in
    the published comparison.
    """
    if isinstance(model, NetworkModel) and not model.architecture.warm:
        model = replace(model, decoder_rng=np.random.default_rng(0))
    return float(Evaluation(model, fold, fold.test).rollout_errors.mean())


def estimate_theorem_terms(model: MacroModel, fold: Fold) -> Row:
    """The quantities of the NIS theorems in nats, by nearest neighbours on 1,000 pairs.

    A deterministic map of continuous states carries unbounded information, so `i_macro`,
    `i_prediction` and `i_encoder` show what 1,000 pairs can resolve: about 5 nats at most.
    """
    pairs = fold.validation.subsample(KSG_PAIRS)
    x, x_next = pairs.get_frames(), pairs.get_frames(1)
    y = model.encode(x)
    predicted = model.step(y, "first")
    jacobians = model.compute_encoder_jacobians(x[:JACOBIAN_POINTS])
    log_volumes = np.log(np.linalg.svd(jacobians, compute_uv=False).clip(1e-12)).sum(1)
    return {
        "i_macro": estimate_ksg_information(y, predicted),  # I(y; f(y))
        "i_prediction": estimate_ksg_information(x, model.decode(predicted)),  # I(x; x̂')
        "i_data": estimate_ksg_information(x, x_next),  # I(x; x')
        "i_encoder": estimate_ksg_information(x, y),  # I(x; y)
        "entropy": estimate_knn_entropy(y),  # H(y)
        "log_det": float(log_volumes.mean()),  # E ln √det(∂y/∂x · ∂y/∂xᵀ)
    }
