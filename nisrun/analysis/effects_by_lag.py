"""A study's effects on ΔJ at other lags than the reported one."""

from dataclasses import replace
from itertools import count

import numpy as np

from nisrun.analysis.effects import GroupModel
from nisrun.analysis.inputs import RowStore
from nisrun.analysis.scale_fitting import ScaleFitter, has_lagged_moments
from nisrun.analysis.temporal_scale import has_enough_pairs
from nisrun.analysis.unit_values import UnitEvaluator
from nisrun.core.config import LINEAR_MODEL_VALUES
from nisrun.core.types import Row
from nisrun.data.folds import Fold, rescale_folds

MAX_LAG_FACTOR = 64  # of the base lag, unless the reported lag is longer


def create_lag_rows(
    reported: UnitEvaluator, folds: list[Fold], store: RowStore | None
) -> list[Row]:
    """The rows of `effects` with their `lag`, from linear models at the reported q and history.

    The lag of `folds` doubles for as long as every recording keeps a value, and the mean J is at
    least `scan.min_effect`.
    """
    config, fold = reported.fitter.config, reported.fitter.folds[0]
    if reported.q == fold.p or not all(map(has_lagged_moments, folds)):
        return []
    linear = config.model_copy(
        update={"train": config.train.model_copy(update=LINEAR_MODEL_VALUES)}
    )
    rows: list[Row] = []
    for factor in (1 << power for power in count()):
        if (lag := factor * folds[0].lag) == fold.lag:
            continue
        if (factor > MAX_LAG_FACTOR and lag > fold.lag) or not has_enough_pairs(
            folds, factor, fold.history
        ):
            break
        fitter = ScaleFitter(
            rescale_folds(folds, factor, fold.history), linear, reported.fitter.trainer
        )
        evaluator = replace(reported, fitter=fitter, compares=False)
        if len(evaluator.unit_pairs) < len(reported.unit_pairs):
            break
        fitter.fit_scales([reported.q, fold.p])
        values = evaluator.evaluate_units(store)
        rows += [
            row | {"lag": lag}
            for row in GroupModel(reported.units, values, linear).create_effect_rows()
        ]
        if lag > fold.lag and np.nanmean(values.columns["j"]) < config.scan.min_effect:
            break
    return rows


def describe_sign_changes(rows: list[Row], alpha: float) -> str:
    """A sentence for each effect that is significant in both directions; empty if none is.

    Args:
        rows: Those of `effects_by_lag`. Their p-values are also corrected for the number of lags.
    """
    lags: dict[tuple[str, str], dict[bool, int]] = {}
    lag_count = len({row["lag"] for row in rows})
    for row in rows:
        if row["measure"] == "delta_j" and row["p_adjusted"] * lag_count <= alpha:
            lags.setdefault((row["first"], row["second"]), {}).setdefault(
                row["difference"] > 0, row["lag"]
            )
    return " ".join(
        f"The effect changes sign with the lag: ΔJ is higher in {first} at lag {own[True]}, "
        f"and in {second} at lag {own[False]}."
        for (first, second), own in lags.items()
        if len(own) == 2
    )
