"""Search the scales, choose one on validation data, and test it."""

from dataclasses import replace

import numpy as np

from nisrun.analysis.collective_search import CollectiveSearch
from nisrun.analysis.diagnostics import (
    compute_agreement,
    compute_chance_agreement,
    is_reversible,
    only_selects_channels,
)
from nisrun.analysis.drift import is_explained_by_trends
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.null_test import run_held_out_null_test, run_refitted_null_test
from nisrun.analysis.planning import SearchPlan, plan_search
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.rows import create_subject_rows
from nisrun.analysis.search import LOOSER_SHARES
from nisrun.analysis.verdict import Evidence, compute_verdict
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Row
from nisrun.models.subspace import count_dimensions
from nisrun.preprocessing.baselines import check_baselines
from nisrun.training.trainer import Trainer


def _collect_evidence(plan: SearchPlan, q: int, surrogate_count: int) -> Evidence:
    search, config, fold = plan.search, plan.search.config, plan.search.folds[0]
    estimate = search.get_group_values(q).estimate_mean(config.scan.confidence)
    evidence = Evidence(
        q,
        fold.p,
        estimate.value,
        *estimate.get_interval(config.scan.confidence),
        pair_count=len(fold.train) + len(fold.validation) + len(fold.test),
        channel_count=fold.p // fold.site_count,
        is_predictable=search.is_predictable,
        has_coarse_graining=config.model.codec != "identity",
    )
    if not isinstance(search, CollectiveSearch):
        if not surrogate_count or fold.is_wide:  # wide data are always inconclusive
            return evidence
        null_test = run_refitted_null_test(search, q, surrogate_count)
        return replace(
            evidence, null_test=null_test, only_selects_channels=only_selects_channels(search, q)
        )
    null = run_held_out_null_test(search, surrogate_count) if surrogate_count else None
    # A nonlinear model can also gain by the channels' own dynamics, which surrogates keep.
    gain = search.measure_test_gain(q) - (max(np.mean(null.surrogates), 0) if null else 0)
    evidence = replace(evidence, null_test=null, collective_gain=gain if search.has_gain else 0.0)
    evidence = replace(
        evidence, keeps_collective_skill=search.keeps_collective_skill(q, config.scan.skill_kept)
    )
    cases = evidence, replace(evidence, is_trend=True)
    if len({compute_verdict(each, config.scan, config.constants).name for each in cases}) == 1:
        return evidence  # a trend would not change the verdict
    profile = next(each for each in plan.profiles if each.lag == fold.lag)
    return replace(evidence, is_trend=is_explained_by_trends(fold, profile, config))


def _create_scale_map(plan: SearchPlan, reported: Row) -> list[Row]:
    """The linear profiles of all lags, with the reported model's validation scores in its cell."""
    rows, search = [row for profile in plan.profiles for row in profile.rows], plan.search
    if not isinstance(search, CollectiveSearch) or reported["q"] == search.p:
        return rows
    cell = {name: reported[name] for name in ("lag", "history", "q")} | {
        "delta_j": reported["j_validation"] - search.fitted[search.p].j,
        "collective_gain": search.get_gain(reported["q"]),
        "collective_skill_kept": reported["collective_skill_kept_validation"],
    }
    others = [row for row in rows if (row["lag"], row["q"]) != (cell["lag"], cell["q"])]
    return sorted([*others, cell], key=lambda row: (row["lag"], row["q"]))


def run(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """A row for each scale that was fitted, the best first, and the verdict."""
    scan, folds = config.scan, data.create_folds(config)
    check_baselines(data.trajectories, config.constants)
    plan = plan_search(folds, config, trainer)
    search, fold = plan.search, plan.search.folds[0]
    search.search_scales([scan.skill_kept, *LOOSER_SHARES])
    q = search.select_scale(scan.skill_kept)
    default_count = (
        0 if data.is_simulated else max(config.constants.file_surrogates, scan.min_surrogates)
    )
    evidence = _collect_evidence(
        plan, q, default_count if scan.surrogates is None else scan.surrogates
    )
    verdict, result = compute_verdict(evidence, scan, config.constants), search.create_result(q)
    null, has_macro_dynamics = evidence.null_test, q < fold.p and fold.kind != "onehot"
    row = {
        "verdict": verdict.name,
        "best_q": q,
        "delta_j": evidence.delta_j,
        "ci_low": evidence.ci_low,
        "ci_high": evidence.ci_high,
        "p_value": null.p_value if null else np.nan,
        "reason": verdict.reason,
        "p": fold.p,
        "compression": q / fold.p,
        "skill_kept": result.rows[0]["skill_kept"],
        "at_floor": result.rows[0]["at_floor"],
        "agreement": compute_agreement(search, q),
        "folds": len(search.folds),
        "units": len(search.get_group_values(q).values),
        "surrogates": len(null.surrogates) if null else 0,
        "statistic": null.statistic if null else "",
        "statistic_observed": null.observed if null else np.nan,
        "best_lag": fold.lag,
        "history": fold.history,
        "time_step": data.trajectories.time_step or np.nan,
        "time_unit": data.trajectories.time_unit,
        "constraint": search.constraint,
        "collective_gain": result.rows[0].get("collective_gain", np.nan),
        "collective_skill_kept": result.rows[0]["collective_skill_kept"],
        "agreement_chance": compute_chance_agreement(q, count_dimensions(fold)),
        "reversible": (
            float(is_reversible(search.fitted[q].models[0], fold, scan.alpha))
            if has_macro_dynamics
            else np.nan
        ),
    }
    delta_js = {each["q"]: each["delta_j"] for each in result.rows}
    for share in LOOSER_SHARES:
        row[f"best_q_{share * 100:.0f}"] = looser_q = search.select_scale(share)
        row[f"delta_j_{share * 100:.0f}"] = delta_js[looser_q]
    j, j_micro = (search.get_group_values(q, name) for name in ("j", "j_micro"))
    result.tables |= {"verdict": [row], "subjects": create_subject_rows(fold, j, j_micro)}
    result.tables["scale_map"] = _create_scale_map(plan, result.rows[0])
    if null:
        result.arrays["surrogates"] = np.array(null.surrogates)
    return result
