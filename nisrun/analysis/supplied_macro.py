"""ΔJ of a macro variable that the user supplies, cross-validated as in a scan."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import nn

from nisrun.analysis.candidates import Candidate
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import (
    FoldScores,
    average_scores,
    create_information_columns,
    create_subject_rows,
)
from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Array
from nisrun.data.folds import Fold, detect_state_kind, select_loss
from nisrun.data.trajectories import Trajectories
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.rosas import estimate_criteria
from nisrun.measures.transitions import Transitions
from nisrun.models.radial_basis import fit_radial_basis
from nisrun.models.regression_model import MIN_PROBABILITY, apply_module
from nisrun.stats.effective_information import Information
from nisrun.stats.losses import (
    compute_constant_loss,
    compute_losses,
    compute_skill,
    compute_skill_kept,
)
from nisrun.training.calibration import select_refit_pairs
from nisrun.training.regression import fit_regression_model
from nisrun.training.trainer import Trainer

SUPPLIED = "supplied"


def _replace_source(fold: Fold, source: Trajectories) -> Fold:
    """The same pairs of frames, of another time series."""
    loss = select_loss(replace(fold.train, source=source))
    return replace(fold.replace_source(source), kind=detect_state_kind(source), loss=loss)


def _group_by_macro(transitions: Transitions, y: Array) -> Transitions:
    """Counted transitions, with the discrete states grouped by their macro value y [frame, q]."""
    pairs, labels = transitions.pairs, np.unique(y, axis=0, return_inverse=True)[1]
    states = np.r_[transitions.causes, transitions.effects]
    observed = labels[np.r_[pairs.rows, pairs.rows + pairs.lag]]
    groups = np.full(len(transitions.states), observed[0])
    groups[states] = observed
    if (groups[states] != observed).any():
        raise DataError("macro must be a function of x, but equal states of x differ in it.")
    return replace(transitions, groups=np.unique(groups, return_inverse=True)[1])


def _predict_micro(micro: Evaluation, y: Array) -> Array:
    """The next micro states of the held-out pairs, regressed on the macro states y [frame, q]."""
    fold, normalization = micro.fold, micro.fold.normalization
    train, validation = (
        (y[pairs.rows], normalization.apply(pairs.get_frames(1)))
        for pairs in select_refit_pairs(fold)
    )
    decoder = fit_radial_basis(train, validation, fold.constants)
    x = apply_module(decoder, y[micro.pairs.rows]) * normalization.scale + normalization.mean
    return x if fold.kind == "continuous" else x.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


def _score_fold(
    macro: Evaluation, micro: Evaluation, config: AnalysisConfig
) -> tuple[Information, FoldScores]:
    """The macro variable's information on the test set, and its other measures."""
    y, fold, pairs = np.asarray(macro.fold.test.source.frames, float), micro.fold, micro.pairs
    x, x_next = pairs.get_frames(), pairs.get_frames(1)
    if micro.transitions:
        information, terms = _group_by_macro(micro.transitions, y).estimate_information(y.shape[1])
    else:
        macro = replace(macro, all_pairs=replace(pairs, source=macro.fold.test.source))
        information, terms = macro.information, macro.terms
    estimator = "discrete" if micro.transitions else config.measures.rosas
    criteria = estimate_criteria(x, x_next, y[pairs.rows], y[pairs.rows + pairs.lag], estimator)
    predicted = _predict_micro(micro, y)
    errors, loss = (
        np.abs(predicted - x_next).mean(0),
        compute_losses(predicted, x_next, fold).mean(),
    )
    values = terms._asdict() | {
        "at_floor": terms.at_floor or micro.terms.at_floor,
        "mae": errors.mean(),
        "nmae": (errors / fold.normalization.scale).mean(),
        "skill": compute_skill(loss, compute_constant_loss(x_next, fold)),
        "skill_micro": micro.prediction.skill,
        "psi": criteria.psi,
        "rosas_delta": criteria.delta,
        "rosas_gamma": criteria.gamma,
    }
    return information, FoldScores(values, {}, len(pairs))


def _compute_linear_attributions(fold: Fold, y: Array) -> Array:
    """[variable, channel]: mean |coefficient · standardised channel| of a regression of y on x."""
    pairs = select_refit_pairs(fold)[0]
    x, targets = fold.normalization.apply(pairs.get_frames()), y[pairs.rows]
    return np.abs(np.linalg.lstsq(x, targets - targets.mean(0))[0].T) * np.abs(x).mean(0)


def run(data: AnalysisData, y: Array, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """Fit dynamics to the macro states y [frame, q] alone, and compare with the micro model."""
    source, folds, q = data.trajectories, data.get_folds(config), y.shape[1]
    macro_source = Trajectories(
        y, source.lengths, source.subjects, source.subject_names, tuple(map(str, range(q)))
    )
    fitter = ScaleFitter(folds, config, trainer)
    fitter.fit_scales([fitter.p])

    def score_candidate(micro: Candidate) -> tuple[Information, FoldScores]:
        fold = _replace_source(micro.fold, macro_source)
        model = fit_regression_model(nn.Identity(), fold, SUPPLIED)
        return _score_fold(Evaluation(model, fold, fold.test, None, fitter.p), micro.test, config)

    micro = fitter.fitted[fitter.p]
    informations, scores = zip(*trainer.map(score_candidate, micro.candidates), strict=True)
    information = Information.from_folds(informations)
    row = create_information_columns(information, micro.test_information, q, config.scan.confidence)
    row |= average_scores(scores) | {"q": q, "p": fitter.p, "fitted_model": SUPPLIED}
    row |= {"lag": folds[0].lag, "history": 1}
    row["skill_kept"] = compute_skill_kept(
        row["skill"], row["skill_micro"], config.constants.min_skill
    )
    subjects = create_subject_rows(folds[0], information, micro.test_information)
    arrays: dict[str, NDArray] = {"macro": y.astype(np.float32), "macro_lengths": source.lengths}
    arrays["attributions"] = _compute_linear_attributions(folds[0], y)
    notes = create_notes(folds[0], config)
    return AnalysisResult(source, [row], None, {"subjects": subjects}, notes, arrays)
