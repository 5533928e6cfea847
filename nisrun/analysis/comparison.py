"""The optional measures that `measures.compare` names, each with an interval and a null test.

A measure of the learned variables is evaluated on each fold's held-out pairs, and tested with the
frozen model on surrogates of those pairs. A model-free measure is evaluated once, on all pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nisrun.analysis.comparison_null import (
    compute_p_value,
    create_test_surrogate,
    extract_pairs,
    truncate_pairs,
)
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.rows import FoldScores, average_scores
from nisrun.core.columns import COLUMNS, Column
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Indices, Row
from nisrun.data.folds import is_split_by_subject
from nisrun.data.pairs import MAX_SAMPLE_VALUES, LaggedPairs, create_pairs, get_frame_subjects
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    convert_errors_to_notes,
    select_measures,
)
from nisrun.preprocessing.baselines import MIN_RUN_FRAMES
from nisrun.stats.intervals import Estimate

RANDOM_STREAM = 18


@dataclass
class _Comparison:
    """One measure on the data, and on what its interval and test need. Lists are by fold."""

    family: str
    measure: Measure
    results: list[MeasureResult] = field(default_factory=list)
    scores: list[FoldScores] = field(default_factory=list)
    jackknife: list[Row] = field(default_factory=list)
    tested: list[Row] = field(default_factory=list)
    surrogates: list[list[Row]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def evaluate(self, inputs: MeasureInput) -> MeasureResult:
        return convert_errors_to_notes(self.measure.evaluate)(inputs)


def _get_surrogate_count(config: AnalysisConfig) -> int:
    """`scan.surrogates`; where it is null, none for a job with a simulator's `target`."""
    if config.scan.surrogates is not None:
        return config.scan.surrogates
    is_simulated, count = getattr(config, "target", None), config.measures.constants.surrogate_count
    return max(count, config.scan.min_surrogates) if count and not is_simulated else 0


def replace_pairs(inputs: MeasureInput, pairs: LaggedPairs) -> MeasureInput:
    """The same models on `pairs`. A discrete fold lists its states, so it gets them too."""
    fold = inputs.macro.fold
    fold = fold if fold.kind == "continuous" else replace(fold, test=pairs)
    macro, micro = (Evaluation(each.model, fold, pairs) for each in (inputs.macro, inputs.micro))
    return replace(inputs, macro=macro, micro=micro)


def _create_all_pairs_input(inputs: MeasureInput) -> MeasureInput:
    pairs = inputs.macro.fold.train
    subjects = get_frame_subjects(pairs.source)
    groups = subjects if is_split_by_subject(pairs.source) else np.zeros_like(subjects)
    return replace_pairs(inputs, create_pairs(pairs.source, groups, pairs.lag))


def _assign_jackknife_blocks(pairs: LaggedPairs, block_count: int) -> Indices:
    """[pair], blocks of whole groups; of consecutive pairs if there is only one group."""
    ids, index = np.unique(pairs.group_ids, return_inverse=True)
    if len(ids) == 1:
        return np.arange(len(pairs)) * block_count // len(pairs)
    return index * min(block_count, len(ids)) // len(ids)


def _run_jackknife(comparisons: list[_Comparison], inputs: MeasureInput) -> None:
    """Evaluate the measures with each block of pairs deleted in turn."""
    pairs = inputs.macro.all_pairs
    blocks = _assign_jackknife_blocks(pairs, inputs.constants.jackknife_blocks)
    for block in np.unique(blocks):
        subset = replace_pairs(inputs, pairs.select(blocks != block))
        for each in comparisons:
            each.jackknife.append(each.evaluate(subset).values)


