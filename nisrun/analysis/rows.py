"""Rows of measures, from the registry, averaged over the folds' test sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nisrun.core.columns import COLUMNS
from nisrun.core.errors import DataError
from nisrun.core.types import Array, Indices, Row
from nisrun.data.folds import Fold, is_split_by_subject
from nisrun.measures.registry import GroupValues, Measure, MeasureInput, select_measures
from nisrun.stats.intervals import Estimate
from nisrun.stats.losses import compute_skill_kept


@dataclass(frozen=True)
class PooledValues:
    """A measure on each held-out group of every fold. All attributes are [group]."""

    group_ids: Indices
    fold_indices: Indices
    pair_counts: Indices
    values: Array

    @classmethod
    def from_folds(cls, folds: Sequence[GroupValues]) -> "PooledValues":
        return cls(
            np.concatenate([each.group_ids for each in folds]),
            np.repeat(np.arange(len(folds)), [len(each.values) for each in folds]),
            np.concatenate([each.pair_counts for each in folds]),
            np.concatenate([each.values for each in folds]),
        )

    def estimate_mean(self, confidence: float) -> Estimate:
        return Estimate.from_folds(self.values, self.pair_counts, self.fold_indices, confidence)


@dataclass(frozen=True)
class FoldScores:
    """The values of some measures on one fold's test set of `pair_count` pairs."""

    values: Row
    by_group: dict[str, GroupValues]
    pair_count: int


def score_fold(measures: Sequence[Measure], inputs: MeasureInput) -> FoldScores:
    results = [measure.evaluate(inputs) for measure in measures]
    return FoldScores(
        {name: value for result in results for name, value in result.values.items()},
        {name: value for result in results for name, value in result.by_group.items()},
        len(inputs.macro.group_ids),
    )


def average_scores(scores: Sequence[FoldScores]) -> Row:
    """The mean over folds, weighted by their pairs. A flag is set if any fold sets it."""
    weights, row = [each.pair_count for each in scores], {}
    for name in scores[0].values:
        values = [each.values.get(name, np.nan) for each in scores]
        is_flag = name in COLUMNS and COLUMNS[name].is_flag
        row[name] = any(values) if is_flag else float(np.average(values, weights=weights))
    return row


def pool_groups(scores: Sequence[FoldScores], name: str) -> PooledValues:
    return PooledValues.from_folds([each.by_group[name] for each in scores])


def create_summary_row(scores: Sequence[FoldScores], first: MeasureInput) -> Row:
    """A row of /summary, from every fold's scores and the first fold's other measures."""
    model, fold, row = first.model, first.macro.fold, average_scores(scores)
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
        **score_fold(select_measures("first_fold"), first).values,
        "nonlinear": not model.is_linear,
        "parameters": model.count_parameters(),
    }


def get_group_name(fold: Fold, group_id: int) -> str:
    """The name of a subject, or the number of a time block, in the fold's test set."""
    source = fold.test.source
    is_subject = source is not fold.train.source or is_split_by_subject(source)
    return source.subject_names[group_id] if is_subject else f"block {group_id + 1}"


def create_subject_rows(fold: Fold, j: PooledValues, j_micro: PooledValues) -> list[Row]:
    """The table `subjects`: J and ΔJ on each held-out subject or time block."""
    return [
        {
            "subject": get_group_name(fold, j.group_ids[k]),
            "fold": j.fold_indices[k],
            "pairs": j.pair_counts[k],
            "j": j.values[k],
            "j_micro": j_micro.values[k],
            "delta_j": j.values[k] - j_micro.values[k],
        }
        for k in np.argsort(j.group_ids)
    ]


def check_finite(row: Row) -> None:
    """Refuse the row of a fit that diverged."""
    for name in ("j", "j_micro", "j_paper", "delta_j_paper", "mae", "mae_rollout", "skill", "psi"):
        if not np.isfinite(row.get(name, 0)):
            raise DataError(f"The fit diverged: {name} is not finite.")
