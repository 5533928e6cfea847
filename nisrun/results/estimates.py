"""The results that carry an interval: of a scan, a contrast, a study or a macro variable."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nisrun.core.types import Row
from nisrun.results.base import Result
from nisrun.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Result):
    """The verdict on the best scale.

    Attributes:
        verdict: `emergent`, `not_emergent` or `inconclusive`.
        reason: One sentence.
        best_lag, history: The frames in one step, and the past frames that predictors saw.
        delta_j, ci_low, ci_high: ΔJ at `best_q` and its interval, in nats per dimension.
        p_value: Against surrogates with uncoupled channels.
        details: The whole row of /verdict.
        scales: A row for each scale, as in /summary.
        subjects: ΔJ on each held-out subject or time block.
        fit: The model at `best_q`.
    """

    verdict: str
    reason: str
    best_q: int
    best_lag: int
    history: int
    delta_j: float
    ci_low: float
    ci_high: float
    p_value: float
    details: Row = field(repr=False)
    scales: "pd.DataFrame" = field(repr=False)
    subjects: "pd.DataFrame" = field(repr=False)
    fit: Fit = field(repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Contrast(Result):
    """ΔJ of the first condition minus that of the second, at the common scale `q`.

    Attributes:
        differs: Whether the interval excludes 0.
        difference, ci_low, ci_high: In nats per dimension.
        paired: Whether the subjects were paired.
        scales: A row for each condition and scale, as in /summary.
        subjects: ΔJ of each subject or time block.
    """

    differs: bool
    reason: str
    q: int
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    paired: bool
    scales: "pd.DataFrame" = field(repr=False)
    subjects: "pd.DataFrame" = field(repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Study(Result):
    """The recordings of a design, at the common `q`, `lag` and `history`.

    Attributes:
        reason: A summary of the effects.
        recordings: The held-out values of each recording, as in /recordings.
        conditions: The mean of each measure in each condition.
        effects: First minus second, for each measure and pair of conditions, as in /effects.
        reliability: Of each condition that subjects have more than once; else empty.
        fit: The first fold's model, whose macro variables the patterns describe.
    """

    reason: str
    q: int
    lag: int
    history: int
    recordings: "pd.DataFrame" = field(repr=False)
    conditions: "pd.DataFrame" = field(repr=False)
    effects: "pd.DataFrame" = field(repr=False)
    reliability: "pd.DataFrame" = field(repr=False)
    fit: Fit = field(repr=False)

    @property
    def condition_patterns(self) -> "pd.DataFrame":
        """`pattern`, `ci_low` and `ci_high` by condition, variable and channel; empty at q = p.

        A pattern is the channel's change, in standard deviations, per deviation of the variable.
        """
        import pandas as pd

        record, columns = self._record.get_record(), ["pattern", "ci_low", "ci_high"]
        labels = ["condition", "variable", "channel"]
        if (values := record.arrays.get("study_patterns/by_condition")) is None:
            return pd.DataFrame(columns=[*labels, *columns])
        variables = [f"y{k + 1}" for k in range(values.shape[2])]
        index = pd.MultiIndex.from_product(
            [list(self.conditions.condition.unique()), variables, record.texts["channels"]],
            names=labels,
        )
        return pd.DataFrame(
            values.transpose(0, 2, 3, 1).reshape(-1, 3), index, columns
        ).reset_index()


@dataclass(frozen=True, eq=False, kw_only=True)
class MacroScore(Result):
    """The measures of a macro variable that the user supplied.

    Attributes:
        j, j_micro, delta_j, ci_low, ci_high: In nats per dimension; the interval is of ΔJ.
        psi: Rosas' Ψ in nats.
        skill_kept: The share of the micro skill that a regression on the variable reaches.
        summary: The whole row of measures.
        subjects: ΔJ on each held-out subject or time block.
    """

    q: int
    j: float
    j_micro: float
    delta_j: float
    ci_low: float
    ci_high: float
    psi: float
    skill_kept: float
    summary: Row = field(repr=False)
    subjects: "pd.DataFrame" = field(repr=False)
