"""ΔJ through time, from one frozen model for each run, and a test for change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.within import Scorers, create_scorers, score_pairs
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Indices, Row
from nisrun.data.design import Design
from nisrun.data.pairs import LaggedPairs, create_pairs, get_frame_subjects
from nisrun.data.trajectories import Trajectories
from nisrun.measures.transitions import has_exact_states
from nisrun.preprocessing.baselines import get_frame_runs
from nisrun.stats.canonical import JACKKNIFE_BLOCKS
from nisrun.stats.change_points import compute_change_p_value, compute_min_p_value, locate_change
from nisrun.stats.group_tests import adjust_p_values
from nisrun.stats.intervals import Estimate

RANDOM_STREAM = 19
MAX_WINDOWS = 100_000


@dataclass(frozen=True)
class _Run:
    """The pairs of one run. `starts` [pair] is the time of each one's earliest frame."""

    labels: Row
    pairs: LaggedPairs
    starts: Indices
    first_frame: int
    stop_frame: int


def _get_frame_times(data: Trajectories) -> Indices:
    """[frame], the row in the source, so that gaps count; else the index in the run."""
    runs = get_frame_runs(data)
    if data.rows is not None:
        steps = np.diff(data.rows)
        is_inside = np.diff(np.repeat(np.arange(len(data.lengths)), data.lengths)) == 0
        if (steps[is_inside] == 1).all() and (steps[np.diff(runs) == 0] > 0).all():
            return data.rows
    return np.arange(len(runs)) - np.searchsorted(runs, runs)


