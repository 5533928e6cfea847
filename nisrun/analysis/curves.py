"""The tables of a training's progress."""

from collections.abc import Sequence

import numpy as np

from nisrun.core.types import Row
from nisrun.measures.evaluation import Evaluation
from nisrun.training.results import TrainingResult

type FoldTraining = tuple[TrainingResult | None, Evaluation]  # and its reported model's test


def _list_curve_rows(training: TrainingResult, test: Evaluation) -> list[Row]:
    """A row for each round, then one for the reported model, with its J on the test pairs."""
    model = test.model
    j_by_step = {row["step"]: row["j"] for row in training.metrics if row["q"] == model.q}
    rounds = [row | {"j_validation": j_by_step.get(row["step"], np.nan)} for row in training.curve]
    validation = Evaluation(model, test.fold, training.task.validation_pairs)
    last = rounds[-1] if rounds else {"step": 0, "stage": 1}
    is_trained = model.name == training.levels[-1].name
    reported = {
        "step": last["step"],
        "stage": last["stage"],
        "error": validation.prediction.loss,
        "j_validation": validation.j,
        "j": test.j,
        "fitted_model": model.name,
        "best_step": training.best_step if is_trained else 0,
    }
    return [*rounds, reported]


def create_curve_tables(
    macro: Sequence[FoldTraining], micro: Sequence[FoldTraining]
) -> dict[str, list[Row]]:
    """`curves` has each fold's losses and J, and `watched` the first fold's optional measures."""
    tables: dict[str, list[Row]] = {"curves": [], "watched": []}
    for scale, folds in (("macro", macro), ("micro", micro)):
        for index, (training, test) in enumerate(folds):
            if not training or not training.task.train.steps:
                continue
            rows = _list_curve_rows(training, test)
            tables["curves"] += [{"scale": scale, "fold": index, **row} for row in rows]
            if training.task.callback and training.task.callback.has_optional_measures:
                tables["watched"] += [{"scale": scale, **row} for row in training.metrics]
    return tables
