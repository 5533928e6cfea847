"""Rows of measures, from the registry, averaged over the folds' test sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nisrun.core.columns import COLUMNS
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.data.folds import Fold, is_split_by_subject
from nisrun.measures.registry import GroupValues, MeasureInput, select_measures
from nisrun.stats.effective_information import Information, estimate_delta_j
from nisrun.stats.losses import compute_skill_kept


@dataclass(frozen=True)
class FoldScores:
    """The values of some measures on one fold's test set of `pair_count` pairs."""

    values: Row
    by_group: dict[str, GroupValues]
    pair_count: int


def score_fold(scope: str, inputs: MeasureInput) -> FoldScores:
    """The built-in measures of `scope`."""
    results = [measure.evaluate(inputs) for measure in select_measures(scope)]
    values = {name: value for result in results for name, value in result.values.items()}
    return FoldScores(values, {}, len(inputs.macro.group_ids))


def average_scores(scores: Sequence[FoldScores]) -> Row:
    """The mean over folds, weighted by their pairs. A flag is set if any fold sets it."""
    weights, row = [each.pair_count for each in scores], {}
    for name in scores[0].values:
        values = [each.values.get(name, np.nan) for each in scores]
        is_flag = name in COLUMNS and COLUMNS[name].is_flag
        row[name] = any(values) if is_flag else float(np.average(values, weights=weights))
    return row


def create_information_columns(
    macro: Information, micro: Information, q: int, confidence: float
) -> Row:
    """EI in nats; J, and ΔJ with its interval, in nats per dimension."""
    low, high = estimate_delta_j(macro, micro, confidence).get_interval(confidence)
    row = {"j": macro.j, "ei": q * macro.j, "j_micro": micro.j, "delta_j": macro.j - micro.j}
    return row | {"ci_low": low, "ci_high": high}


def create_summary_row(inputs: Sequence[MeasureInput], first: MeasureInput) -> Row:
    """A row of /summary, from every fold's `inputs` and the other measures of the `first` fold."""
    model, fold = first.model, first.macro.fold
    for each in inputs:
        each.macro.measure_scores()
    row = average_scores([score_fold("every_fold", each) for each in inputs])
    micro = Information.from_folds([each.micro.information for each in inputs])
    macro = Information.from_folds([each.macro.information for each in inputs])
    confidence = first.config.scan.confidence
    row |= create_information_columns(
        micro if model.q == fold.p else macro, micro, model.q, confidence
    )
    return {
        "q": model.q,
        "p": fold.p,
        "lag": fold.lag,
        "history": fold.history,
        "fitted_model": model.name,
        "collective_skill_kept": np.nan,
        **row,
        "skill_kept": compute_skill_kept(
            row["skill"], row["skill_micro"], fold.constants.min_skill
        ),
        **score_fold("first_fold", first).values,
        "nonlinear": not model.is_linear,
        "parameters": model.count_parameters(),
    }


def get_group_name(fold: Fold, group_id: int) -> str:
    """The name of a subject, or the number of a time block, in the fold's test set."""
    source = fold.test.source
    is_subject = source is not fold.train.source or is_split_by_subject(source)
    return source.subject_names[group_id] if is_subject else f"block {group_id + 1}"


def create_subject_rows(fold: Fold, macro: Information, micro: Information) -> list[Row]:
    """The table `subjects`: J and ΔJ on each held-out subject or time block."""
    j, j_micro = macro.j_by_group, micro.j_by_group
    return [
        {
            "subject": get_group_name(fold, macro.group_ids[k]),
            "fold": macro.fold_indices[k],
            "pairs": macro.pair_counts[k],
            "j": j[k],
            "j_micro": j_micro[k],
            "delta_j": j[k] - j_micro[k],
        }
        for k in np.argsort(macro.group_ids)
    ]


def check_finite(row: Row) -> None:
    """Refuse the row of a fit that diverged."""
    for name in ("j", "j_micro", "j_paper", "delta_j_paper", "mae", "mae_rollout", "skill", "psi"):
        if not np.isfinite(row.get(name, 0)):
            raise DataError(f"The fit diverged: {name} is not finite.")
