"""Signed forward patterns, Cov(x, y) · Cov(y)⁻¹, of each held-out unit of a study."""

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.arrays import MAX_ATTRIBUTED_VARIABLES
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.search import ScaleSearch
from nisrun.analysis.study_units import StudyUnits
from nisrun.core.types import Array, Indices
from nisrun.models.base import MacroModel

ALIGNMENT_PAIRS = 10_000


def compute_forward_pattern(x: Array, y: Array) -> Array:
    """[q, p], the regression of the channels x [n, p] on the macro variables y [n, q]."""
    y = y - y.mean(0)
    return np.linalg.lstsq(y.T @ y, y.T @ x)[0]


def compute_alignment(y: Array, reference: Array) -> Array:
    """[q, q], the map of y [n, q] closest to `reference` [n, q] that has its covariance.

    This is the orthogonal Procrustes rotation between the whitened variables. Least squares is
    nearly singular if `y` lacks a direction of `reference`, and a pattern inverts the map.
    """
    basis, triangle = np.linalg.qr(y - y.mean(0))
    reference_basis, reference_triangle = np.linalg.qr(reference - reference.mean(0))
    left, _, right = np.linalg.svd(basis.T @ reference_basis)
    return np.linalg.lstsq(triangle, left @ right @ reference_triangle)[0]


def _compute_unit_patterns(
    units: StudyUnits, search: ScaleSearch, reference: MacroModel
) -> tuple[Indices, NDArray]:
    """The units that have a pattern, and their patterns [unit, variable, channel].

    A model's variables are defined only up to a linear map. Each fold's are mapped to those of
    `reference` by `compute_alignment` on its training frames, and scaled to variance 1 there.
    """
    patterns, scale = {}, search.folds[0].normalization.scale
    min_pairs = max(search.config.study.constants.min_pairs, 2 * reference.q)
    for model, fold in zip(search.fitted[reference.q].models, search.folds, strict=True):
        frames = fold.train.subsample(max(ALIGNMENT_PAIRS, 5 * model.q)).get_frames()
        y = model.encode(frames)
        alignment = compute_alignment(y, reference.encode(frames))
        alignment /= np.maximum((y @ alignment).std(0), 1e-12)
        for unit, pairs in units.iterate_units(fold.test):
            if len(pairs) >= min_pairs:
                x = pairs.get_frames()
                pattern = compute_forward_pattern(x / scale, model.encode(x) @ alignment)
                patterns[unit] = pattern[:MAX_ATTRIBUTED_VARIABLES].astype(np.float32)
    return np.array(list(patterns), np.int64), np.array(list(patterns.values()))


def _summarize_patterns(patterns: NDArray, clusters: Indices, confidence: float) -> Array:
    """[3, ...], the mean over clusters of `patterns` [unit, ...] and its Student interval."""
    from scipy.special import stdtrit  # scipy is slow to import

    summary = np.full((3, *patterns.shape[1:]), np.nan)
    means = np.array([patterns[clusters == each].mean(0) for each in np.unique(clusters)])
    if len(means):
        summary[0] = means.mean(0)
    if len(means) > 1:
        quantile = stdtrit(len(means) - 1, (1 + confidence) / 2)
        half_width = quantile * means.std(0, ddof=1) / np.sqrt(len(means))
        summary[1:] = summary[0] - half_width, summary[0] + half_width
    return summary


def add_patterns(
    result: AnalysisResult, units: StudyUnits, search: ScaleSearch, reference: MacroModel
) -> None:
    """Add the arrays `study_patterns/*`, and the table `network_patterns` if there are networks.

    `overall` is [3, variable, channel] and `by_condition` [condition, 3, variable, channel], with
    the mean and the two ends of its interval along the axis of size 3.
    """
    indices, patterns = _compute_unit_patterns(units, search, reference)
    if not len(indices):
        return
    names, confidence = units.design.condition_names, search.config.scan.confidence
    clusters, conditions = units.clusters[indices], units.conditions[indices]

    def summarize_conditions(values: NDArray) -> Array:
        masks = (conditions == index for index in range(len(names)))
        return np.stack([_summarize_patterns(values[m], clusters[m], confidence) for m in masks])

    result.arrays["study_patterns/overall"] = _summarize_patterns(patterns, clusters, confidence)
    result.arrays["study_patterns/by_condition"] = summarize_conditions(patterns)
    if networks := list(dict.fromkeys(units.data.channel_groups)):
        membership = np.array(units.data.channel_groups)[:, None] == np.array(networks)
        summary = summarize_conditions(patterns @ (membership / membership.sum(0)))
        result.tables["network_patterns"] = [
            {"condition": names[c], "variable": f"y{v + 1}", "network": networks[n]}
            | dict(zip(("pattern", "ci_low", "ci_high"), summary[c, :, v, n].tolist(), strict=True))
            for c, v, n in np.ndindex(len(names), patterns.shape[1], len(networks))
        ]
