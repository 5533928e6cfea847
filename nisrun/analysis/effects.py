"""The group statistics of a study: condition means, effects and retest reliability."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.study_units import StudyUnits
from nisrun.analysis.unit_values import EXCESS_SUFFIX, SURROGATE_SUFFIX, UnitValues
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Array, Row
from nisrun.data.design import Design
from nisrun.stats.group_tests import (
    RepeatedMeasuresFit,
    adjust_p_values,
    encode_covariate,
    estimate_icc,
    is_estimable,
)
from nisrun.stats.intervals import Estimate

MIN_CORRELATED_SUBJECTS = 3
EFFECT_COLUMNS = (
    *("difference", "ci_low", "ci_high", "effect_size", "p_value", "p_adjusted"),
    *("surrogate_difference", "excess", "excess_ci_low", "excess_ci_high", "excess_p_adjusted"),
    *("survives", "partial_difference", "partial_p_adjusted", "correlation"),
)


def label_time_steps(design: Design, tolerance: float) -> tuple[str, ...]:
    """[recording], a label that nearly equal time steps share; empty if all share one."""
    labels, level = {}, 0.0
    for step in sorted({step for step in design.time_steps if step > 0}):
        level = step if step > (1 + tolerance) * level else level
        labels[step] = f"{level:g}"
    levels = tuple(labels.get(step, "unknown") for step in design.time_steps)
    return levels if len(set(labels.values())) > 1 else ()


def describe_estimate(estimate: Estimate | None, name: str, confidence: float) -> Row:
    """The columns `name`, `ci_low` and `ci_high`; NaN without an `estimate`."""
    low, high = estimate.get_interval(confidence) if estimate else (np.nan, np.nan)
    return {name: estimate.value if estimate else np.nan, "ci_low": low, "ci_high": high}


def _correlate_values(first: dict[int, float], second: dict[int, float]) -> float:
    """Pearson's r over the keys that both have."""
    pairs = np.array([(value, second[key]) for key, value in first.items() if key in second])
    if len(pairs) < MIN_CORRELATED_SUBJECTS or not pairs.std(0).all():
        return np.nan
    return float(np.corrcoef(pairs.T)[0, 1])


