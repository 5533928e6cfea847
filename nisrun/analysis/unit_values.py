"""The held-out values of each unit of a study, on the data and on surrogates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nisrun.analysis.comparison import replace_pairs
from nisrun.analysis.comparison_null import create_surrogate_pairs, extract_pairs
from nisrun.analysis.inputs import RowStore
from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.analysis.study_units import StudyUnits
from nisrun.analysis.within import create_scorers, score_pairs
from nisrun.core.errors import DataError
from nisrun.core.types import Array, Indices, Row
from nisrun.data.folds import Fold
from nisrun.data.pairs import LaggedPairs
from nisrun.data.trajectories import Trajectories
from nisrun.measures.registry import Measure, MeasureInput, convert_errors_to_notes, select_measures
from nisrun.measures.transitions import has_exact_states
from nisrun.stats.canonical import jackknife_products, remove_length_bias

RANDOM_STREAM = 17
SURROGATE_SUFFIX, EXCESS_SUFFIX = "_surrogate", "_excess"


@dataclass(frozen=True)
class UnitValues:
    """Columns [unit], which are NaN where a unit has no value.

    Attributes:
        measures: The columns that are tested: `delta_j`, and those of the compared measures. The
            same on surrogates ends in SURROGATE_SUFFIX, and the excess of the drift-free data
            over their surrogates in EXCESS_SUFFIX.
        folds: [unit], the fold that held each unit out.
        segment_pairs: The length of the segments on which compared measures were evaluated.
    """

    columns: dict[str, Array]
    measures: list[str]
    folds: Indices
    segment_pairs: int
    notes: list[str]


def _create_surrogate(pairs: LaggedPairs, fold: Fold, rng: np.random.Generator) -> LaggedPairs:
    """A surrogate of one unit's frames, with the fold's history."""
    if fold.history == 1:
        return create_surrogate_pairs(extract_pairs(pairs), fold.kind, rng)
    shifts = pairs.lag * np.arange(fold.history)[:, None]
    rows = np.unique(pairs.rows - shifts)
    zeros = np.zeros_like(rows)
    extended = extract_pairs(LaggedPairs(pairs.source, pairs.lag, rows, zeros, zeros, zeros))
    return create_surrogate_pairs(extended, "continuous", rng).rescale(1, fold.history)


def _iterate_segments(pairs: LaggedPairs, length: int) -> Iterator[LaggedPairs]:
    """The fewest evenly spaced runs of `length` pairs that cover all of `pairs`."""
    for start in np.linspace(0, len(pairs) - length, -(-len(pairs) // length)).astype(int):
        yield pairs.select(np.arange(start, start + length))


def _average_rows(rows: list[Row]) -> Row:
    return {name: float(np.mean([row.get(name, np.nan) for row in rows])) for name in rows[0]}


def compute_autocorrelation(pairs: LaggedPairs) -> float:
    """The mean over channels of the correlation of x(t) and x(t + lag), free of the length."""
    products = jackknife_products(*(pairs.get_frames(t).astype(float) for t in (0, 1)))
    first, second, cross = np.moveaxis(products[:, 0], 1, 0)
    scale = np.sqrt(np.where(first * second > 0, first * second, np.inf))
    return float(remove_length_bias((cross / scale).mean(1)))


@dataclass(frozen=True)
class UnitEvaluator:
    """Evaluates each unit with the models that held it out.

    Attributes:
        drift_free: The frames without each run's slow trend; None for no controls.
        compares: Whether the measures of `measures.compare` are evaluated, which are slow.
    """

    units: StudyUnits
    fitter: ScaleFitter
    q: int
    drift_free: Trajectories | None
    compares: bool = True

    @cached_property
    def unit_pairs(self) -> dict[int, tuple[int, LaggedPairs]]:
        """The fold and the pairs of each unit that is long enough."""
        return {
            unit: (index, pairs)
            for index, fold in enumerate(self.fitter.folds)
            for unit, pairs in self.units.iterate_units(fold.test)
            if len(pairs) >= self.fitter.config.study.constants.min_pairs
        }

    @cached_property
    def _segment_pairs(self) -> int:
        counts = np.array([len(pairs) for _, pairs in self.unit_pairs.values()])
        share = self.fitter.config.study.constants.min_segment_share
        return int(counts[counts >= share * np.median(counts)].min())

    @cached_property
    def _within_pairs(self) -> float:
        """The median pair count of the condition with the shortest recordings."""
        counts = np.array([len(pairs) for _, pairs in self.unit_pairs.values()])
        conditions = self.units.conditions[list(self.unit_pairs)]
        return float(min(np.median(counts[conditions == k]) for k in np.unique(conditions)))

    def _split_pairs(self, pairs: LaggedPairs) -> list[LaggedPairs]:
        """Consecutive parts of about `_within_pairs` pairs.

        A mode that is slow beside a recording leaves a bias, which is then equal in all conditions.
        """
        count = max(round(len(pairs) / self._within_pairs), 1)
        return [pairs.select(part) for part in np.array_split(np.arange(len(pairs)), count)]

    def _score_within(self, index: int, pairs: LaggedPairs) -> Row:
        """The mean of `score_pairs` over the parts of `pairs`."""
        scorers = create_scorers(self.fitter, self.q, index)
        rows = [score_pairs(scorers, part) for part in self._split_pairs(pairs)]
        error = np.linalg.norm([row["standard_error"] for row in rows]) / len(rows)
        return _average_rows(rows) | {"standard_error": float(error)}

    @cached_property
    def _compared_measures(self) -> list[Measure]:
        names = self.fitter.config.measures.compare if self.compares else ()
        measures = select_measures("optional", names)
        return [part for measure in measures for part in measure.parts or [measure]]

    def _evaluate_segments(self, index: int, pairs: LaggedPairs) -> tuple[Row, Row, list[str]]:
        """The counted J, the compared measures and their notes, as means over equal segments."""
        fitter, parts = self.fitter, self._compared_measures
        is_counted = has_exact_states(fitter.folds[index])
        if not (parts or is_counted) or len(pairs) < self._segment_pairs:
            return {}, {}, []
        macro, micro = (fitter.fitted[q].candidates[index].test for q in (self.q, fitter.p))
        counted, compared, notes = [], [], []
        for segment in _iterate_segments(pairs, self._segment_pairs):
            inputs = replace_pairs(MeasureInput(macro, micro, fitter.config), segment)
            j, j_micro = (inputs.macro.j, inputs.micro.j) if is_counted else (0, 0)
            counted.append({"j": j, "j_micro": j_micro, "delta_j": j - j_micro})
            results = {p.name: convert_errors_to_notes(p.evaluate)(inputs) for p in parts}
            compared.append({k: v for each in results.values() for k, v in each.values.items()})
            notes += [f"{name}: {each.note}" for name, each in results.items() if not each.values]
        return _average_rows(counted) if is_counted else {}, _average_rows(compared), notes

    def _evaluate_pairs(self, index: int, pairs: LaggedPairs) -> tuple[Row, Row, list[str]]:
        counted, compared, notes = self._evaluate_segments(index, pairs)
        return (
            self._score_within(index, pairs) | counted,
            compared,
            notes,
        )

    def _measure_tested_values(self, index: int, pairs: LaggedPairs) -> Row:
        scores, compared, _ = self._evaluate_pairs(index, pairs)
        return {"delta_j": scores["delta_j"]} | compared

    def _evaluate_unit(self, unit: int) -> Row:
        """`values` by column, the names of the compared `measures` among them, and `notes`."""
        index, pairs = self.unit_pairs[unit]
        scores, compared, notes = self._evaluate_pairs(index, pairs)
        autocorrelation = np.mean(list(map(compute_autocorrelation, self._split_pairs(pairs))))
        values = scores | {"autocorrelation": float(autocorrelation)} | compared
        values["pairs"] = len(pairs)
        if self.drift_free:
            rng = np.random.default_rng([self.fitter.config.seed, RANDOM_STREAM, unit])
            fold, drift_free = self.fitter.folds[index], replace(pairs, source=self.drift_free)
            observed = self._measure_tested_values(index, drift_free)
            null = self._measure_tested_values(index, _create_surrogate(drift_free, fold, rng))
            for name, value in null.items():
                values[name + SURROGATE_SUFFIX] = value
                values[name + EXCESS_SUFFIX] = observed.get(name, np.nan) - value
        return {"values": values, "measures": list(compared), "notes": notes}

    def _collect_rows(self, store: RowStore | None) -> dict[int, Row]:
        keys = {unit: f"{self.fitter.folds[0].lag}/{unit}" for unit in self.unit_pairs}
        rows = {unit: row for unit, key in keys.items() if store and (row := store.get_row(key))}
        pending = [unit for unit in keys if unit not in rows]

        def evaluate_and_save(unit: int) -> Row:
            row = self._evaluate_unit(unit)
            if store:
                store.save_row(keys[unit], row)
            return row

        rows |= dict(zip(pending, self.fitter.trainer.map(evaluate_and_save, pending), strict=True))
        return dict(sorted(rows.items()))

    def evaluate_units(self, store: RowStore | None = None) -> UnitValues:
        """The values of all units. Those in `store` are not evaluated again."""
        fold, count = self.fitter.folds[0], len(self.units)
        if not self.unit_pairs:
            raise DataError(
                f"No recording has {self.fitter.config.study.constants.min_pairs} pairs of frames "
                f"at lag={fold.lag} and history={fold.history}."
            )
        columns: dict[str, Array] = {}
        folds, measures, notes = np.zeros(count, np.int64), ["delta_j"], list[str]()
        for unit, row in self._collect_rows(store).items():
            folds[unit] = self.unit_pairs[unit][0]
            measures, notes = measures + row["measures"], notes + row["notes"]
            for name, value in row["values"].items():
                columns.setdefault(name, np.full(count, np.nan))[unit] = value
        notes = [f"Values are missing for {note}" for note in dict.fromkeys(notes)]
        return UnitValues(columns, list(dict.fromkeys(measures)), folds, self._segment_pairs, notes)
