"""A study: one model for all conditions, held-out values for each recording, and their effects."""

from dataclasses import dataclass, replace

import numpy as np

from nisrun.analysis.drift import remove_drift
from nisrun.analysis.effects import GroupModel, describe_estimate
from nisrun.analysis.effects_by_lag import create_lag_rows, describe_sign_changes
from nisrun.analysis.inputs import AnalysisData, RowStore
from nisrun.analysis.patterns import add_patterns
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.scan import add_control_warning, report_scale
from nisrun.analysis.search import LOOSER_SHARES, ScaleSearch
from nisrun.analysis.study_units import create_units
from nisrun.analysis.tasks import resolve_scale
from nisrun.analysis.temporal_scale import plan_search
from nisrun.analysis.unit_values import EXCESS_SUFFIX, UnitEvaluator
from nisrun.analysis.windows import add_windows
from nisrun.core.config import AnalysisConfig
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Row
from nisrun.data.design import Design
from nisrun.data.trajectories import Trajectories
from nisrun.measures.transitions import has_exact_states
from nisrun.preprocessing.baselines import check_baselines
from nisrun.preprocessing.notes import format_count, format_list
from nisrun.stats.canonical import JACKKNIFE_BLOCKS
from nisrun.stats.intervals import Estimate
from nisrun.training.trainer import Trainer

MAX_NAMED_EFFECTS = 3  # in the headline


@dataclass(frozen=True)
class FittedStudy(Memoizing):
    """The cross-validated models at the common scale `q`, and the values that they give.

    Attributes:
        share: The share of the skill that chose `q`; NaN if `q` was given.
        lag_rows: Those of the table `effects_by_lag` at the other lags.
    """

    search: ScaleSearch
    q: int
    share: float
    group_model: GroupModel
    lag_rows: list[Row]


def _select_scale(search: ScaleSearch, config: AnalysisConfig) -> tuple[int, float]:
    """The given q; or the best scale below p at the strictest possible share, and that share."""
    if config.q != "auto":
        return resolve_scale(config, search.p), np.nan
    for share in (config.scan.skill_kept, *LOOSER_SHARES):
        search.search_scales(share)
        if search.has_gain and (q := search.select_scale(share)) < search.p:
            return q, share
    return search.p, config.scan.skill_kept


def fit_study(
    data: Trajectories,
    design: Design,
    config: AnalysisConfig,
    trainer: Trainer,
    store: RowStore | None,
) -> FittedStudy:
    """Choose one lag, history and q on all conditions together, and evaluate every recording."""
    check_baselines(data)
    units = create_units(data, design, config)
    folds = units.create_folds(config)
    search = plan_search(folds, config, trainer)[0]
    q, share = _select_scale(search, config)
    search.fit_scales([q, search.p])
    drift_free = remove_drift(data, keeps_offsets=True) if folds[0].kind == "continuous" else data
    evaluator = UnitEvaluator(units, search, q, None if config.scan.surrogates == 0 else drift_free)
    model = GroupModel(units, evaluator.evaluate_units(store), config)
    return FittedStudy(search, q, share, model, create_lag_rows(evaluator, folds, store))


def _create_recording_rows(study: FittedStudy) -> list[Row]:
    """The table `recordings`. A recording of several blocks has their mean, and their interval."""
    units, values, config = study.group_model.units, study.group_model.values, study.search.config
    design, fold, rows = units.design, study.search.folds[0], []
    columns = {k: v for k, v in values.columns.items() if not k.endswith(EXCESS_SUFFIX)}
    errors, pair_counts = columns.pop("standard_error"), columns.pop("pairs")
    for index, path in enumerate(design.paths):
        own = np.flatnonzero((units.recordings == index) & np.isfinite(pair_counts))
        means = {name: each[own].mean() if len(own) else np.nan for name, each in columns.items()}
        estimate = None
        if len(own) > 1:
            estimate = Estimate.from_groups(columns["delta_j"][own], np.ones(len(own)))
        elif len(own):
            estimate = Estimate(means["delta_j"], errors[own[0]], JACKKNIFE_BLOCKS - 1)
        rows.append(
            {"path": path, "subject": design.subjects[index], "condition": design.conditions[index]}
            | {"q": study.q, "lag": fold.lag}
            | describe_estimate(estimate, "delta_j", config.scan.confidence)
            | {name: means.pop(name) for name in ("j", "j_micro")}
            | {name: each[index] for name, each in design.covariates.items()}
            | means
            | {"history": fold.history, "pairs": int(pair_counts[own].sum())}
        )
    return rows


def _describe_direction(effect: Row) -> str:
    higher, lower = (effect["first"], effect["second"])[:: 1 if effect["difference"] > 0 else -1]
    measure = "ΔJ" if effect["measure"] == "delta_j" else effect["measure"]
    return f"{measure} is higher in {higher} than in {lower}, by {abs(effect['difference']):.3g}. "


