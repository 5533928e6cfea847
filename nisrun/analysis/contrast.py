"""The difference in ΔJ between two conditions: a study of two, with rows for each condition."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nisrun.analysis.arrays import compute_attributions
from nisrun.analysis.canonical_scores import create_scorers
from nisrun.analysis.collective_search import CollectiveSearch
from nisrun.analysis.comparison import add_compared_measures
from nisrun.analysis.curves import FoldTraining, create_curve_tables
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.matching import CONDITIONS, match_conditions
from nisrun.analysis.planning import has_exact_states
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import create_summary_row, score_fold
from nisrun.analysis.study import FittedStudy, add_study_tables, fit_study
from nisrun.analysis.verdict import describe_interval
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.data.trajectories import Trajectories
from nisrun.measures.collective_skill import create_skill_columns, get_windows
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import MeasureInput, select_measures
from nisrun.training.calibration import calibrate_rollout
from nisrun.training.trainer import Trainer


@dataclass(frozen=True)
class _Condition:
    """The study's models on one condition, whose frames start at `offset` in the joined data."""

    study: FittedStudy
    index: int
    data: Trajectories
    offset: int

    def _restrict_pairs(self, pairs: LaggedPairs) -> LaggedPairs:
        rows = pairs.rows - self.offset
        own = replace(pairs, source=self.data, rows=rows)
        return own.select((rows >= 0) & (rows < len(self.data.frames)))

    @cached_property
    def folds(self) -> dict[int, Fold]:
        """By their index in the search, the folds that train on and test this condition."""
        search, folds = self.study.search, {}
        for index, fold in enumerate(search.folds):
            train, validation, test = map(
                self._restrict_pairs, (fold.train, fold.validation, fold.test)
            )
            train = train if len(train) else validation
            if len(train) and len(test) >= search.config.study.constants.min_pairs:
                validation = validation if len(validation) else train
                folds[index] = replace(fold, train=train, validation=validation, test=test)
        if not folds:
            raise DataError(
                f"The {CONDITIONS[self.index]} condition is too short to hold some out."
            )
        return folds

    @cached_property
    def _baselines(self) -> dict[int, Evaluation]:
        models = self.study.search.fitted[self.study.search.p].models
        return {k: Evaluation(models[k], fold, fold.test) for k, fold in self.folds.items()}

    def create_inputs(self, q: int) -> list[MeasureInput]:
        """One for each fold. The first one's model is calibrated for rollouts."""
        search, inputs = self.study.search, list[MeasureInput]()
        for index, micro in self._baselines.items():
            model = search.fitted[q].models[index]
            model = model if inputs else calibrate_rollout(model, search.folds[index])
            macro = Evaluation(model, micro.fold, micro.all_pairs)
            inputs.append(MeasureInput(macro, micro, search.config))
        return inputs

    def _list_trainings(self, q: int) -> list[FoldTraining]:
        """The first of this condition's folds, whose model is the stored one."""
        trainings, index = self.study.search.fitted[q].trainings, min(self.folds)
        return [(trainings[index], self.create_inputs(q)[0].macro)]

    def _measure_gain(self, search: CollectiveSearch, q: int) -> float:
        gains = [
            search.fold_searches[index].measure_gain(
                search.scored[q][index].predictor,
                get_windows(fold, fold.test, fold.constants.collective_values),
            )
            for index, fold in self.folds.items()
        ]
        return float(np.average(gains, weights=[len(f.test) for f in self.folds.values()]))

    def _estimate_j(self, q: int) -> float:
        """The mean over the condition's units, as in /recordings."""
        search, model = self.study.search, self.study.group_model
        values = model.values.columns["j" if q < search.p else "j_micro"]
        if q not in (self.study.q, search.p):
            values = np.full(len(model.units), np.nan)
            for index, fold in enumerate(search.folds):
                for unit, pairs in model.units.iterate_units(fold.test):
                    is_own = model.units.conditions[unit] == self.index
                    if is_own and len(pairs) >= search.config.study.constants.min_pairs:
                        values[unit] = create_scorers(search, q, index)[0].estimate_j(pairs).value
        return float(np.nanmean(values[model.units.conditions == self.index]))

    def create_row(self, q: int) -> Row:
        """The condition's row of /summary. Its validation columns are those of both conditions."""
        search, inputs, scores = self.study.search, self.create_inputs(q), []
        for each in inputs:
            scores.append(score_fold(select_measures("every_fold"), each))
            each.macro.release_states()
            each.micro.release_states()
        row = create_summary_row(scores, inputs[0]) | search.get_search_columns(q)
        if isinstance(search, CollectiveSearch):
            gains = (self._measure_gain(search, k) for k in (q, search.reference_scale))
            row |= create_skill_columns(next(gains), next(gains), search.constants)
        if not has_exact_states(search.folds[0]):
            j, j_micro = self._estimate_j(q), self._estimate_j(search.p)
            row |= {"j": j, "ei": q * j, "j_micro": j_micro, "delta_j": j - j_micro}
        return row

    def create_result(self) -> AnalysisResult:
        search, q = self.study.search, self.study.q
        scales = search.fitted if search.config.q == "auto" else {q, search.p}
        inputs = self.create_inputs(q)
        result = AnalysisResult(
            self.data,
            [self.create_row(k) for k in sorted(scales, key=lambda k: (k != q, k))],
            inputs[0].macro,
            create_curve_tables(*map(self._list_trainings, (self.study.q, search.p))),
            create_notes(search.folds[0], search.config),
        )
        add_compared_measures(result, inputs)
        return result


