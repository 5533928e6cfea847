"""Whether channels with the same own dynamics, but no coupling, would look as emergent."""

from dataclasses import dataclass, replace

import numpy as np

from nisrun.analysis.collective_search import CollectiveSearch
from nisrun.analysis.rows import average_scores
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.total_search import TotalSkillSearch
from nisrun.core.config import AnalysisConfig
from nisrun.core.constants import Constants
from nisrun.core.defaults import load_analysis_config
from nisrun.data.folds import Fold, create_folds, truncate_subjects
from nisrun.data.trajectories import Trajectories
from nisrun.models.collective import compute_gain
from nisrun.stats.surrogates import create_phase_surrogate, create_shift_surrogate, shift_windows
from nisrun.training.trainer import Trainer


@dataclass(frozen=True)
class NullTest:
    """A statistic of the data and of each surrogate, and how many surrogates did as well."""

    statistic: str
    observed: float
    surrogates: list[float]
    exceedance_count: int

    @property
    def p_value(self) -> float:
        return float((1 + self.exceedance_count) / (1 + len(self.surrogates)))


def _compute_linear_statistic(
    data: Trajectories, template: Fold, config: AnalysisConfig
) -> tuple[int, float]:
    """The best scale of the closed-form linear model on one fold, and its ΔJ on the test set."""
    arguments = config.seed, template.lag, None, template.lattice, config.scan.folds
    fold = create_folds(data, *arguments, config.constants)[0]
    loss = template.loss if template.kind == "continuous" else "squared"
    search = TotalSkillSearch([replace(fold, kind="continuous", loss=loss)], config, Trainer())
    search.search_scales([config.scan.skill_kept])
    q = search.select_scale(config.scan.skill_kept)
    return q, average_scores(search.get_scores(q))["delta_j"]


def _subsample_subjects(data: Trajectories, constants: Constants) -> Trajectories:
    """The first frames of each subject, or of the first subjects, up to the surrogates' size."""
    counts, p = data.frames_by_subject, data.frames.shape[1]
    budget = max(constants.surrogate_values // p, 20 * p)
    shares = np.ceil(counts * budget / counts.sum()).astype(np.int64)
    shares = np.minimum(counts, np.maximum(shares, constants.min_surrogate_frames))
    return truncate_subjects(data, shares * (np.cumsum(shares) - shares <= budget))


def _test_networks(
    search: ScaleSearch, config: AnalysisConfig, q: int, rngs: list[np.random.Generator]
) -> NullTest:
    fold, limit = search.folds[0], config.constants.surrogate_pairs
    train, validation, test = (s.subsample(limit) for s in (fold.train, fold.validation, fold.test))
    fold, kept = replace(fold, train=train, validation=validation, test=test), []
    for rng in rngs:
        refit = TotalSkillSearch([create_shift_surrogate(fold, rng)], config, search.trainer)
        refit.fit_scales([q, fold.p])
        has_skill = refit.fitted[q].skill >= config.constants.min_skill
        kept.append(np.nan_to_num(refit.get_skill_kept(q), nan=1) if has_skill else 0.0)
        count = sum(share >= config.scan.skill_kept for share in kept)
        if count >= max(config.scan.alpha * (1 + len(rngs)), 2):
            break  # no further surrogate could make it significant (Besag and Clifford)
    statistic = f"skill kept at q = {q}, networks refitted"
    return NullTest(statistic, search.get_skill_kept(q), kept, count)


def run_refitted_null_test(search: ScaleSearch, q: int, surrogate_count: int) -> NullTest:
    """Test the scale q that `search` chose by total skill.

    Data and surrogates get the same statistic, the choice of scale included. It is the linear
    model's ΔJ at its best scale, unless only networks reach q. Then networks are refitted, and the
    statistic is the least scale that keeps the skill: a surrogate does as well if q keeps it.
    """
    measures = search.config.measures.model_copy(update={"curves": False, "information": False})
    config, fold = search.config.model_copy(update={"measures": measures}), search.folds[0]
    defaults = load_analysis_config("linear", "default", {})
    linear = config.model_copy(update={"train": defaults.train, "model": defaults.model})
    rngs = np.random.default_rng([config.seed, 5]).spawn(surrogate_count)
    data = _subsample_subjects(fold.train.source, config.constants)
    linear_q, observed = _compute_linear_statistic(data, fold, linear)
    if not search.fitted[q].models[0].is_linear and q < linear_q:
        return _test_networks(search, config, q, rngs)
    values = search.trainer.map(
        lambda rng: _compute_linear_statistic(create_phase_surrogate(data, rng), fold, linear)[1],
        rngs,
    )
    count = sum(value >= observed for value in values)
    return NullTest("ΔJ at the best scale, linear model", observed, values, count)


def run_held_out_null_test(search: CollectiveSearch, surrogate_count: int) -> NullTest:
    """Test the collective gain of a frozen model on the first fold's test set.

    The lag, the history, the scale, the kind of model and its weights were all chosen without that
    set. So if the parts are independent, it is exchangeable with its surrogates.
    """
    first, constants = search.fold_searches[0], search.constants
    candidates = (
        models[0] for q, models in search.scored.items() if q < search.p and q.bit_count() == 1
    )
    predictor = max(
        candidates, key=lambda each: each.gain, default=search.scored[search.p][0]
    ).predictor
    windows = np.asfortranarray(first.get_test_windows(constants.surrogate_window_values))
    # Each part's own errors only move with it, so their mean is the same in every surrogate.
    own_error = first.compute_errors(first.own_predictor, windows).mean()
    parts = first.problem.members.min(1)

    def measure_gain(rng: np.random.Generator | None) -> float:
        sample = np.ascontiguousarray(shift_windows(windows, parts, rng) if rng else windows)
        return compute_gain(first.compute_errors(predictor, sample).mean(), own_error)

    rngs = np.random.default_rng([search.config.seed, 5]).spawn(surrogate_count)
    observed, *values = search.trainer.map(measure_gain, [None, *rngs])
    count = sum(value >= observed - 1e-12 for value in values)
    return NullTest("collective gain of a frozen model on held-out data", observed, values, count)
