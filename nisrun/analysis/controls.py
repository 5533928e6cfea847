"""The controls of a reported scale: a null test of its coupling, and the same without drift."""

from dataclasses import dataclass, replace

import numpy as np

from nisrun.analysis.candidates import Candidate, FittedScale
from nisrun.analysis.diagnostics import do_offsets_evolve
from nisrun.analysis.drift import remove_drift
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.verdict import Evidence, Finding, NullTest, find_objection
from nisrun.core.types import Array
from nisrun.data.trajectories import Trajectories
from nisrun.measures.collective_skill import OwnPast, get_windows
from nisrun.models.collective import compute_gain
from nisrun.stats.effective_information import estimate_delta_j
from nisrun.stats.intervals import Estimate
from nisrun.stats.surrogates import draw_offsets, shift_windows

GAIN_BLOCKS = 20  # of consecutive test pairs, which count as independent


@dataclass(frozen=True)
class _Controls:
    search: ScaleSearch
    surrogate_count: int

    def _measure_uncoupled_errors(self, candidate: Candidate) -> Array:
        """[window], the test errors with each part shifted in time against the others.

        A linear model has no dynamics of a channel to add to its own past, so it gets those errors.
        """
        if candidate.model.is_linear:
            return candidate.test_errors[1]
        fold, windows = candidate.fold, get_windows(candidate.fold, candidate.fold.test)
        offsets = draw_offsets(windows.shape, fold.train.source.parts, np.random.default_rng(5))
        residuals = candidate.predictor.compute_residuals(shift_windows(windows, offsets))
        return (
            np.square(shift_windows(residuals, -offsets)) @ fold.derive(OwnPast.from_fold).weights
        )

    def _test_gain(self, scale: FittedScale) -> tuple[Estimate, NullTest | None]:
        """The collective gain on all test pairs, and its test against a gain of 0.

        A nonlinear model can also gain by the channels' own dynamics. It does so on shifted
        windows too, so any gain on those is subtracted. Each surrogate then gives the gain in
        each block a random sign.
        """
        trainer, candidates = self.search.trainer, scale.candidates
        errors, own_errors = np.hstack(trainer.map(lambda c: c.test_errors, candidates))
        uncoupled_errors = np.hstack(trainer.map(self._measure_uncoupled_errors, candidates))
        baseline, own_error = min(own_errors, uncoupled_errors, key=np.mean), own_errors.mean()
        blocks = np.array_split(baseline - errors, min(GAIN_BLOCKS, len(errors)))
        gains = np.array([compute_gain(own_error - block.mean(), own_error) for block in blocks])
        gain = Estimate.from_groups(gains, np.ones(len(gains)))
        if not self.surrogate_count:
            return gain, None
        signs = np.random.default_rng(5).choice([-1, 1], (self.surrogate_count, len(gains)))
        return gain, NullTest(gain.value, signs @ gains / len(gains))

    def measure_finding(
        self, macro: FittedScale, micro: FittedScale, tested: FittedScale | None
    ) -> Finding:
        """ΔJ of `macro`, and the gain of `tested` if it is given."""
        self.search.trainer.map(
            lambda c: c.test.information, {*macro.candidates, *micro.candidates}
        )
        confidence, information = self.search.config.scan.confidence, micro.test_information
        delta_j = estimate_delta_j(
            information if macro is micro else macro.test_information, information, confidence
        )
        return Finding(delta_j, *self._test_gain(tested)) if tested else Finding(delta_j)

    def measure_without_drift(self, q: int, source: Trajectories) -> Finding:
        """The same models on `source`. Their regressions on the own past are fitted again."""
        search = self.search
        folds = [replace(fold.replace_source(source), kind="continuous") for fold in search.folds]
        macro, micro = (
            FittedScale(list(map(Candidate, search.fitted[scale].models, folds)))
            for scale in (q, search.p)
        )
        return self.measure_finding(macro, micro, macro)


def run_controls(search: ScaleSearch, q: int, is_simulated: bool) -> Evidence:
    """The evidence for emergence at the fitted scale q.

    A simulator has no null test unless `scan.surrogates` asks for one, and one with its own test
    trajectories has no drift. The offsets between runs are removed with it, unless the user or
    the runs' dynamics say that those are the state.
    """
    config, fold, fitted = search.config, search.folds[0], search.fitted
    scan, data, count = config.scan, fold.train.source, config.scan.surrogates
    if count is None:
        count = 0 if is_simulated else max(config.constants.file_surrogates, scan.min_surrogates)
    controls = _Controls(search, count)
    is_recording = fold.test.source is data
    can_regress = not fold.lattice and not any(each.is_wide for each in search.folds)
    tested = None
    if can_regress and (count or search.is_collective):
        tested = fitted[search.select_tested_scale(q)]
    evidence = Evidence(
        q,
        fold.p,
        controls.measure_finding(fitted[q], fitted[fold.p], tested),
        pair_count=sum(len(each.test) for each in search.folds),
        channel_count=fold.p // fold.site_count,
        is_predictable=search.is_predictable,
        has_coarse_graining=config.model.codec != "identity",
        has_gain=search.has_gain,
        keeps_collective_skill=search.is_collective
        and search.keeps_collective_skill(q, scan.skill_kept),
        lacks_controls=not can_regress and bool(count or is_recording),
    )

    def judge_evidence(case: Evidence) -> str:
        objection = find_objection(case, scan, config.constants)
        return objection.name if objection else "emergent"

    if (
        not is_recording
        or not can_regress
        or q == fold.p
        or judge_evidence(evidence) == "not_emergent"
    ):
        return evidence
    evolves = do_offsets_evolve(fitted[q].models[0], data, scan.alpha**2)

    def add_drift_control(keeps_offsets: bool) -> Evidence:
        source = remove_drift(data, keeps_offsets, is_common=evolves)
        return replace(evidence, without_drift=controls.measure_without_drift(q, source))

    controlled = add_drift_control(keeps_offsets := data.baselines_confirmed or evolves)
    if keeps_offsets or judge_evidence(controlled) != "not_emergent":
        return controlled
    with_offsets = add_drift_control(True)
    if judge_evidence(with_offsets) == "emergent":
        return replace(controlled, rests_on_offsets=True)
    return with_offsets
