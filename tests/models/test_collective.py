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
from nisrun.models.collective import CollectiveProblem
from nisrun.models.collective_models import create_macro_model, create_micro_model
from nisrun.models.low_rank import LowRankMap
from nisrun.stats.effective_information import estimate_information
from nisrun.stats.losses import compute_channel_errors
from nisrun.stats.surrogates import shift_windows
from support import create_trajectories


def create_problem(seed, lag, history, parts):
    rng = np.random.default_rng(seed)
    x = sample_autoregressive(rng, (6, 150, 6), 0.8) @ rng.standard_normal((6, 6)) + 5
    fold = create_folds(replace(create_trajectories(x), parts=np.array(parts)), 0)[0]
    return CollectiveProblem.from_fold(fold.rescale(lag, history))


def fit_least_squares(regressors, target):
    design = np.c_[np.ones(len(target)), regressors]
    return target - design @ np.linalg.lstsq(design, target)[0]


PARTS = st.sampled_from([(0, 1, 2, 3, 4, 5), (0, 0, 1, 2, 1, 1)])


@given(seed=st.integers(0, 99), lag=st.integers(1, 3), history=st.integers(1, 3), parts=PARTS)
def test_coefficients_equal_least_squares_for_each_channel(seed, lag, history, parts):
    problem = create_problem(seed, lag, history, parts)
    fold, basis = problem.fold, np.random.default_rng(seed).standard_normal((6, 2))
    fit, windows = problem.fit_coefficients(basis), get_windows(fold, fold.train, 10**9)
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
    held_out = LinearPredictor(problem, fit).compute_residuals(
        get_windows(fold, fold.validation, 10**9)
    )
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
    problem = CollectiveProblem.from_fold(create_folds(create_trajectories(recording.frames), 0)[0])
    basis = (
        problem.fit_scale(2, problem.own_fit, 6).basis / problem.fold.normalization.scale[:, None]
    )
    assert np.cos(subspace_angles(basis, recording.system.mixing.T)).min() > 0.98


@given(lag=st.integers(1, 5), history=st.integers(1, 4))
def test_windows_of_different_sets_share_no_frame(lag, history):
    x = np.arange(2000.0)[:, None] * [1, -1]
    fold = create_folds(create_trajectories(x), 0)[0].rescale(lag, history)
    frames = [get_windows(fold, s, 10**9)[..., 0] for s in (fold.train, fold.validation, fold.test)]
    assert all((np.diff(each, axis=1) == -lag).all() for each in frames)
    assert len(np.unique(np.concatenate(frames))) == sum(len(np.unique(each)) for each in frames)


def test_shifted_windows_keep_each_part_and_break_the_coupling():
    windows = np.arange(300.0)[:, None, None] + np.arange(3)[:, None] + np.zeros(4)
    shifted = shift_windows(windows, np.array([0, 0, 2, 3]), np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(shifted, axis=0), windows)
    assert (np.diff(shifted, axis=1) == 1).all()
    assert len(np.unique(shifted[0, 0])) == 3


def test_count_loss_is_poisson_deviance():
    rng = np.random.default_rng(0)
    counts, rates = rng.poisson(2, (500, 3)).astype(float), rng.uniform(0.5, 4, (500, 3))
    fold = create_folds(create_trajectories(counts), 0)[0]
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


def test_j_in_chunks_equals_j_in_one_block_matrix(monkeypatch):
    x = sample_autoregressive(np.random.default_rng(0), (81, 700), 0.5)
    chunked = estimate_information(x[:-1], x[1:], 0.5 * x[:-1], None)
    monkeypatch.setattr("nisrun.stats.effective_information.MIN_CHUNK_SIZE", 10**6)
    whole = estimate_information(x[:-1], x[1:], 0.5 * x[:-1], None)
    assert chunked.j == pytest.approx(whole.j, abs=1e-3)
    np.testing.assert_allclose(chunked.influence, whole.influence, atol=1e-2)