def _summarize_effects(effects: list[Row], config: AnalysisConfig) -> str:
    """The largest significant effects of the table `effects`, and how many there are."""
    tested = [row for row in effects if not row["note"]]
    if not tested:
        return effects[0]["note"] if effects else "There is one condition, so nothing was compared."
    found = [row for row in tested if row["p_adjusted"] <= config.scan.alpha]
    found.sort(key=lambda row: (row["measure"] != "delta_j", -abs(row["effect_size"])))
    sentence = "".join(map(_describe_direction, found[:MAX_NAMED_EFFECTS])) + (
        f"Significant at {config.scan.alpha:g} after Holm's correction: {len(found)} of "
        f"{format_count(len(tested), 'effect')}."
    )
    if found and config.scan.surrogates != 0:
        count = sum(row["survives"] == 1 for row in found)
        sentence += f" Of those, surviving the controls for spectra and drift: {count}."
    if found:
        count = sum(
            row["partial_p_adjusted"] <= config.scan.alpha
            and row["partial_difference"] * row["difference"] > 0
            for row in found
        )
        sentence += f" Still significant with autocorrelation as a covariate: {count}."
    if len(tested) < len(effects):
        sentence += f" Not estimable: {len(effects) - len(tested)}."
    return sentence


def _create_study_row(study: FittedStudy, effects: list[Row], sign_changes: str) -> Row:
    """The table `study`: what was run, for the terminal and the methods paragraph."""
    model, fold = study.group_model, study.search.folds[0]
    design, steps = model.units.design, set(model.units.design.time_steps)
    subjects = zip(design.subjects, design.conditions, strict=True)
    return {
        "reason": f"{_summarize_effects(effects, model.config)} {sign_changes}".strip(),
        "recordings": len(design.paths),
        "subjects": len({(name, design.is_paired or condition) for name, condition in subjects}),
        "conditions": len(design.condition_names),
        "units": len(model.units),
        "blocks": int(model.units.is_block.sum()),
        "q": study.q,
        "p": fold.p,
        "lag": fold.lag,
        "history": fold.history,
        "time_step": steps.pop() if len(steps) == 1 else np.nan,
        "time_unit": model.units.data.time_unit,
        "share": study.share,
        "constraint": study.search.constraint,
        "fitted_model": study.search.fitted[study.q].models[0].name,
        "counted": has_exact_states(fold),
        "folds": len(study.search.folds),
        "divisions": 1,
        "segment_pairs": model.values.segment_pairs,
        "covariates": ", ".join(model.covariates),
    }


def _list_notes(study: FittedStudy, recordings: list[Row]) -> list[str]:
    model, design = study.group_model, study.group_model.units.design
    notes, min_pairs = list(model.values.notes), model.config.study.constants.min_pairs
    if paths := [row["path"] for row in recordings if not row["pairs"]]:
        notes.append(f"No value for {format_list(paths)}: fewer than {min_pairs} pairs of frames.")
    if len(set(design.sites)) > 1 and design.sites not in design.covariates.values():
        notes.append("The sites differ, but are not adjusted for: add site to study.covariates.")
    if "time_step" in model.covariates:
        notes.append("The time steps differ, so the effects are adjusted for them.")
    return notes


def add_study_tables(result: AnalysisResult, study: FittedStudy) -> None:
    """Add what every study and contrast has: values, effects, patterns and any windows."""
    model, search = study.group_model, study.search
    recordings, effects = _create_recording_rows(study), model.create_effect_rows()
    own_rows = [row | {"lag": search.folds[0].lag} for row in effects]
    by_lag = sorted([*own_rows, *study.lag_rows], key=lambda row: row["lag"])
    if sign_changes := describe_sign_changes(by_lag, search.config.scan.alpha):
        result.add_warning(sign_changes)
    tables = {
        "study": [_create_study_row(study, effects, sign_changes)],
        "effects_by_lag": by_lag,
        "recordings": recordings,
        "conditions": model.create_condition_rows(),
        "effects": effects,
        "reliability": model.create_reliability_rows(),
    }
    result.tables |= {k: [row | {"q": study.q} for row in rows] for k, rows in tables.items()}
    result.notes += _list_notes(study, recordings)
    if study.q < search.p and result.evaluation:
        add_patterns(result, model.units, search, result.evaluation.model)
    if search.config.window.length:
        add_windows(result, search, study.q, not model.units.is_block.any(), model.units.design)


def run(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """The rows of /summary are those of all conditions together."""
    assert data.design
    design, subject_count = data.design, len(set(data.design.subjects))
    if is_blocked := subject_count < config.study.constants.min_subjects:
        design = replace(design, blocked_conditions=tuple(design.condition_names))
    study = fit_study(data.trajectories, design, config, trainer, data.row_store)
    result, evidence = report_scale(study.search, study.q, sorted(study.search.fitted), False)
    add_control_warning(result, evidence, config)
    add_study_tables(result, study)
    if is_blocked:
        result.notes.append(
            f"With {format_count(subject_count, 'subject')}, blocks of time are held out and "
            "compared, so the effects describe these recordings and no population."
        )
    return result