def _run_surrogates(
    comparisons: list[_Comparison], folds: Sequence[MeasureInput], surrogate_count: int
) -> None:
    """Divide the surrogates among the folds. All measures share each surrogate."""
    rngs = np.random.default_rng([folds[0].config.seed, RANDOM_STREAM]).spawn(surrogate_count)
    for index, inputs in enumerate(folds[:surrogate_count]):
        fold, all_pairs = inputs.macro.fold, inputs.macro.all_pairs
        max_count = max(MAX_SAMPLE_VALUES // fold.p, 20 * fold.p)
        pairs = extract_pairs(truncate_pairs(all_pairs, max_count, MIN_RUN_FRAMES))
        observed = replace_pairs(inputs, pairs)
        for each in comparisons:
            each.tested.append(each.evaluate(observed).values)
            each.surrogates.append([])
            if len(pairs) < len(all_pairs) and not index:
                each.notes.append(f"Tested on {len(pairs):,} of {len(all_pairs):,} pairs.")
        for rng in rngs[index :: len(folds)]:
            min_count = inputs.constants.min_flipped_trajectories
            surrogate = replace_pairs(
                inputs, create_test_surrogate(pairs, fold.kind, rng, min_count)
            )
            for each in comparisons:
                each.surrogates[-1].append(each.evaluate(surrogate).values)


def _run_comparisons(comparisons: list[_Comparison], folds: Sequence[MeasureInput]) -> None:
    for inputs in folds:
        for each in comparisons:
            each.results.append(result := each.evaluate(inputs))
            pair_count = len(inputs.macro.all_pairs)
            each.scores.append(FoldScores(result.values, dict(result.by_group), pair_count))
        inputs.macro.release_states()
    applicable = [each for each in comparisons if all(result.values for result in each.results)]
    ungrouped = [c for c in applicable if set(c.scores[0].values) - set(c.scores[0].by_group)]
    if ungrouped and len(folds) == 1:
        _run_jackknife(ungrouped, folds[0])
    if applicable and (surrogate_count := _get_surrogate_count(folds[0].config)):
        _run_surrogates(applicable, folds, surrogate_count)


def _get_values(rows: Sequence[Row], name: str) -> list[float]:
    return [float(row.get(name, np.nan)) for row in rows]


def _estimate_interval(
    comparison: _Comparison, name: str, value: float, confidence: float
) -> tuple[float, float]:
    """From the measure's values by group; else from the folds; else from the jackknife."""
    scores = comparison.scores
    if all(name in each.by_group for each in scores):
        groups = [each.by_group[name] for each in scores]
        estimate = Estimate.from_folds(
            np.concatenate([each.values for each in groups]),
            np.concatenate([each.pair_counts for each in groups]),
            np.repeat(np.arange(len(groups)), [len(each.values) for each in groups]),
            confidence,
        )
    elif len(scores) > 1:
        values = np.array(_get_values([each.values for each in scores], name))
        estimate = Estimate.from_groups(values, np.array([each.pair_count for each in scores]))
    else:
        degrees = len(comparison.jackknife) - 1
        variance = degrees * np.var(_get_values(comparison.jackknife, name))
        estimate = Estimate(value, float(np.sqrt(variance)), degrees)
    return estimate.get_interval(confidence)


def _create_value_row(comparison: _Comparison, name: str, value: float, confidence: float) -> Row:
    interpretation = comparison.measure.interpretations.get(name, Interpretation())
    notes = [comparison.results[0].note, *comparison.notes]
    row: Row = {"value": value, "alternative": interpretation.alternative}
    row["ci_low"], row["ci_high"] = _estimate_interval(comparison, name, value, confidence)
    if np.isnan(value):
        notes.append("The estimator gave no value.")
    elif np.isnan(row["ci_low"]):
        notes.append("No interval: the measure has no value on a subset of the pairs.")
    if comparison.tested and not np.isnan(value):
        observed = _get_values(comparison.tested, name)
        surrogates = [_get_values(rows, name) for rows in comparison.surrogates]
        if np.isfinite(np.concatenate([observed, *surrogates])).all():
            weights = [each.pair_count for each in comparison.scores[: len(surrogates)]]
            row["null_mean"] = float(np.average(list(map(np.mean, surrogates)), weights=weights))
            row["p_value"] = compute_p_value(observed, surrogates, interpretation.alternative)
        else:
            notes.append("No test: the measure has no value on some surrogates.")
    return row | {"note": " ".join(filter(None, notes))}


def _complete_row(comparison: _Comparison, name: str, row: Row) -> Row:
    column = COLUMNS.get(name, Column(name, name))
    return {
        "measure": name,
        **dict.fromkeys(("value", "ci_low", "ci_high", "null_mean", "p_value"), np.nan),
        "unit": column.unit,
        "note": "",
        "family": comparison.family,
        "alternative": "",
        "description": comparison.measure.interpretations.get(name, Interpretation()).description,
    } | row


def _add_rows(result: AnalysisResult, comparison: _Comparison, confidence: float) -> None:
    rows, columns = result.tables.setdefault("measures", []), comparison.measure.columns
    if failures := [each for each in comparison.results if not each.values]:
        name = columns[0].name if columns else comparison.family
        note = failures[0].note or "The measure returned no values."
        rows.append(_complete_row(comparison, name, {"note": note}))
        return
    values = average_scores(comparison.scores)
    result.rows[0] |= values
    result.arrays |= comparison.results[0].arrays
    for name, value in values.items():
        row = _create_value_row(comparison, name, float(value), confidence)
        rows.append(_complete_row(comparison, name, row))


def add_compared_measures(result: AnalysisResult, folds: Sequence[MeasureInput]) -> None:
    """Add their values to the first row, and a row for each value to the table `measures`.

    A measure that does not apply, or that raises, gets one row with the reason in `note`.
    """
    config = folds[0].config
    comparisons = [
        _Comparison(measure.name, part)
        for measure in select_measures("optional", config.measures.compare)
        for part in measure.parts or [measure]
    ]
    if learned := [each for each in comparisons if not each.measure.is_model_free]:
        _run_comparisons(learned, folds)
    if model_free := [each for each in comparisons if each.measure.is_model_free]:
        _run_comparisons(model_free, [_create_all_pairs_input(folds[0])])
    for comparison in comparisons:
        _add_rows(result, comparison, config.scan.confidence)
