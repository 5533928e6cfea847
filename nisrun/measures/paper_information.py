"""J in the convention of the published figures."""

import numpy as np

from nisrun.core.config import PaperConvention
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import Measure, MeasureInput, MeasureResult, register_measure
from nisrun.stats.density import compute_paper_weights
from nisrun.stats.effective_information import estimate_paper_j

RESIDUAL_PAIRS = 3000


def compute_paper_j(evaluation: Evaluation, convention: PaperConvention) -> float:
    """`j_paper` in nats per dimension, from the RMS or the density-weighted absolute residual."""
    rng, constants = np.random.default_rng(0), evaluation.fold.constants
    y, y_next, predicted = evaluation.macro_states
    residuals = np.abs(y_next - predicted)
    errors = np.sqrt(np.square(residuals).mean(0))
    if convention.residual == "mae":
        indices = rng.permutation(len(y))[:RESIDUAL_PAIRS]
        weights = compute_paper_weights(y[indices], rng, constants)
        errors = np.average(residuals[indices], axis=0, weights=weights)
    return estimate_paper_j(errors, evaluation.model.compute_log_volume, convention.box, rng)


def evaluate_paper_information(inputs: MeasureInput) -> MeasureResult:
    macro, micro = (
        e.derive(compute_paper_j, inputs.config.paper) for e in (inputs.macro, inputs.micro)
    )
    return MeasureResult({"j_paper": macro, "j_paper_micro": micro, "delta_j_paper": macro - micro})


register_measure(Measure("paper_information", evaluate_paper_information, scope="first_fold"))
