"""One condition: fit the given scale or search for one, and run its controls."""

import numpy as np

from nisrun.analysis.controls import run_controls
from nisrun.analysis.diagnostics import compute_agreement, compute_chance_agreement, is_reversible
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.rows import check_finite, create_subject_rows
from nisrun.analysis.scale_rows import create_result
from nisrun.analysis.search import LOOSER_SHARES, ScaleSearch
from nisrun.analysis.tasks import resolve_scale
from nisrun.analysis.temporal_scale import LagProfile, plan_search
from nisrun.analysis.verdict import Evidence, compute_verdict, find_objection
from nisrun.analysis.windows import add_windows
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.data.folds import is_split_by_subject
from nisrun.preprocessing.baselines import BASELINE_ADVICE
from nisrun.training.trainer import Trainer


def _create_scale_map(search: ScaleSearch, profiles: list[LagProfile], reported: Row) -> list[Row]:
    """The linear profiles of all lags, with the reported model's validation scores in its cell."""
    rows = [row for profile in profiles for row in profile.rows]
    if not search.is_collective or reported["q"] == search.p:
        return rows
    cell = {name: reported[name] for name in ("lag", "history", "q")} | {
        "delta_j": reported["j_validation"] - search.fitted[search.p].j,
        "collective_gain": search.fitted[reported["q"]].gain,
        "collective_skill_kept": reported["collective_skill_kept_validation"],
    }
    others = [row for row in rows if (row["lag"], row["q"]) != (cell["lag"], cell["q"])]
    return sorted([*others, cell], key=lambda row: (row["lag"], row["q"]))


def _create_verdict_row(search: ScaleSearch, evidence: Evidence, rows: list[Row]) -> Row:
    q, config, fold, null = evidence.q, search.config, search.folds[0], evidence.finding.null_test
    verdict, data = compute_verdict(evidence, config.scan, config.constants), fold.train.source
    has_macro_dynamics = q < fold.p and fold.kind != "onehot"
    row = {
        "verdict": verdict.name,
        "best_q": q,
        **{name: rows[0][name] for name in ("delta_j", "ci_low", "ci_high", "p_value")},
        "reason": verdict.reason,
        "p": fold.p,
        "compression": q / fold.p,
        **{name: rows[0][name] for name in ("skill_kept", "at_floor")},
        "agreement": compute_agreement(search.fitted[q].models, fold),
        "folds": len(search.folds),
        "units": len(search.fitted[q].test_information.group_ids),
        "surrogates": len(null.surrogates) if null else 0,
        "statistic": "collective gain on all test pairs" if null else "",
        "statistic_observed": null.observed if null else np.nan,
        "best_lag": fold.lag,
        "history": fold.history,
        "time_step": data.time_step or np.nan,
        "time_unit": data.time_unit,
        "constraint": search.constraint,
        "collective_gain": rows[0].get("collective_gain", np.nan),
        "collective_skill_kept": rows[0]["collective_skill_kept"],
        "agreement_chance": compute_chance_agreement(q, search.rank),
        "reversible": (
            float(is_reversible(search.fitted[q].models[0], fold, config.scan.alpha))
            if has_macro_dynamics
            else np.nan
        ),
    }
    delta_js = {each["q"]: each["delta_j"] for each in rows}
    for share in LOOSER_SHARES:
        row[f"best_q_{share * 100:.0f}"] = looser_q = search.select_scale(share)
        row[f"delta_j_{share * 100:.0f}"] = delta_js[looser_q]
    return row


def report_scale(
    search: ScaleSearch, q: int, scales: list[int], is_simulated: bool
) -> tuple[AnalysisResult, Evidence]:
    """The rows of q and then `scales`, and the evidence at q."""
    result = create_result(search, [q, *scales])
    check_finite(result.rows[0])
    evidence = run_controls(search, q, is_simulated)
    null_test = evidence.finding.null_test
    result.rows[0]["p_value"] = null_test.p_value if null_test else np.nan
    result.make_readable()
    return result, evidence


def add_control_warning(result: AnalysisResult, evidence: Evidence, config: AnalysisConfig) -> None:
    """Say why a ΔJ of at least `scan.min_effect` is no evidence of emergence, if it is none.

    That is for a result without a verdict. A control that is merely uncertain gives a note.
    """
    if evidence.finding.delta_j.value < config.scan.min_effect:
        return
    objection = find_objection(evidence, config.scan, config.constants)
    if evidence.lacks_controls:
        result.add_warning("The data are too short to control ΔJ for drift or uncoupled channels.")
    elif objection and objection.name == "not_emergent":
        result.add_warning(
            f"At q = {evidence.q}, ΔJ is no evidence of emergence: {objection.reason}"
        )
    elif objection:
        result.notes.append(f"At q = {evidence.q}, {objection.reason}")


def run(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """A scan has a row for each scale that it fitted, and a verdict. The reported row is first.

    A fit has a row for `config.q`, and one for each other level of a stacked encoder.
    """
    search, profiles = plan_search(data.get_folds(config), config, trainer)
    if config.q == "auto":
        search.search_scales(config.scan.skill_kept, *LOOSER_SHARES)
        q, scales = search.select_scale(config.scan.skill_kept), sorted(search.fitted)
    else:
        search.fit_scales([q := resolve_scale(config, search.p), search.p])
        scales = sorted(search.fitted.keys() - {search.p})
    result, evidence = report_scale(search, q, scales, data.is_simulated)
    if evidence.rests_on_offsets:  # a study's values are within recordings, so it only warns
        raise DataError(
            "The runs have different baselines, and without them the collective gain or ΔJ is too "
            "small for an emergent verdict. " + BASELINE_ADVICE
        )
    if config.q == "auto":
        macro, micro = (search.fitted[k].test_information for k in (q, search.p))
        result.tables["verdict"] = [_create_verdict_row(search, evidence, result.rows)]
        result.tables["subjects"] = create_subject_rows(search.folds[0], macro, micro)
        result.tables["scale_map"] = _create_scale_map(search, profiles, result.rows[0])
        if evidence.finding.null_test:
            result.arrays["surrogates"] = evidence.finding.null_test.surrogates
    elif not data.test:
        add_control_warning(result, evidence, config)
    if config.window.length:
        is_held_out = bool(data.test) or is_split_by_subject(data.trajectories)
        if search.is_collective and (tested := search.select_tested_scale(q)) != q:
            result.notes.append(f"Windows are at q = {tested}, the scale with the most gain.")
            q = tested  # coupling in a part of the time may not show in the whole
        add_windows(result, search, q, is_held_out, None)
    return result