def _create_subject_rows(study: FittedStudy) -> list[Row]:
    """The table `contrast_subjects`: a row for each subject or time block."""
    units, values = study.group_model.units, study.group_model.values.columns["delta_j"]
    rows: dict[int, Row] = {}
    for unit in np.flatnonzero(np.isfinite(values)):
        condition, name = units.conditions[unit], units.design.subjects[units.recordings[unit]]
        if units.is_block[unit]:
            name = f"block {np.count_nonzero(units.conditions[: unit + 1] == condition)}"
        empty = {"subject": name, "delta_j_first": np.nan, "delta_j_second": np.nan}
        row = rows.setdefault(units.clusters[unit], empty)
        row[f"delta_j_{CONDITIONS[condition]}"] = values[unit]
        row["difference"] = row["delta_j_first"] - row["delta_j_second"]
    return list(rows.values())


def _create_contrast_row(study: FittedStudy, tables: dict[str, list[Row]]) -> Row:
    """The effect on ΔJ, in the columns of /contrast."""
    q, effect, confidence = study.q, tables["effects"][0], study.search.config.scan.confidence
    columns = {name: effect[name] for name in ("difference", "ci_low", "ci_high", "p_value")}
    difference, low, high, _ = columns.values()
    differs = bool(low > 0 or high < 0)
    direction = f"is {'higher' if low > 0 else 'lower'} in the first condition"
    reason = effect["note"] or (
        f"At q = {q}, ΔJ {direction if differs else 'does not clearly differ'}: first − second "
        f"= {describe_interval(difference, low, high, confidence)}."
    )
    if q == study.search.p:
        reason = f"Nothing was compared: at q = p = {q}, ΔJ is 0 by definition. Give a smaller q."
        columns = dict.fromkeys(columns, 0.0) | {"p_value": 1.0}
    elif differs and effect["survives"] == 0:
        reason += " It does not survive the control for each channel's spectrum."
    means = {f"delta_j_{row['condition']}": row["mean"] for row in tables["conditions"][:2]}
    is_paired = study.group_model.units.design.is_paired
    return {"q": q, **means, **columns, "differs": differs, "paired": is_paired, "reason": reason}


def _label_conditions(*tables: list[Row]) -> list[Row]:
    conditions = zip(CONDITIONS, tables, strict=True)
    return [row | {"condition": name} for name, rows in conditions for row in rows]


def run(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """The rows of both conditions, told apart by `condition`. The arrays are the first one's."""
    assert data.second
    matched = match_conditions(data.trajectories, data.second, config)
    study = fit_study(matched.joined, matched.design, config, trainer, data.row_store)
    first, second = matched.conditions
    conditions = _Condition(study, 0, first, 0), _Condition(study, 1, second, len(first.frames))
    result, other = trainer.map(_Condition.create_result, conditions)
    result.rows = _label_conditions(result.rows, other.rows)
    result.tables["measures"] = _label_conditions(
        *(each.tables.get("measures", []) for each in (result, other))
    )
    result.notes += [*(f"Second condition: {note}" for note in data.second.notes), matched.note]
    add_study_tables(result, study)
    result.tables["contrast"] = [_create_contrast_row(study, result.tables)]
    result.tables["contrast_subjects"] = _create_subject_rows(study)
    if names := ", ".join(data.second.degenerate_channels):
        result.notes.append(f"Excluded from both, as constant or copies in the second: {names}.")
    assert result.evaluation and other.evaluation
    attributions = compute_attributions(result.evaluation.model, other.evaluation.fold)
    result.arrays["attributions_second"] = attributions
    return result
