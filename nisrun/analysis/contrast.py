"""The difference in ΔJ between two conditions: a study of two, with rows for each condition."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nisrun.analysis.arrays import compute_attributions
from nisrun.analysis.candidates import Candidate
from nisrun.analysis.comparison import add_compared_measures
from nisrun.analysis.curves import create_curve_tables
from nisrun.analysis.effects import describe_estimate
from nisrun.analysis.effects_by_lag import describe_sign_changes
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.matching import CONDITIONS, match_conditions
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import check_finite, create_summary_row
from nisrun.analysis.scale_rows import create_validation_columns
from nisrun.analysis.study import FittedStudy, add_study_tables, fit_study
from nisrun.analysis.unit_values import UnitEvaluator, UnitValues
from nisrun.analysis.verdict import describe_interval
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.data.trajectories import Trajectories
from nisrun.measures.collective_skill import create_skill_columns
from nisrun.measures.registry import MeasureInput
from nisrun.models.collective import compute_gain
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

    def _list_candidates(self, q: int) -> list[Candidate]:
        """The study's models at q, on this condition's folds."""
        candidates = self.study.search.fitted[q].candidates
        return [
            Candidate(candidates[k].model, fold, candidates[k].training)
            for k, fold in self.folds.items()
        ]

    def _measure_gain(self, q: int) -> float:
        candidates, errors = self.study.search.fitted[q].candidates, []
        for index, fold in self.folds.items():
            errors.append(candidates[index].measure_errors(fold.test))
        return compute_gain(*np.hstack(errors).mean(1))

    def _average_units(self, q: int) -> Row:
        """J, and ΔJ with its interval, as means over the condition's units in /recordings."""
        model, confidence = self.study.group_model, self.study.search.config.scan.confidence
        columns = self.study.derive(_evaluate_scale, q).columns
        is_own = model.units.conditions == self.index
        j, j_micro = (float(np.nanmean(columns[name][is_own])) for name in ("j", "j_micro"))
        row = describe_estimate(
            model.estimate_means(columns["delta_j"])[self.index], "delta_j", confidence
        )
        return row | {"j": j, "ei": q * j, "j_micro": j_micro, "delta_j": j - j_micro}

    def create_result(self) -> AnalysisResult:
        """The validation columns of its rows are those of both conditions."""
        search, q, rows = self.study.search, self.study.q, list[Row]()
        micro, config = self._list_candidates(search.p), search.config
        for scale in sorted(search.fitted, key=lambda k: (k == q, -k)):
            macro = self._list_candidates(scale)
            inputs = [
                MeasureInput(a.test, b.test, config) for a, b in zip(macro, micro, strict=True)
            ]
            model = calibrate_rollout(macro[0].model, search.folds[min(self.folds)])
            first = replace(inputs[0], macro=inputs[0].macro.replace_rollout(model))
            row = create_summary_row(inputs, first) | create_validation_columns(search, scale)
            if search.is_collective:
                gains = map(self._measure_gain, (scale, search.reference_scale))
                row |= create_skill_columns(next(gains), next(gains), config.constants)
            rows.insert(0, row | self._average_units(scale))
        curves = create_curve_tables(*([(c[0].training, c[0].test)] for c in (macro, micro)))
        result = AnalysisResult(
            self.data, rows, first.macro, curves, create_notes(search.folds[0], config)
        )
        add_compared_measures(result, inputs)
        return result


def _evaluate_scale(study: FittedStudy, q: int) -> UnitValues:
    if q == study.q:
        return study.group_model.values
    return UnitEvaluator(study.group_model.units, study.search, q, None, False).evaluate_units()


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
        reason += " It does not survive the controls for each channel's spectrum and for drift."
    if sign_change := describe_sign_changes(
        tables["effects_by_lag"], study.search.config.scan.alpha
    ):
        reason += f" {sign_change}"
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
    check_finite(result.rows[0])
    result.make_readable()
    add_study_tables(result, study)
    result.tables["contrast"] = [_create_contrast_row(study, result.tables)]
    result.tables["contrast_subjects"] = _create_subject_rows(study)
    if names := ", ".join(data.second.degenerate_channels):
        result.notes.append(f"Excluded from both, as constant or copies in the second: {names}.")
    assert result.evaluation and other.evaluation
    attributions = compute_attributions(result.evaluation.model, other.evaluation.fold)
    result.arrays["attributions_second"] = attributions
    return result
