"""The regressions from lagged moments, against least squares on the samples, channel by channel."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.stats import poisson

from benchmarks.recordings import create_planted
from benchmarks.systems import sample_autoregressive
from nisrun.data.folds import create_folds
from nisrun.measures.collective_skill import LinearPredictor, ModelPredictor, get_windows
from nisrun.measures.evaluation import Evaluation
from nisrun.models.collective import CollectiveProblem
from nisrun.models.collective_models import (
    compute_macro_products,
    compute_micro_products,
    create_macro_model,
    create_micro_model,
)
from nisrun.models.lagged_moments import compute_moments
from nisrun.models.low_rank import LowRankMap
from nisrun.stats.canonical import compute_information
from nisrun.stats.losses import compute_channel_errors
from nisrun.stats.surrogates import draw_offsets, shift_windows
from support import create_trajectories


def create_problem(seed, lag, history, parts):
    rng = np.random.default_rng(seed)
    x = sample_autoregressive(rng, (6, 150, 6), 0.8) @ rng.standard_normal((6, 6)) + 5
    fold = create_folds(replace(create_trajectories(x), parts=np.array(parts)))[0]
    return CollectiveProblem.from_folds([fold.rescale(lag, history)])[0]


def fit_least_squares(regressors, target):
    design = np.c_[np.ones(len(target)), regressors]
    return target - design @ np.linalg.lstsq(design, target)[0]


PARTS = st.sampled_from([(0, 1, 2, 3, 4, 5), (0, 0, 1, 2, 1, 1)])


@given(seed=st.integers(0, 99), lag=st.integers(1, 3), history=st.integers(1, 3), parts=PARTS)
def test_coefficients_equal_least_squares_for_each_channel(seed, lag, history, parts):
    problem = create_problem(seed, lag, history, parts)
    fold, basis = problem.fold, np.random.default_rng(seed).standard_normal((6, 2))
    fit, windows = problem.fit_coefficients(basis), get_windows(fold, fold.train)
    z, n = fold.normalization.apply(windows), len(windows)
    own = [z[:, 1:, np.equal(parts, part)].reshape(n, -1) for part in parts]
    shared = (z[:, 1:] @ basis).reshape(n, -1)
    expected = np.transpose(
        [fit_least_squares(np.c_[own[k], shared], z[:, 0, k]) for k in range(6)]
    )
    np.testing.assert_allclose(
        LinearPredictor(problem, fit).compute_residuals(windows), expected, atol=1e-4
    )
    np.testing.assert_allclose(
        problem.compute_errors(fit, problem.train), expected.var(0), rtol=1e-5
    )
    own_residuals = ModelPredictor.from_model(fold, None).compute_residuals(windows)
    np.testing.assert_allclose(own_residuals.var(0), problem.own_errors, rtol=1e-5)
    held_out = LinearPredictor(problem, fit).compute_residuals(get_windows(fold, fold.validation))
    assert fit.error == pytest.approx(np.square(held_out).mean(0) @ problem.weights)

    predicted = next(create_micro_model(problem, fit).rollout(windows[:, 1:]))
    np.testing.assert_allclose(z[:, 0] - fold.normalization.apply(predicted), expected, atol=1e-4)
    macro = create_macro_model(problem, fit)
    residuals = macro.encode(windows[:, 0]) - macro.predict_macro(
        macro.encode_history(fold.train, history)
    )
    np.testing.assert_allclose(residuals, fit_least_squares(shared, z[:, 0] @ basis), atol=1e-4)


def test_basis_spans_planted_variables_despite_channel_memory():
    recording = create_planted(np.random.default_rng(0), "mixed_ar", 2, (20_000, 20))
    problem = CollectiveProblem.from_folds(create_folds(create_trajectories(recording.frames)))[0]
    basis = (
        problem.refine_fit(problem.update_fit(2, problem.own_fit)).basis
        / problem.fold.normalization.scale[:, None]
    )
    assert np.cos(subspace_angles(basis, recording.system.mixing.T)).min() > 0.98


@given(lag=st.integers(1, 5), history=st.integers(1, 4))
def test_windows_of_different_sets_share_no_frame(lag, history):
    x = np.arange(2000.0)[:, None] * [1, -1]
    fold = create_folds(create_trajectories(x))[0].rescale(lag, history)
    frames = [get_windows(fold, s)[..., 0] for s in (fold.train, fold.validation, fold.test)]
    assert all((np.diff(each, axis=1) == -lag).all() for each in frames)
    assert len(np.unique(np.concatenate(frames))) == sum(len(np.unique(each)) for each in frames)


def test_shifted_windows_keep_each_part_and_break_the_coupling():
    windows = np.arange(300.0)[:, None, None] + np.arange(3)[:, None] + np.zeros(4)
    shifted = shift_windows(
        windows, draw_offsets(windows.shape, np.array([0, 0, 2, 3]), np.random.default_rng(0))
    )
    np.testing.assert_array_equal(np.sort(shifted, axis=0), windows)
    assert (np.diff(shifted, axis=1) == 1).all()
    assert len(np.unique(shifted[0, 0])) == 3


def test_count_loss_is_poisson_deviance():
    rng = np.random.default_rng(0)
    counts, rates = rng.poisson(2, (500, 3)).astype(float), rng.uniform(0.5, 4, (500, 3))
    fold = create_folds(create_trajectories(counts))[0]
    deviance = 2 * (poisson.logpmf(counts, counts) - poisson.logpmf(counts, rates))
    mean, scale = fold.normalization
    np.testing.assert_allclose(
        compute_channel_errors(rates, counts, fold), deviance * mean / scale**2
    )


def test_low_rank_logdet_equals_that_of_the_full_matrix():
    rng = np.random.default_rng(0)
    diagonal, left, right = (
        rng.standard_normal(9),
        rng.standard_normal((9, 2)),
        rng.standard_normal((2, 9)),
    )
    expected = np.linalg.slogdet(np.diag(diagonal) + left @ right).logabsdet
    assert LowRankMap(diagonal, np.zeros(9), left, right).compute_logdet() == pytest.approx(
        expected
    )


@given(history=st.integers(1, 3), is_repeated=st.booleans())
def test_shared_moments_equal_those_of_each_set(history, is_repeated):
    x = sample_autoregressive(np.random.default_rng(0), (400, 3), 0.8) * [1, 10, 100] + 50
    folds = [fold.rescale(2, history) for fold in create_folds(create_trajectories(x))]
    if is_repeated:
        folds = [replace(f, train=f.train.select(np.r_[0:50, 0 : len(f.train)])) for f in folds]
    for fold, moments in zip(folds, compute_moments(folds), strict=True):
        train, validation = (
            fold.normalization.apply(get_windows(fold, s)) for s in (fold.train, fold.validation)
        )
        for windows, actual in zip((train, validation), moments, strict=True):
            centered = windows - train.mean(0)
            expected = np.einsum("nai,nbj->aibj", centered, centered) / len(windows)
            np.testing.assert_allclose(actual.blocks, expected, atol=1e-10)
            np.testing.assert_allclose(actual.mean + actual.offset, windows.mean(0), atol=1e-10)


def test_j_from_moments_equals_j_from_samples():
    problem = create_problem(0, 1, 2, range(6))
    fit, fold = problem.update_fit(2, problem.own_fit), problem.fold
    for create_model, compute_products, q in (
        (create_macro_model, compute_macro_products, 2),
        (create_micro_model, compute_micro_products, 6),
    ):
        expected = Evaluation(create_model(problem, fit), fold, fold.validation).j
        assert compute_information(compute_products(problem, fit)) / q == pytest.approx(expected)
