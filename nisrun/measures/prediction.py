"""Prediction errors and skill."""

import numpy as np

from nisrun.measures.registry import Measure, MeasureInput, MeasureResult, register_measure


def evaluate_prediction(inputs: MeasureInput) -> MeasureResult:
    """One-step errors: `mae` in the data's units, `nmae` in deviations, `log_loss` in nats."""
    macro, micro = inputs.macro.prediction, inputs.micro.prediction
    return MeasureResult(
        {
            "mae": macro.mae,
            "nmae": macro.nmae,
            "log_loss": np.nan if inputs.model.kind == "continuous" else macro.loss,
            "skill": macro.skill,
            "mae_micro": micro.mae,
            "skill_micro": micro.skill,
        }
    )


def evaluate_rollout(inputs: MeasureInput) -> MeasureResult:
    """The MAE over several steps, in the data's units."""
    errors = inputs.macro.rollout_errors
    return MeasureResult({"mae_rollout": float(errors.mean()), "rollout_steps": len(errors)})


register_measure(Measure("prediction", evaluate_prediction, scope="every_fold"))
register_measure(Measure("rollout", evaluate_rollout, scope="first_fold"))
