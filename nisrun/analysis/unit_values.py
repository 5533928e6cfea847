"""The held-out values of each unit of a study, on the data and on surrogates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nisrun.analysis.canonical_scores import compute_autocorrelation, create_scorers, score_pairs
from nisrun.analysis.comparison import replace_pairs
from nisrun.analysis.comparison_null import create_surrogate_pairs, extract_pairs
from nisrun.analysis.inputs import RowStore
from nisrun.analysis.planning import has_exact_states
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.study_units import StudyUnits
from nisrun.core.errors import DataError
from nisrun.core.types import Array, Indices, Row
from nisrun.data.folds import Fold, rescale_folds
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.effective_information import evaluate_information
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import Measure, MeasureInput, convert_errors_to_notes, select_measures

RANDOM_STREAM = 17
SURROGATE_SUFFIX = "_surrogate"


@dataclass(frozen=True)
class UnitValues:
    """Columns [unit], which are NaN where a unit has no value.

    Attributes:
        measures: The columns that are tested: `delta_j`, and those of the compared measures. The
            same on surrogates ends in SURROGATE_SUFFIX.
        folds: [division, unit], the fold that held each unit out.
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


@dataclass(frozen=True)
class _Division:
    """One division into folds. Its models are fitted only if a unit's row is not stored yet."""

    units: StudyUnits
    first: ScaleSearch
    q: int
    index: int

    @cached_property
    def folds(self) -> list[Fold]:
        if not self.index:
            return self.first.folds
        folds, fold = self.units.create_folds(self.first.config, self.index), self.first.folds[0]
        return rescale_folds(folds, fold.lag // folds[0].lag, fold.history)

    @cached_property
    def search(self) -> ScaleSearch:
        if not self.index:
            return self.first
        config = self.first.config
        linear = config.model_copy(update={"train": config.train.model_copy(update={"steps": 0})})
        search = type(self.first)(self.folds, linear, self.first.trainer)
        search.fit_scales([self.q, search.p])
        return search

    @cached_property
    def unit_pairs(self) -> dict[int, tuple[int, LaggedPairs]]:
        """The fold and the pairs of each unit that is long enough."""
        return {
            unit: (index, pairs)
            for index, fold in enumerate(self.folds)
            for unit, pairs in self.units.iterate_units(fold.test)
            if len(pairs) >= self.first.config.study.constants.min_pairs
        }

    @cached_property
    def segment_pairs(self) -> int:
        counts = np.array([len(pairs) for _, pairs in self.unit_pairs.values()])
        share = self.first.config.study.constants.min_segment_share
        return int(counts[counts >= share * np.median(counts)].min())

    @cached_property
    def compared_measures(self) -> list[Measure]:
        """They are slow, so only the first division evaluates them."""
        measures = select_measures(
            "optional", () if self.index else self.first.config.measures.compare
        )
        return [part for measure in measures for part in measure.parts or [measure]]

    def _evaluate_segments(self, index: int, pairs: LaggedPairs) -> tuple[Row, Row, list[str]]:
        """The counted J, the compared measures and their notes, as means over equal segments."""
        search, fold = self.search, self.folds[index]
        parts = self.compared_measures
        if not (parts or has_exact_states(fold)) or len(pairs) < self.segment_pairs:
            return {}, {}, []
        macro, micro = (
            Evaluation(search.fitted[q].models[index], fold, pairs) for q in (self.q, search.p)
        )
        counted, compared, notes = [], [], []
        for segment in _iterate_segments(pairs, self.segment_pairs):
            inputs = replace_pairs(MeasureInput(macro, micro, search.config), segment)
            counted.append(evaluate_information(inputs).values if has_exact_states(fold) else {})
            results = {p.name: convert_errors_to_notes(p.evaluate)(inputs) for p in parts}
            compared.append({k: v for each in results.values() for k, v in each.values.items()})
            notes += [f"{name}: {each.note}" for name, each in results.items() if not each.values]
        return _average_rows(counted), _average_rows(compared), notes

    def _evaluate_pairs(self, index: int, pairs: LaggedPairs) -> tuple[Row, Row, list[str]]:
        scores = score_pairs(create_scorers(self.search, self.q, index), pairs)
        counted, compared, notes = self._evaluate_segments(index, pairs)
        return {name: counted.get(name, value) for name, value in scores.items()}, compared, notes

    def evaluate_unit(self, unit: int) -> Row:
        """`values` by column, the names of the compared `measures` among them, and `notes`."""
        (index, pairs), config = self.unit_pairs[unit], self.first.config
        scores, compared, notes = self._evaluate_pairs(index, pairs)
        values = scores | compared
        if not self.index:
            values |= {"pairs": len(pairs), "autocorrelation": compute_autocorrelation(pairs)}
        if config.scan.surrogates != 0:
            rng = np.random.default_rng([config.seed, RANDOM_STREAM, self.index, unit])
            surrogate = _create_surrogate(pairs, self.folds[index], rng)
            null_scores, null_compared, _ = self._evaluate_pairs(index, surrogate)
            null = {"delta_j": null_scores["delta_j"]} | null_compared
            values |= {name + SURROGATE_SUFFIX: value for name, value in null.items()}
        return {"values": values, "measures": list(compared), "notes": notes}

    def collect_rows(self, store: RowStore | None) -> dict[int, Row]:
        keys = {unit: f"{self.index}/{unit}" for unit in self.unit_pairs}
        rows = {unit: row for unit, key in keys.items() if store and (row := store.get_row(key))}
        pending = [unit for unit in keys if unit not in rows]
        for index in {self.unit_pairs[unit][0] for unit in pending}:
            create_scorers(self.search, self.q, index)  # once, before the threads share them

        def evaluate_and_save(unit: int) -> Row:
            row = self.evaluate_unit(unit)
            if store:
                store.save_row(keys[unit], row)
            return row

        rows |= dict(zip(pending, self.first.trainer.map(evaluate_and_save, pending), strict=True))
        return dict(sorted(rows.items()))


def _count_divisions(search: ScaleSearch, q: int) -> int:
    """Only closed-form models are cheap enough to fit again."""
    models = [model for scale in (q, search.p) for model in search.fitted[scale].models]
    is_linear = all(model.is_linear for model in models) and not search.config.model.encoder
    is_closed_form = is_linear and search.constraint == "collective" and q < search.p
    return search.config.study.constants.repeats if is_closed_form else 1


def evaluate_units(
    units: StudyUnits, search: ScaleSearch, q: int, store: RowStore | None
) -> UnitValues:
    """Evaluate each unit with the models that held it out, averaged over divisions into folds."""
    division_count = _count_divisions(search, q)
    folds = np.zeros((division_count, len(units)), np.int64)
    samples: dict[str, Array] = {}
    measures, notes, segment_pairs = ["delta_j"], list[str](), 0
    for index in range(division_count):
        division = _Division(units, search, q, index)
        if not division.unit_pairs:
            raise DataError(
                f"No recording has {search.config.study.constants.min_pairs} pairs of frames at "
                f"lag={search.folds[0].lag} and history={search.folds[0].history}."
            )
        segment_pairs = segment_pairs or division.segment_pairs
        for unit, row in division.collect_rows(store).items():
            folds[index, unit] = division.unit_pairs[unit][0]
            measures, notes = measures + row["measures"], notes + row["notes"]
            for name, value in row["values"].items():
                if name not in samples:
                    samples[name] = np.full(folds.shape, np.nan)
                samples[name][index, unit] = value
    columns = {
        name: np.ma.masked_invalid(each).mean(0).filled(np.nan) for name, each in samples.items()
    }
    notes = [f"Values are missing for {note}" for note in dict.fromkeys(notes)]
    return UnitValues(columns, list(dict.fromkeys(measures)), folds, segment_pairs, notes)
