"""The interface of a measure, and the registry of measures."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nisrun import measures
from nisrun.core.columns import Column, check_column_names, register_columns
from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import NisrunError, SettingError, format_traceback
from nisrun.core.measure_constants import MeasureConstants
from nisrun.core.plugins import is_built_in
from nisrun.core.registry import Registry
from nisrun.core.types import Array, Indices, Row
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.evaluation import Evaluation
from nisrun.models.base import MacroModel


@dataclass(frozen=True)
class MeasureInput:
    """What a measure reads: the macro model and its micro baseline, on the same held-out pairs."""

    macro: Evaluation
    micro: Evaluation
    config: AnalysisConfig

    @property
    def model(self) -> MacroModel:
        """The macro model, with `encode`, `step`, `decode` and their Jacobians."""
        return self.macro.model

    @property
    def pairs(self) -> LaggedPairs:
        """The held-out pairs. `pairs.get_frames(0)` and `pairs.get_frames(1)` are [pair, p]."""
        return self.macro.pairs

    @property
    def constants(self) -> MeasureConstants:
        return self.config.measures.constants


@dataclass(frozen=True)
class GroupValues:
    """A measure's value on each subject or time block, from which its interval is computed.

    Attributes:
        group_ids, pair_counts, values: [group].
    """

    group_ids: Indices
    pair_counts: Indices
    values: Array

    @classmethod
    def from_pairs(cls, values: Array, group_ids: Indices) -> "GroupValues":
        """The mean of `values` [pair] in each of `group_ids` [pair]."""
        ids, index, counts = np.unique(group_ids, return_inverse=True, return_counts=True)
        return cls(ids, counts, np.bincount(index, values) / counts)


@dataclass(frozen=True)
class MeasureResult:
    """What a measure returns.

    Attributes:
        values: By column name. Empty if the measure does not apply.
        by_group: The same on each group, for columns that are means over pairs. Other columns
            get their interval from the folds, or from a jackknife.
        arrays: Stored with the job under these names.
        note: How the values were computed, or why there are none.
    """

    values: Row
    by_group: Mapping[str, GroupValues] = field(default_factory=dict)
    arrays: Mapping[str, NDArray] = field(default_factory=dict)
    note: str = ""


type Evaluator = Callable[[MeasureInput], MeasureResult]
type Alternative = Literal["greater", "less", "two-sided"]


@dataclass(frozen=True)
class Interpretation:
    """How to read one column of an optional measure.

    Attributes:
        description: One sentence for the report.
        alternative: The side of the surrogates' values on which the data count as significant.
    """

    description: str = ""
    alternative: Alternative = "two-sided"


@dataclass(frozen=True)
class Measure:
    """A function of a fitted model on held-out pairs.

    Attributes:
        name: What `measures.compare` calls it.
        columns: How the terminal and the report show its values.
        scope: `optional` runs where `measures.compare` names it, at the reported scale and on
            every fold. The others always run at every scale, on `every_fold` or the `first_fold`.
        interpretations: By column name.
        is_model_free: Whether it reads `inputs.macro.all_pairs` and no learned variable. It is
            then evaluated once on all pairs, and not on each fold's held-out pairs.
        parts: The measures that `evaluate` combines. Each is evaluated and tested on its own.
    """

    name: str
    evaluate: Evaluator
    columns: Sequence[Column] = ()
    scope: Literal["optional", "every_fold", "first_fold"] = "optional"
    interpretations: Mapping[str, Interpretation] = field(default_factory=dict)
    is_model_free: bool = False
    parts: Sequence["Measure"] = ()


def convert_errors_to_notes(evaluate: Evaluator) -> Evaluator:
    """`evaluate`, with each exception turned into a result that has a note and no values.

    A plugin's exception also raises a warning with its traceback.
    """

    @wraps(evaluate)
    def evaluate_or_explain(inputs: MeasureInput) -> MeasureResult:
        try:
            return evaluate(inputs)
        except NisrunError as error:
            return MeasureResult({}, note=str(error))
        except Exception as error:
            if not is_built_in(evaluate):
                warnings.warn(f"A measure failed.\n{format_traceback(error)}", RuntimeWarning, 1)
            return MeasureResult({}, note=f"Failed with {type(error).__name__}: {error}")

    return evaluate_or_explain


def combine_measures(name: str, *parts: Measure) -> Measure:
    """An optional measure with the columns of all `parts`."""

    def evaluate_parts(inputs: MeasureInput) -> MeasureResult:
        results = [part.evaluate(inputs) for part in parts]
        return MeasureResult(
            {key: value for result in results for key, value in result.values.items()},
            {key: value for result in results for key, value in result.by_group.items()},
            {key: value for result in results for key, value in result.arrays.items()},
            " ".join(dict.fromkeys(result.note for result in results if result.note)),
        )

    return Measure(
        name,
        evaluate_parts,
        [column for part in parts for column in part.columns],
        interpretations={k: v for part in parts for k, v in part.interpretations.items()},
        parts=parts,
    )


MEASURES: Registry[Measure] = Registry("measure")


def _import_built_in_measures() -> None:
    for module in iter_modules(measures.__path__):  # each one registers itself
        import_module(f"{measures.__name__}.{module.name}")


def _is_built_in_measure(measure: Measure) -> bool:
    return all(is_built_in(part.evaluate) for part in measure.parts or [measure])


def _protect_built_in_columns(measure: Measure) -> Measure:
    """A plugin's measure that raises if it returns a value for a built-in column."""

    @wraps(measure.evaluate)
    def evaluate_and_check(inputs: MeasureInput) -> MeasureResult:
        result = measure.evaluate(inputs)
        check_column_names(result.values)
        return result

    parts = [_protect_built_in_columns(part) for part in measure.parts]
    return replace(measure, evaluate=evaluate_and_check, parts=parts)


def register_measure(measure: Measure) -> Measure:
    """Make `measure` and its columns known to every analysis, and return it.

    A plugin's measure may take neither the name nor a column of a built-in one.
    """
    if _is_built_in_measure(measure):
        register_columns(*measure.columns, is_built_in=True)
        return MEASURES.register(measure.name, measure)
    _import_built_in_measures()
    if measure.name in MEASURES and _is_built_in_measure(MEASURES[measure.name]):
        raise SettingError(
            f"A plugin may not replace the built-in measure {measure.name}: rename it."
        )
    register_columns(*measure.columns)
    MEASURES.register(measure.name, _protect_built_in_columns(measure))
    return measure


def select_measures(scope: str, names: Iterable[str] = ("all",)) -> list[Measure]:
    """The measures of `scope` that are among `names`; the name `all` stands for each of them."""
    _import_built_in_measures()
    available: Registry[Measure] = Registry("measure in measures.compare")
    for measure in sorted(MEASURES.values(), key=lambda each: each.name):
        if measure.scope == scope:
            available.register(measure.name, measure)
    requested = [available.resolve(name) for name in dict.fromkeys(names) if name != "all"]
    return list(available.values()) if "all" in names else requested