@dataclass(frozen=True)
class GroupModel:
    """The linear model of the units' values: a mean for each condition, and the covariates."""

    units: StudyUnits
    values: UnitValues
    config: AnalysisConfig

    @cached_property
    def covariates(self) -> dict[str, Array]:
        """The columns [unit, k] that are adjusted for. Differing time steps always are."""
        units, design = self.units, self.units.design
        covariates = dict(design.covariates)
        if levels := label_time_steps(design, self.config.study.constants.time_step_tolerance):
            covariates["time_step"] = levels
        is_crossed = len(set(zip(design.subjects, design.conditions, strict=True))) > max(
            len(set(design.subjects)), len(design.condition_names)
        )
        if units.is_block.all() and design.is_paired and is_crossed:
            covariates["subject"] = design.subjects
        return {name: encode_covariate(each)[units.recordings] for name, each in covariates.items()}

    @cached_property
    def _indicators(self) -> Array:
        return np.eye(len(self.units.design.condition_names))[self.units.conditions]

    def _fit_values(self, values: Array, covariates: Iterable[Array]) -> RepeatedMeasuresFit:
        is_valid, design = np.isfinite(values), np.hstack([self._indicators, *covariates])
        clusters = self.units.clusters[is_valid]
        return RepeatedMeasuresFit.from_values(values[is_valid], design[is_valid], clusters)

    def _estimate_contrasts(
        self, values: Array, contrasts: list[Array], covariates: Iterable[Array]
    ) -> list[Estimate | None]:
        """Each of `contrasts` [condition], from the units that have one of `values` [unit]."""
        if not np.isfinite(values).any():
            return [None] * len(contrasts)
        fit = self._fit_values(values, covariates)
        padding = np.zeros(len(fit.coefficients) - self._indicators.shape[1])
        folds = self.values.folds[np.isfinite(values)]
        return [fit.estimate_contrast(np.r_[each, padding], folds) for each in contrasts]

    def estimate_means(self, values: Array) -> list[Estimate | None]:
        """[condition], not adjusted for covariates."""
        return self._estimate_contrasts(values, list(np.eye(self._indicators.shape[1])), ())

    def _explain_missing_effect(self, contrast: Array, is_valid: NDArray[np.bool_]) -> str:
        """Why the design cannot separate two conditions; empty if it can."""
        factors = dict(self.covariates)
        if self.units.design.sites:
            factors["site"] = encode_covariate(self.units.design.sites)[self.units.recordings]

        def is_confounded(*columns: Array) -> bool:
            design = np.hstack([self._indicators, *columns])[is_valid]
            return not is_estimable(design, np.pad(contrast, (0, design.shape[1] - len(contrast))))

        if is_confounded():
            return "Not estimable: a condition has no value."
        if not is_confounded(*factors.values()):
            return ""
        names = [name for name, columns in factors.items() if is_confounded(columns)]
        return f"Not estimable: condition is confounded with {' and '.join(names or factors)}."

    def _average_by_cluster(self, values: Array, condition: int) -> dict[int, float]:
        mask = (self.units.conditions == condition) & np.isfinite(values)
        clusters, index = np.unique(self.units.clusters[mask], return_inverse=True)
        means = np.bincount(index, values[mask]) / np.bincount(index)
        return dict(zip(clusters.tolist(), means.tolist(), strict=True))

    def _compute_deviation(self, values: Array, contrast: Array) -> float:
        """The root mean of the two conditions' variances, less what the covariates explain."""
        residuals = self._fit_values(values, self.covariates.values()).residuals
        conditions = self.units.conditions[np.isfinite(values)]
        variances = [residuals[conditions == k].var(ddof=1) for k in np.flatnonzero(contrast)]
        return float(np.sqrt(np.mean(variances)))

    def _create_measure_rows(self, measure: str) -> list[Row]:
        """A row for each pair of conditions, whose p-values are not yet corrected."""
        names, confidence = self.units.design.condition_names, self.config.scan.confidence
        values, identity = self.values.columns[measure], np.eye(len(names))
        null, excesses = (
            self.values.columns.get(measure + suffix, values * np.nan)
            for suffix in (SURROGATE_SUFFIX, EXCESS_SUFFIX)
        )
        pairs = list(combinations(range(len(names)), 2))
        contrasts = [identity[a] - identity[b] for a, b in pairs]
        covariates = list(self.covariates.values())
        autocorrelation = encode_covariate(np.nan_to_num(self.values.columns["autocorrelation"]))
        estimates = (
            self._estimate_contrasts(values, contrasts, covariates),
            self._estimate_contrasts(null, contrasts, covariates),
            self._estimate_contrasts(excesses, contrasts, covariates),
            self._estimate_contrasts(values, contrasts, [*covariates, autocorrelation]),
        )
        rows: list[Row] = []
        for (a, b), contrast, effect, surrogate, excess, partial in zip(
            pairs, contrasts, *estimates, strict=True
        ):
            note = self._explain_missing_effect(contrast, np.isfinite(values))
            if not note and not np.ptp(values[np.isfinite(values)]):
                cause = "at q = p, ΔJ is 0" if measure == "delta_j" else "the measure is constant"
                note = f"Not estimable: {cause}."
            elif not (note or effect):
                note = "Not estimable: it rests on a single subject."
            row: Row = {"measure": measure, "first": names[a], "second": names[b]}
            row |= dict.fromkeys(EFFECT_COLUMNS, np.nan) | {"note": note}
            rows.append(row)
            if note or not effect:
                continue
            deviation = self._compute_deviation(values, contrast)
            row |= describe_estimate(effect, "difference", confidence) | {
                "effect_size": effect.value / deviation if deviation > 0 else np.nan,
                "p_value": effect.p_value,
                "p_adjusted": effect.p_value,
                "correlation": _correlate_values(
                    *(self._average_by_cluster(values, k) for k in (a, b))
                ),
            }
            if surrogate and excess:
                row["excess_ci_low"], row["excess_ci_high"] = excess.get_interval(confidence)
                row["surrogate_difference"] = surrogate.value
                row["excess"], row["excess_p_adjusted"] = excess.value, excess.p_value
            if partial:
                row["partial_difference"], row["partial_p_adjusted"] = (
                    partial.value,
                    partial.p_value,
                )
        return rows

    def create_effect_rows(self) -> list[Row]:
        """The table `effects`, corrected across all measures and pairs of conditions.

        An effect survives if it is significant, and so is its excess over the surrogates' effect
        without each run's slow trend, in the same direction.
        """
        rows = [row for each in self.values.measures for row in self._create_measure_rows(each)]
        for name in ("p_adjusted", "excess_p_adjusted", "partial_p_adjusted"):
            for row, p in zip(rows, adjust_p_values([row[name] for row in rows]), strict=True):
                row[name] = float(p)
        for row in rows:
            if not np.isnan(excess_p := row["excess_p_adjusted"]):
                is_significant = max(row["p_adjusted"], excess_p) <= self.config.scan.alpha
                row["survives"] = float(is_significant and row["difference"] * row["excess"] > 0)
        return rows

    def create_condition_rows(self) -> list[Row]:
        """The table `conditions`: each one's mean of each measure, and of the autocorrelation."""
        units, rows = self.units, []
        for measure in (*self.values.measures, "autocorrelation"):
            values = self.values.columns[measure]
            null = self.values.columns.get(measure + SURROGATE_SUFFIX, values * np.nan)
            means, null_means = self.estimate_means(values), self.estimate_means(null)
            for index, name in enumerate(units.design.condition_names):
                mask = (units.conditions == index) & np.isfinite(values)
                recordings, null_mean = np.unique(units.recordings[mask]), null_means[index]
                row = {"measure": measure, "condition": name, "recordings": len(recordings)}
                row["subjects"] = len({units.design.subjects[k] for k in recordings})
                row |= describe_estimate(means[index], "mean", self.config.scan.confidence)
                if mask.any() and not means[index]:
                    row["mean"] = float(values[mask].mean())
                rows.append(row | {"surrogate_mean": null_mean.value if null_mean else np.nan})
        return rows

    def create_reliability_rows(self) -> list[Row]:
        """The table `reliability`, of each condition that several subjects have more than once."""
        units, rows = self.units, []
        for measure in self.values.measures:
            values = self.values.columns[measure]
            for index, name in enumerate(units.design.condition_names):
                mask = (units.conditions == index) & np.isfinite(values)
                clusters, own = units.clusters[mask], values[mask]
                repeated = np.flatnonzero(np.bincount(clusters) > 1).tolist()
                if len(repeated) < MIN_CORRELATED_SUBJECTS or not np.ptp(own):
                    continue
                icc, low, high = estimate_icc(own, clusters, self.config.scan.confidence)
                sessions = ({c: own[clusters == c][k] for c in repeated} for k in (0, 1))
                rows.append(
                    {"measure": measure, "condition": name, "subjects": len(repeated)}
                    | {"icc": icc, "ci_low": low, "ci_high": high}
                    | {"correlation": _correlate_values(*sessions)}
                )
        return rows