def check_windows(data: Trajectories, config: AnalysisConfig) -> None:
    """Refuse, before any fit, windows that no run can hold, or too many of them."""
    if not (length := config.window.length):
        return
    times, runs = _get_frame_times(data), get_frame_runs(data)
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    spans = np.maximum.reduceat(times, firsts) + 1 - times[firsts]
    if length > spans.max():
        raise DataError(f"window.length={length} exceeds the longest run, of {spans.max()} frames.")
    count = int(((spans - length) // config.window.step_frames + 1).clip(0).sum())
    if count > MAX_WINDOWS:
        raise DataError(f"{count:,} windows are more than {MAX_WINDOWS:,}: raise window.step.")


def _iterate_runs(pairs: LaggedPairs, history: int, design: Design | None) -> Iterator[_Run]:
    data = pairs.source
    times, frame_runs = _get_frame_times(data), get_frame_runs(data)
    pair_runs, ends = frame_runs[pairs.rows], np.cumsum(data.lengths)
    for run in np.unique(pair_runs).tolist():
        first, stop = np.searchsorted(frame_runs, [run, run + 1])
        trajectory = np.searchsorted(ends, first, "right")
        labels = {"subject": data.subject_names[data.subjects[trajectory]], "trajectory": run}
        if design and design.recording_indices is not None:
            recording = design.recording_indices[trajectory]
            labels |= {"condition": design.conditions[recording], "path": design.paths[recording]}
        own = pairs.select(np.arange(*np.searchsorted(pair_runs, [run, run + 1])))
        starts = times[own.rows] - own.lag * (history - 1)
        yield _Run(labels, own, starts, int(times[first]), int(times[stop - 1]) + 1)


def _fit_single_model(search: ScaleSearch, q: int, length: int) -> Scorers:
    """Scorers fitted on the same share of every window, for data without subjects to hold out.

    Their optimism on those frames is measured against the cross-validated models, and subtracted.
    """
    fold, divisor = search.folds[0], search.config.constants.validation_divisor
    data = fold.train.source
    pairs = create_pairs(data, get_frame_subjects(data), fold.lag).rescale(1, fold.history)
    validates = np.arange(len(pairs)) // max(length // divisor, 1) % divisor == 0
    validation = pairs.select(validates)
    whole = replace(fold, train=pairs.select(~validates), validation=validation, test=validation)
    single = type(search)([whole], search.config, search.trainer)
    single.fit_scales([q, single.p])
    scorers = create_scorers(single, q, 0)

    def compute_gaps(index: int) -> list[float]:
        pairs = search.folds[index].test
        held_out, own = (score_pairs(s, pairs) for s in (create_scorers(search, q, index), scorers))
        return [held_out[name] - own[name] for name in ("j", "j_micro")]

    gaps = np.mean(search.trainer.map(compute_gaps, range(len(search.folds))), axis=0)
    return [(evaluation, gap) for (evaluation, _), gap in zip(scorers, gaps, strict=True)]


def _score_windows(run: _Run, scorers: Scorers, config: AnalysisConfig) -> list[Row]:
    """A row for each window that has at least half of its pairs."""
    length, constants, rows = config.window.length or 0, config.study.constants, []
    capacity = length - run.pairs.lag * scorers[0][0].fold.history
    for start in range(run.first_frame, run.stop_frame - length + 1, config.window.step_frames):
        indices = np.arange(*np.searchsorted(run.starts, [start, start + capacity]))
        if len(indices) >= max(capacity / 2, constants.min_pairs):
            scores = score_pairs(scorers, run.pairs.select(indices))
            delta_j, error = scores.pop("delta_j"), scores.pop("standard_error")
            estimate = Estimate(delta_j, error, JACKKNIFE_BLOCKS - 1)
            low, high = estimate.get_interval(config.scan.confidence)
            row = {"start": start, "stop": start + length, "delta_j": delta_j}
            rows.append(run.labels | row | {"ci_low": low, "ci_high": high} | scores)
    return rows


def _test_change(
    run: _Run,
    windows: list[Row],
    scorers: Scorers,
    config: AnalysisConfig,
    count: int,
) -> Row:
    """Test on disjoint blocks, and locate on the windows. `count` runs share the correction."""
    constants, values = config.study.constants, np.array([row["delta_j"] for row in windows])
    row = run.labels | dict.fromkeys(("frame", "delta_j_before", "delta_j_after"), np.nan)
    block_count = min(constants.change_blocks, len(run.pairs) // constants.min_pairs)
    if compute_min_p_value(block_count) * count > config.scan.alpha or len(windows) < 2:
        return row | {"p_value": np.nan}
    blocks = np.array_split(np.arange(len(run.pairs)), block_count)
    macro, micro = (  # equally long blocks have equal biases
        np.array([evaluation.estimate_within_j(run.pairs.select(b), False)[0] for b in blocks])
        for evaluation, _ in scorers
    )
    series = np.argsort(np.argsort(macro - micro)) * 1.0  # ranks, since a short block has outliers
    rng = np.random.default_rng([config.seed, RANDOM_STREAM, run.labels["trajectory"]])
    permutation_count = max(constants.change_permutations, int(2 * count / config.scan.alpha))
    index = locate_change(values)
    return row | {
        "frame": (windows[index - 1]["start"] + windows[index]["stop"]) // 2,
        "delta_j_before": float(values[:index].mean()),
        "delta_j_after": float(values[index:].mean()),
        "p_value": compute_change_p_value(series, permutation_count, rng),
    }


def add_windows(
    result: AnalysisResult, search: ScaleSearch, q: int, is_held_out: bool, design: Design | None
) -> None:
    """Add the tables `windows` and `changes`, or a note that says why there are none.

    Args:
        is_held_out: Whether each run lies in one fold's test set, whose model then scores it.
    """
    config, fold = search.config, search.folds[0]
    length, data = config.window.length or 0, fold.train.source
    if q == search.p or has_exact_states(fold):
        cause = "at q = p, ΔJ is 0: give a smaller q" if q == search.p else "states are counted"
        result.notes.append(f"No windows were evaluated, since {cause}.")
        return
    if is_held_out:
        sets = [(each.test, create_scorers(search, q, k)) for k, each in enumerate(search.folds)]
    else:
        pairs = create_pairs(data, get_frame_subjects(data), fold.lag).rescale(1, fold.history)
        sets = [(pairs, _fit_single_model(search, q, length))]
    runs = [(run, own) for pairs, own in sets for run in _iterate_runs(pairs, fold.history, design)]
    runs.sort(key=lambda each: each[0].labels["trajectory"])
    windows = search.trainer.map(lambda each: _score_windows(*each, config), runs)
    scored = [(run, rows, own) for (run, own), rows in zip(runs, windows, strict=True) if rows]
    changes = search.trainer.map(lambda each: _test_change(*each, config, len(scored)), scored)
    for row, p in zip(changes, adjust_p_values([row["p_value"] for row in changes]), strict=True):
        row |= {
            "p_adjusted": float(p),
            "changed": p if np.isnan(p) else float(p <= config.scan.alpha),
        }
    if untested_count := sum(np.isnan(row["p_value"]) for row in changes):
        result.add_warning(
            f"{untested_count} of {len(changes)} runs are too short for a test of change that "
            f"could reach scan.alpha={config.scan.alpha:g}, so `changed` is missing."
        )
    result.tables["windows"] = [row | {"q": q} for rows in windows for row in rows]
    result.tables["changes"] = [row | {"q": q} for row in changes]
    if not scored:
        result.notes.append(
            f"No window of {length} frames has {config.study.constants.min_pairs} pairs at "
            f"lag={fold.lag} and history={fold.history}: raise window.length."
        )
